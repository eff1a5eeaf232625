"""The text form of a macOS crash report."""

from __future__ import annotations

import re

from ....evidence import Evidence
from ... import signals
from ...backtraces import Backtraces
from ...frames import native
from ...log import Block
from ...pieces import Piece, Role, opens

_THREAD = re.compile(r"Thread (\d{1,9})( Crashed)?:(?:: *(.{0,100}))?")
_FRAME = re.compile(r"(\d{1,6})\s+(\S{1,300})\s+0x[0-9a-f]{1,16} (.+?) \+ (\d{1,20})(?: \((\S{1,300}:\d+)\))?")
_ADDRESS = re.compile(r"Exception (?:Codes|Subtype): +KERN_\w+ at 0x([0-9a-f]{1,16})")


@opens("EXC", r"Exception Type:\s+EXC_\w+ \((SIG[A-Z]+)")
def _report(match: re.Match[str], block: Block) -> Piece | None:
    if not (signal := signals.named(match[1])):
        return None
    threads, address = Backtraces(None), None
    for line in block.following(60):
        if frame := _FRAME.match(line):
            # Without a symbol, the line gives the library's base and the offset from it.
            offset = int(frame[4]) if frame[3].startswith("0x") and frame[2] != "???" else None
            found = native(frame[3], library=frame[2], offset=offset, place=frame[5], distance=int(frame[4]))
            threads.add(found, int(frame[1]))
        elif thread := _THREAD.match(line):
            threads.current = int(thread[1])
            threads.names[threads.current] = thread[3]
            threads.crashed = threads.current if thread[2] else threads.crashed
        elif fault := _ADDRESS.match(line):
            address = int(fault[1], 16)
        elif line.startswith(("Binary Images:", "Exception Type:")):
            break
        elif not line.startswith("Termination "):
            continue
        block.take()
    return Piece(Role.DUMP, threads.onto(Evidence(signal=signal, fault_address=address)))


OPENERS = (_report,)
