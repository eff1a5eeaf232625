"""Reads any format from the row of data that describes it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from ..evidence import Evidence
from ..model import Thread
from . import signals
from .frames import native
from .log import Block
from .messages import kind_in_words, raised, whole_message
from .pieces import Opener, Piece, Role
from .traces import Layout, Trace

Fields = dict[str, str]

_SPOKEN = (Role.MESSAGE, Role.RAISED, Role.AFTERWORD)
_SIGN_OF_FRAMES = re.compile(r"0x|0000|::|#\d|\d# | at \S{0,300}[/.]|\.go:|line 0, in |\d:? +\w{0,100}_")
_ADDRESS = re.compile(r"(?i:address|\baddr|si_addr)[:= ]{1,3}(?:0x([0-9a-fA-F]{1,16})\b|\(nil\))")
# For a signal that was sent, and for a wild pointer, the kernel has no address and prints another number.
_NO_ADDRESS = re.compile(r"[Ss]ent by|tkill|kill\(|SI_(?:KERNEL|USER|TKILL)")


@dataclass(frozen=True)
class Format:
    """One thing that a program prints when it dies.

    The named groups of `pattern`, of `above` and of the layout's `details` are the piece's fields. The first text that
    is found for a name stands.

    - `text` is the message, and `place` goes before it. Without `text`, a spoken error's message is the whole match.
    - `more` is a further line of the message. After a `paragraph`, so is each line up to the next blank one.
    - `signal` is a signal's name, number or description, and `status` is a Windows status.
    - `address` and `sp` are the faulting address and the stack pointer in hex. `no_address` says that it is none.
    - `library` and `offset` are the place of the fault, for a format without frames. `counter` is a frame for it.
    - `thread` and `name` are the crashed thread's number and name. `pid` and `tid` are the ids of the system.
    - `type` is the error's type, `test` is the test's id, and `worker` is the xdist worker.
    - `windows` and `macos` show the platform, and `loaded` is a library that was loaded.
    - `call` is a frame whose spelling is too common to be read as one in any other format.
    - `stack` starts a new stack, `aside` starts frames that are passed over, and `end` is the last line.
    - `stopped` and `core` say that gdb has stopped the program, or has opened a core file.
    - `survived` shows that the process went on.
    """

    #: This names the program that prints it. Several rows may share a name.
    name: str
    #: `Opener` explains these two, and `needs`.
    cues: str
    pattern: str
    kind: str | None = None
    role: Role = Role.MESSAGE
    #: This describes the lines that follow, unless the opening line is all.
    layout: Layout | None = None
    needs: str = ""
    #: A line that holds this pattern is declined.
    unless: str = ""
    #: This is a pattern for one of so many lines before the opening one.
    above: tuple[str, int] = ("", 0)
    #: The message may go on in the next lines.
    is_multiline: bool = False
    #: The opening line is itself the first frame, or the heading of the first thread.
    is_first_frame: bool = False
    #: The line's words are too common to show a death without a stack below them.
    needs_frames: bool = False
    #: The words of the message may tell a more exact kind.
    has_vague_kind: bool = False
    #: `Piece` explains these three.
    may_abort: bool = False
    may_survive: bool = False
    follows_output: bool = False
    #: This corrects the piece for what no row can say, or declines it by returning None.
    amend: Callable[[Piece, Fields, Block], Piece | None] | None = None

    def opener(self, announces: bool) -> Opener:
        return Opener(self.cues, self.pattern, self.read, self.needs, announces)

    def read(self, match: re.Match[str], block: Block) -> Piece | None:
        if self.unless and re.search(self.unless, match.string):
            return None
        if self.needs_frames and self.layout and not block.has_below(_SIGN_OF_FRAMES, self.layout.patience):
            return None
        fields = self._opening_fields(match, block)
        trace = Trace(self.layout or Layout(), fields)
        if self.layout:
            trace.read(block, match[0] if self.is_first_frame else None)
        evidence = self._evidence(fields, trace.more)
        if evidence is None:
            # Its frames were still read, so that they are not taken for those of a crash.
            return Piece(Role.CONTEXT, Evidence()) if block.has_taken_lines else None
        evidence = trace.onto(evidence)
        if self.needs_frames and not evidence.frames:
            return None
        piece: Piece | None = Piece(
            self.role,
            evidence,
            from_handler=trace.from_handler,
            pids=frozenset(int(fields[name]) for name in ("pid", "tid") if name in fields),
            may_abort=self.may_abort,
            may_survive=self.may_survive,
            follows_output=self.follows_output,
            worker=fields.get("worker"),
        )
        if self.role is Role.RAISED:
            piece = raised(evidence, block.preceding())
        return self.amend(piece, fields, block) if self.amend and piece else piece

    def _opening_fields(self, match: re.Match[str], block: Block) -> Fields:
        pattern, reach = self.above
        earlier = (re.search(pattern, line) for line in itertools.islice(block.preceding(), reach)) if reach else ()
        matches = filter(None, [next(filter(None, earlier), None), match])
        fields = {name: text for found in matches for name, text in found.groupdict().items() if text is not None}
        fields["line"] = match.string
        if self.role in _SPOKEN and "text" not in match.re.groupindex:
            fields["text"] = match[0]
        if self.is_multiline:
            fields["text"] = whole_message(fields.get("text", ""), block)
        return fields

    def _evidence(self, fields: Fields, more: list[str]) -> Evidence | None:
        """Return None if the fields name a signal or a status that is no crash, such as SIGTERM."""
        signal = signals.named(fields["signal"]) if "signal" in fields else None
        death = (
            signals.windows_death(signals.windows_status(fields["status"]))
            if "status" in fields
            else Evidence(signal=signal)
        )
        if death is None or ("signal" in fields and not signal):
            return None
        text = ": ".join(filter(None, [fields.get("place"), fields.get("text")]))
        message = "\n".join(filter(None, [text, *more])) or death.message
        told = kind_in_words(message, fields.get("type")) if self.has_vague_kind else None
        offset = int(fields["offset"], 16) if "offset" in fields else None
        fault = native(library=fields.get("library"), offset=offset)
        return replace(
            death,
            kind=told or self.kind or death.kind,
            fatal="survived" not in fields,
            message=message,
            fault_address=_fault_address(fields) if death.signal in (None, "SIGSEGV", "SIGBUS") else None,
            stack_pointer=int(fields["sp"], 16) if "sp" in fields else None,
            threads=(Thread(crashed=True, frames=(fault,)),) if fault.library else (),
            error_type=fields.get("type"),
            nodeid=fields.get("test"),
            platform=next((name for name in ("windows", "macos") if name in fields), death.platform),
            collecting="collecting" in fields,
        )


def _fault_address(fields: Fields) -> int | None:
    if "no_address" in fields or _NO_ADDRESS.search(fields["line"]):
        return None
    if "address" in fields:
        return int(fields["address"].replace("(nil)", "0"), 16)
    stated = _ADDRESS.search(fields["line"]) if "signal" in fields else None
    return int(stated[1] or "0", 16) if stated else None
