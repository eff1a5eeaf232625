"""The kernel's line about a fault, and systemd-coredump's stacks in the journal or from `coredumpctl`."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace

from ....evidence import Evidence
from ... import signals
from ...backtraces import Backtraces
from ...frames import native, with_frames
from ...log import Block
from ...pieces import Piece, Role, opens

_HEX = r"[0-9a-f]{1,16}"
# Newer kernels put the offset in the file first. Older ones give only the mapping, which starts somewhere in it.
_MAPPING = re.compile(rf" in (.{{1,300}}?)\[(?:({_HEX}),)?{_HEX}\+{_HEX}\]")
_TASK = r"(?<![^\s\]>|:])[^\s\[:|>]{1,16}\[(\d{1,9})\]:? "
_TRAPS = {
    "general protection": "SIGSEGV",
    "trap invalid opcode": "SIGILL",
    "trap divide error": "SIGFPE",
    "trap int3": "SIGTRAP",
    "trap stack segment": "SIGBUS",
    "trap alignment check": "SIGBUS",
}
_SIGNAL = re.compile(r"Signal: \d+ \(([A-Z]{3,4})\)")
_THREAD = re.compile(r"Stack trace of thread (\d{1,9}):")
_FRAME = re.compile(rf"#(\d{{1,6}}) +0x[0-9a-f]{{16}} (\S+) \(([^()]{{1,500}}?(?: \(deleted\))?)(?: \+ 0x({_HEX}))?\)$")
_MODULE = re.compile(r"(?:Found module|Module|Metadata for module) |ELF object binary")


def _kernel_said(match: re.Match[str], evidence: Evidence) -> Piece:
    if mapping := _MAPPING.search(match.string, match.end()):
        evidence = with_frames(
            evidence, [native(library=mapping[1], offset=int(mapping[2], 16) if mapping[2] else None)]
        )
    return Piece(Role.DUMP, evidence, pids=frozenset([int(match[1])]))


@opens("segfault", rf"{_TASK}segfault at ({_HEX}) r?ip:? ?{_HEX} r?sp:? ?({_HEX}) error", needs="]")
def _segfault(match: re.Match[str], block: Block) -> Piece:
    address, stack_pointer = int(match[2], 16), int(match[3], 16)
    return _kernel_said(match, Evidence(signal="SIGSEGV", fault_address=address, stack_pointer=stack_pointer))


@opens("protection trap", rf"{_TASK}({'|'.join(_TRAPS)})(?: fault)? r?ip:")
def _trap(match: re.Match[str], block: Block) -> Piece:
    return _kernel_said(match, Evidence(signal=_TRAPS[match[2]]))


@opens("unhandled", rf"{_TASK}unhandled .{{0,80}}?level \d (?:translation|permission) fault(?: \(11\) at 0x({_HEX}))?")
def _arm_fault(match: re.Match[str], block: Block) -> Piece:
    return _kernel_said(match, Evidence(signal="SIGSEGV", fault_address=int(match[2], 16) if match[2] else None))


def _add(threads: Backtraces, frame: re.Match[str]) -> None:
    symbol, library = (None if text == "n/a" else text for text in frame.group(2, 3))
    offset = int(frame[4], 16) if frame[4] and library else None
    threads.add(native(symbol, library=library, offset=offset), int(frame[1]))


def _read_threads(block: Block, threads: Backtraces, evidence: Evidence, pid: int | None = None) -> Piece:
    for line in block.following(12):
        if frame := _FRAME.match(line):
            _add(threads, frame)
        elif thread := _THREAD.match(line):
            threads.current = int(thread[1])
            # The thread that took the signal comes first in a core file.
            if pid and not threads.crashed:
                threads.crashed = threads.current
        elif line.endswith("dumped core.") or line.startswith("PID: "):
            break
        elif not _MODULE.match(line):
            continue
        block.take()
    evidence = threads.onto(evidence)
    if not pid:
        return Piece(Role.DUMP, evidence)
    if not evidence.threads and not evidence.signal:
        return Piece(Role.DUMP, replace(evidence, kind="unknown"))
    # The kernel's line names the thread, not the process.
    return Piece(Role.DUMP, evidence, pids=frozenset([pid, threads.crashed or pid]))


@opens("dumped", r"Process (\d{1,9}) \(.{1,64}\) of user \d+ dumped core\.")
def _dumped(match: re.Match[str], block: Block) -> Piece:
    fields = itertools.takewhile(lambda line: not line.startswith("PID: "), itertools.islice(block.preceding(), 30))
    signal = next((signals.named(f"SIG{said[1]}") for line in fields if (said := _SIGNAL.match(line))), None)
    return _read_threads(block, Backtraces(None), Evidence(signal=signal), int(match[1]))


@opens("Stack", _THREAD.pattern)
def _thread(match: re.Match[str], block: Block) -> Piece:
    threads = Backtraces(None)
    threads.current = int(match[1])
    return _read_threads(block, threads, Evidence())


@opens("#", rf"(?=#0 ){_FRAME.pattern}", needs="#0 ")
def _frames(match: re.Match[str], block: Block) -> Piece:
    threads = Backtraces(None)
    _add(threads, match)
    return _read_threads(block, threads, Evidence())


OPENERS = (_segfault, _trap, _arm_fault, _dumped, _thread, _frames)
