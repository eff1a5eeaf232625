"""The last line of a shell or a launcher, which says only how the process ended."""

from __future__ import annotations

import re

from ....evidence import Evidence
from ... import signals
from ...log import Block
from ...pieces import Opener, Piece, Role, opens

_DESCRIBED = rf"(?P<signal>{signals.DESCRIPTION})(?:: \d+)?"
_NAME = r"(?P<signal>SIG[A-Z]{3,4})\b"
# cues, pattern; the group `signal` holds a name, a number or a description
_SHELLS = (
    # bash in a script, bash for a job, zsh, fish, make
    (signals.DESCRIPTION_CUES, rf"(?:: line \d+:|\[\d+\] ?[+-]?) +(?:\d+ +)?{_DESCRIBED}(?: |$)"),
    (signals.DESCRIPTION_CUES, rf"zsh: {_DESCRIBED}(?: |$)"),
    ("terminated", rf"terminated by signal {_NAME}"),
    ("make gmake", rf"make(?:\[\d+\])?: \*\*\* \[.{{1,300}}\] {_DESCRIBED}"),
)
_LAUNCHERS = (
    # subprocess, torch's DataLoader, multiprocessing and torchrun, loky, mpirun, srun, cargo, time
    ("Signals", rf"died with <Signals\.{_NAME}"),
    ("killed", rf"is killed by signal: {_DESCRIBED}"),
    ("terminated", rf"process \d+ terminated with signal {_NAME}"),
    ("PID", rf"Signal \d+ \({_NAME}\) received by PID"),
    ("workers", rf"exit codes of the workers are \{{{_NAME}"),
    ("exited", rf"exited on signal \d+ \({_DESCRIBED}\)"),
    ("srun", rf"srun: error: \S{{1,200}} tasks? [\d,-]+: {_DESCRIBED}"),
    (signals.NAME_CUES, rf"\((?:interrupted by )?signal:? \d+[,:] ?{_NAME}"),
    ("terminated", r"Command terminated by signal (?P<signal>\d+)$"),
    # systemd of a service, systemd-coredump, `coredumpctl list`
    ("dumped killed", r"code=(?:dumped|killed), (?:status=\d+/|signal=)(?P<signal>[A-Z]{3,4})\b"),
    ("abnormally", r"terminated abnormally with signal \d+/(?P<signal>[A-Z]{3,4})\b"),
    (signals.NAME_CUES, rf"\d +\d+ +\d+ +{_NAME} +(?:present|missing|none|truncated|inaccessible|journal) "),
)
# The C library's descriptions in other languages
_TRANSLATED = {
    "SIGSEGV": (
        "Speicherzugriffsfehler", "Erreur de segmentation", "Violación de segmento", "Falha de segmentação",
        "Errore di segmentazione", "Ошибка сегментирования", "段错误", "세그멘테이션 오류",
    ),
    "SIGABRT": (
        "Abgebrochen", "Abandon", "Abortado", "Annullato", "Аварийный останов",
        "已放弃", "中止", "중지됨",
    ),
}  # fmt: skip
_CORE_DUMPED = r"\((?:core |Speicherabzug|`core'|imagem do|стек |образ |核心|コア|코어|creato dump).{0,40}\)$"


def _ended(signal: str | None, follows_output: bool = True) -> Piece | None:
    return Piece(Role.OBITUARY, Evidence(signal=signal), follows_output=follows_output) if signal else None


def _ending(match: re.Match[str], block: Block) -> Piece | None:
    return _ended(signals.named(match["signal"]))


def _launched(match: re.Match[str], block: Block) -> Piece | None:
    """A launcher's line stands among its own words. PyCharm's is the exception."""
    return _ended(signals.named(match["signal"]), follows_output="Process finished" in block.margin)


@opens(signals.DESCRIPTION_CUES, rf"(?<![A-Za-z])(?=[A-Z]){_DESCRIBED}(?P<core> *\(core dumped\).*)?$")
def _bare(match: re.Match[str], block: Block) -> Piece | None:
    """bash and dash print nothing but the description, right after whatever was on the line."""
    if match["signal"] == "Abort" or match["signal"].isupper() or block.margin.endswith("# "):
        return None
    after_progress = match["signal"] == "Segmentation fault" and block.margin.endswith(("]", "."))
    if match["core"] or after_progress or block.opens_line():
        return _ending(match, block)
    return None


@opens("code", r"(?:completed with|finished with|failed:|returned|exited with) (?:exit )?code (13\d)\b")
def _job(match: re.Match[str], block: Block) -> Piece | None:
    """CI runners and Docker pass on the shell's 128 + signal."""
    return _ended(signals.BY_NUMBER.get(int(match[1]) - 128), follows_output=False)


def _translated(signal: str, descriptions: tuple[str, ...]) -> Opener:
    cues = " ".join(description.split()[-1] for description in descriptions)
    pattern = re.compile(f"(?:{'|'.join(descriptions)}) ?{_CORE_DUMPED}")
    return Opener(cues, pattern, lambda match, block: _ended(signal))


OPENERS = (
    *(Opener(cues, re.compile(pattern), _ending) for cues, pattern in _SHELLS),
    *(Opener(cues, re.compile(pattern), _launched) for cues, pattern in _LAUNCHERS),
    _bare,
    _job,
    *(_translated(signal, descriptions) for signal, descriptions in _TRANSLATED.items()),
)
