"""Reports of AddressSanitizer and its kin: Thread, Memory, Leak and UndefinedBehavior."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

from ....evidence import Evidence
from ....model import Frame, Thread
from ...frames import Stack, native
from ...log import Block
from ...pieces import Piece, Role, opens
from ...wording import PATH

_FRAME = re.compile(r"#(\d{1,6}) +(?:0x[0-9a-f]{1,16} *)?(?:in )?(.*)")
_BUILD_ID = re.compile(r" \(BuildId: \w+\)$")
_MODULE = re.compile(r"\(([^()]{1,1000}?)(?::\w{1,10})?\+0x([0-9a-f]{1,16})\)$|\(<unknown module>\)$")
_SOURCE = re.compile(r"\S*:\d+$|\S*/\S*$|\S*\.(?:c|cc|cpp|cxx|h|hpp|inc|rs|S)$|<null>$")
_OPENING = r"(?:==\d+== ?)?(?:ERROR|WARNING|FATAL): (\w{1,30}Sanitizer):? (.+)"
_UNDEFINED = rf"({PATH}:\d+(?::\d+)?|<unknown>|\(\S{{1,500}}\+0x[0-9a-f]+\)): runtime error: (.+)"
# After any other of its reports, UBSan goes on unless it was told to halt.
_CANNOT_GO_ON = ("execution reached an unreachable", "execution reached the end of a value-returning")
_LEAK = ("Direct leak of ", "Indirect leak of ")
_INTERPRETER = re.compile(
    r"^_?Py[A-Z_]|(?:^|/)(?:Objects|Python|Modules|Parser)/|/(?:lib)?python[\d.]*t?(?:\.so[\d.]*)?$"
)
_NEXT_REPORT = re.compile(r"(?:ERROR|WARNING): \w{1,30}Sanitizer|: runtime error: ")
_ADDRESS = re.compile(r" on (?:unknown )?address 0x([0-9a-f]{1,16})")
_REGISTERS = re.compile(r" (?:at pc |\(pc |\(pid=).*")
_ACCESS = re.compile(r"(?i:(?:atomic )?(?:read|write)) of size \d+|0x[0-9a-f]+ is located .*|The signal is caused.*")
_SIGNALS = {"SEGV": "SIGSEGV", "BUS": "SIGBUS", "FPE": "SIGFPE", "ILL": "SIGILL", "ABRT": "SIGABRT"}
_STACKS = 8
_LEAKS = 1000


def _frame(text: str) -> Frame:
    text, library, offset, place = _BUILD_ID.sub("", text), None, None, None
    if module := _MODULE.search(text):
        text, library = text[: module.start()].rstrip(), module[1]
        offset = int(module[2], 16) if module[2] else None
    symbol, _, last = text.rpartition(" ")
    if symbol and _SOURCE.match(last):
        text, place = symbol, None if last == "<null>" else last
    return native(text.replace("<null>", ""), library=library, offset=offset, place=place)


def _is_pythons_leak(title: str, stack: Stack) -> bool:
    """The interpreter leaves much of its memory to the end of the process."""
    places = (place for frame in stack.frames[1:2] for place in (frame.function, frame.file, frame.library))
    return title.startswith(_LEAK) and any(_INTERPRETER.search(place or "") for place in places)


def _read_report(block: Block, evidence: Evidence, patience: int, first: Sequence[str] = ()) -> Evidence:
    """The first stack is the fault. Later ones, such as where a block was freed, become named threads."""
    stacks: list[tuple[str, Stack]] = []
    details, title, stack = [evidence.message or ""], "", None
    for line in itertools.chain(first, block.following(patience)):
        if frame := _FRAME.match(line):
            if frame[1] == "0":
                stack = Stack()
                if len(stacks) < (_LEAKS if title.startswith(_LEAK) else _STACKS):
                    stacks.append((title, stack))
            if stack:
                stack.add(_frame(frame[2]), int(frame[1]))
            block.take()
        elif line.startswith("SUMMARY: "):
            if " leaked in " in line:
                details.append(line.partition("Sanitizer: ")[2])
            block.take()
            break
        elif _NEXT_REPORT.search(line):
            break
        elif line:
            title = line.rstrip(":")[:200]
            if len(details) < 4 and (access := _ACCESS.search(line)):
                details.append(access[0])
            if "dereference of a high value address" in line:
                evidence = replace(evidence, fault_address=None)
    stacks = sorted(stacks, key=lambda titled: _is_pythons_leak(*titled))[:_STACKS]
    if stacks and stacks[0][0].startswith(_LEAK):
        details.append(stacks[0][0].removesuffix(" allocated from"))
    threads = [
        Thread(name=name if at else None, crashed=not at, frames=tuple(stack.frames))
        for at, (name, stack) in enumerate(stacks)
    ]
    notes = stacks[0][1].notes if stacks else ()
    return replace(evidence, message="\n".join(details), threads=tuple(threads), notes=notes)


@opens(
    "AddressSanitizer HWAddressSanitizer ThreadSanitizer MemorySanitizer LeakSanitizer UndefinedBehaviorSanitizer",
    _OPENING,
)
def _report(match: re.Match[str], block: Block) -> Piece | None:
    if match[2].startswith(("failed to allocate", "ignoring", "is ignoring")) and "WARNING" in match[0]:
        return None
    address = _ADDRESS.search(match[2])
    evidence = Evidence(
        kind="sanitizer",
        # ThreadSanitizer goes on after a warning; MemorySanitizer does not.
        fatal=not (match[1] == "ThreadSanitizer" and "WARNING" in match[0][:30]),
        signal=_SIGNALS.get(match[2].partition(" ")[0]),
        message=f"{match[1]}: {_REGISTERS.sub('', match[2])}",
    )
    if address and evidence.signal in (None, "SIGSEGV", "SIGBUS"):
        evidence = replace(evidence, fault_address=int(address[1], 16))
    return Piece(Role.REPORT, _read_report(block, evidence, 20))


@opens("runtime", _UNDEFINED)
def _undefined(match: re.Match[str], block: Block) -> Piece:
    evidence = Evidence(
        kind="sanitizer", fatal=match[2].startswith(_CANNOT_GO_ON), message=f"runtime error: {match[2]}"
    )
    evidence = _read_report(block, evidence, 6)
    if not evidence.threads:
        evidence = replace(
            evidence,
            message=match[0],
            notes=("UBSan prints a stack only with UBSAN_OPTIONS=print_stacktrace=1.",),
        )
    return Piece(Role.REPORT, evidence)


@opens("#", r"#0 +0x[0-9a-f]{4,12} +(?:in \S.*|\(\S+\+0x.*)")
def _frames(match: re.Match[str], block: Block) -> Piece:
    """A stack that was pasted without its report."""
    evidence = _read_report(block, Evidence(), 1, [match[0]])
    return Piece(Role.DUMP, evidence)


OPENERS = (_report, _undefined, _frames)
