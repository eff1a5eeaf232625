"""The text form of a macOS crash report, whole or from one of its threads on."""

from __future__ import annotations

import re
from dataclasses import replace

from ....evidence import Evidence
from ... import signals
from ...backtraces import Backtraces
from ...frames import native
from ...log import Block
from ...pieces import Piece, Role, opens
from .apple_reasons import with_reasons

_THREAD = re.compile(r"Thread (\d{1,9})( Crashed)?:(?:: *(.{0,100}))?")
_FRAME = re.compile(
    r"(\d{1,6})\s+(\S.{0,200}?)\s+0x[0-9a-f]{1,16} (?:\?\?\?|(.+?) \+ (\d{1,20})(?: \((\S{1,300}:\d+)\))?)"
)
_ADDRESS = re.compile(r"Exception (?:Codes|Subtype):\s+(?:KERN|SEGV|BUS)_\w+ at 0x([0-9a-f]{1,16})")
_REASONS = re.compile(r"Application Specific Information:|Dyld Error Message:|Termination Reason:.*DYLD")
_IMAGE = re.compile(r"0x[0-9a-f]+ +- +0x[0-9a-f]+ |Binary Images:")
_HEADER_FIELD = ("Termination ", "Terminating Process", "VM Region", "Application Specific Backtrace")


def _add(threads: Backtraces, frame: re.Match[str]) -> None:
    number, library, symbol, distance, place = frame.groups()
    # Without a symbol, the line gives the library's base and the offset from it.
    offset = int(distance) if symbol and symbol.startswith("0x") and library != "???" else None
    # "0 + 10" is an address in no library.
    symbol = None if symbol == "0" else symbol
    far = 0 if place else int(distance or 0)
    threads.add(native(symbol, library=library, offset=offset, place=place, distance=far), int(number))


def _switch(threads: Backtraces, thread: re.Match[str]) -> None:
    threads.current = int(thread[1])
    threads.names[threads.current] = thread[3]
    if thread[2]:
        threads.crashed = threads.current


def _read(block: Block, threads: Backtraces, evidence: Evidence, patience: int) -> Piece:
    reasons: list[str] = []
    in_reasons = False
    for line in block.following(patience):
        in_reasons &= bool(line)
        if frame := _FRAME.match(line):
            _add(threads, frame)
        elif thread := _THREAD.match(line):
            if thread[2] and threads.crashed is not None:
                break
            _switch(threads, thread)
            in_reasons = False
        elif fault := _ADDRESS.match(line):
            evidence = replace(evidence, fault_address=int(fault[1], 16))
        elif line.startswith("Exception Type:"):
            break
        elif _REASONS.match(line):
            in_reasons = True
        elif in_reasons:
            reasons.append(line)
        # The list of images is long enough to part this report from its JSON form below it.
        elif not (line.startswith(_HEADER_FIELD) or _IMAGE.match(line)):
            if line == "Full Report":
                break
            continue
        block.take()
    return Piece(Role.DUMP, threads.onto(with_reasons(replace(evidence, platform="macos"), reasons)))


@opens(f"EXC {signals.NAME_CUES}", r"Exception Type:\s+(EXC_\w+|(?=SIG))(?:(?: \()?(SIG[A-Z]+))?")
def _report(match: re.Match[str], block: Block) -> Piece:
    signal = signals.named(match[2]) if match[2] else signals.BY_MACH_EXCEPTION.get(match[1])
    return _read(block, Backtraces(None), Evidence(signal=signal), 60)


@opens("Crashed", r"Thread (\d{1,9})( Crashed):(?:: *(.{0,100}))?")
def _thread(match: re.Match[str], block: Block) -> Piece:
    threads = Backtraces(None)
    _switch(threads, match)
    return _read(block, threads, Evidence(), 20)


@opens("dylib so Python", rf"(?<![^\s>|:])(?=0\s+[\w+.?-]{{1,200}}\s+0x[0-9a-f]{{8}}){_FRAME.pattern}", needs="0x")
def _frames(match: re.Match[str], block: Block) -> Piece:
    threads = Backtraces(None)
    if heading := _THREAD.match(next(block.preceding(), "")):
        _switch(threads, heading)
    _add(threads, match)
    return _read(block, threads, Evidence(), 4)


OPENERS = (_report, _thread, _frames)
