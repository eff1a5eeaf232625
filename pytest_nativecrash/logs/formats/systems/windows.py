"""Windows: exit codes, the Event Viewer's entries, error reports, and Visual Studio's line."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace

from ....evidence import Evidence
from ...frames import native, with_frames
from ...log import Block
from ...ntstatus import windows_death
from ...pieces import Piece, Role, opens

# Windows translates the labels of an entry.
_CODE_LABELS = (
    "Exception [Cc]ode", "Ausnahmecode", "Code d[’']exception", "Code de l[’']exception", "Código de excepción",
    "Código de exceção", "Codice eccezione", "Код исключения", "异常代码", "例外コード", "예외 코드",
)  # fmt: skip
_CODE_CUES = "Exception Ausnahmecode Code excepción exceção eccezione исключения 异常代码 例外コード 코드"
_OFFSET = re.compile(
    r"(?i:offset|Décalage|Desplazamiento|Deslocamento|Смещение|偏移|オフセット|오프셋)[^:：]{0,40}[:：]\s*(?:0x)?([0-9a-f]{8,16})\b"
)
_MODULE = re.compile(r"(?i)[:：]\s*([^:：,，、\n]{1,200}?\.(?:dll|pyd|exe)|unknown|StackHash)(?![\w.])")
_NO_MODULE = re.compile(r"unknown|StackHash")
_FIELD = re.compile(r"(?:P(\d{1,2}): *|Sig\[(\d)\]\.Value=)(.*)")
_HEX = re.compile(r"[0-9a-fA-F]{8,16}$")


def _entry(code: str, module: str | None, offset: str | None) -> Evidence | None:
    evidence = windows_death(int(code, 16))
    if not evidence or not module or _NO_MODULE.match(module):
        return evidence
    return with_frames(evidence, [native(library=module, offset=int(offset, 16) if offset else None)])


@opens(
    "exit Exit exited code exitcode ExitCode returncode returned errorlevel ERRORLEVEL",
    r"(?:exit|Exit|return|errorlevel|ERRORLEVEL|FAIL code|error code)"
    r"[A-Za-z _:=(]{0,24}?(-?\d{9,10}|0x[0-9a-fA-F]{8})\b",
)
def _exit_code(match: re.Match[str], block: Block) -> Piece | None:
    evidence = windows_death(int(match[1], 16 if "x" in match[1] else 10))
    return Piece(Role.OBITUARY, evidence, follows_output="Process finished" in block.margin) if evidence else None


@opens(_CODE_CUES, rf"(?:{'|'.join(_CODE_LABELS)}) ?[:：]\s*(?:0x)?([0-9a-fA-F]{{8}})\b(.*)")
def _event(match: re.Match[str], block: Block) -> Piece | None:
    """The fields are found by their order, which is the same in each language, on one line or several."""
    before = "\n".join([*reversed(list(itertools.islice(block.preceding(), 4))), block.margin[-600:]])
    after = "\n".join([match[2], *itertools.islice(block.following(6), 6)])
    module = next(reversed(_MODULE.findall(before)), None)
    if module and (path := re.search(rf"[A-Za-z]:\\[^:\n]{{0,500}}?(?<=\\){re.escape(module)}", after)):
        module = path[0]
    offset = _OFFSET.search(after) or _OFFSET.search(before)
    evidence = _entry(match[1], module, offset[1] if offset else None)
    return Piece(Role.DUMP, evidence) if evidence else None


@opens("APPCRASH BEX", r"(?:Event Name: *|EventType=)(APPCRASH|BEX(?:64)?)$")
def _error_report(match: re.Match[str], block: Block) -> Piece | None:
    """The event 1001 that follows a crash, and the file `Report.wer`."""
    fields: dict[int, str] = {}
    for line in block.following(50):
        if field := _FIELD.match(line):
            fields.setdefault(int(field[1]) if field[1] else int(field[2]) + 1, field[3])
    code, offset = (fields.get(number, "") for number in ((7, 8) if match[1] == "APPCRASH" else (8, 7)))
    evidence = _entry(code, fields.get(4), offset if _HEX.match(offset) else None) if _HEX.match(code) else None
    return Piece(Role.DUMP, evidence) if evidence else None


@opens(
    "Unhandled", r"Unhandled exception at 0x\w+ (?:\((\S{1,200})\) )?in \S+: 0x([0-9A-F]{8}): (?:.* 0x(\w{8,16})\.)?"
)
def _visual_studio(match: re.Match[str], block: Block) -> Piece | None:
    if not (evidence := _entry(match[2], match[1], None)):
        return None
    if evidence.kind == "segfault" and match[3] and _HEX.match(match[3]):
        evidence = replace(evidence, fault_address=int(match[3], 16))
    return Piece(Role.DUMP, evidence)


OPENERS = (_event, _error_report, _visual_studio, _exit_code)
