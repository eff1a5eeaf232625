"""The Java VM's fatal error: the summary on the console, and the `hs_err_pid` file."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace

from ....evidence import Evidence
from ....model import Frame
from ... import signals
from ...frames import Stack, native, with_frames
from ...log import Block
from ...ntstatus import windows_death
from ...pieces import Piece, Role, opens

# C is native code and V the VM's own. j, J and A are Java methods, and v is a stub that the VM made.
_NATIVE = re.compile(r"[CV] +(?:\[([^\]]{1,500})\+0x([0-9a-f]{1,16})\] *(.*)|0x[0-9a-f]{1,16}$)")
_SYMBOL = re.compile(r"(.*?)(?:\+0x([0-9a-f]{1,16}))?(?: +\((\S+:\d+)\))?$")
_JAVA = re.compile(r"[jJA] +(?:\d+[% ]+)?(?:(?:[cC][12]|jvmci) +)?([\w$./<>]+)\(")
_STUB = re.compile(r"v +(?:~|blob )")
_COMPLAINT = re.compile(
    r"(?:guarantee|assert)\(.*|fatal error: .+|Error: .+|Native memory allocation .+|Unexpected .+|stop: .+"
)
_THREAD = re.compile(r'Current thread \(0x\w+\): +\w+(?: "(.{0,100}?)")?')
_ADDRESS = re.compile(r"siginfo:.*(?:si_addr[:=] ?|(?:reading|writing|at) address )0x([0-9a-f]{1,16})")
_SECTION = re.compile(r"-{3,} +(?:S U M M A R Y|T H R E A D)|Java frames: |Out of Memory Error \(")
_REPORTS_ERROR = re.compile(r"VMError::|report_|_ZN7VMError")
_END = re.compile(r"Registers:|-{3,} +P R O C E S S|A fatal error has been|There is insufficient memory|siginfo:")
_PLATFORMS = {"windows-": "windows", "bsd-": "macos"}
_PATIENCE = 25


def _frame(line: str) -> Frame | None:
    if java := _JAVA.match(line):
        return native(java[1])
    if not (match := _NATIVE.match(line)):
        return Frame() if _STUB.match(line) else None
    symbol = _SYMBOL.match(match[3] or "")
    assert symbol
    offset = int(match[2], 16) if match[2] else None
    return native(symbol[1], library=match[1], offset=offset, place=symbol[3], distance=int(symbol[2] or "0", 16))


def _reports_error(frame: Frame) -> bool:
    """The stack of the VM's own error starts in its reporter, which in a stripped VM has no name."""
    if frame.function:
        return bool(_REPORTS_ERROR.match(frame.function))
    return "jvm." in (frame.library or "")


def _read(block: Block, evidence: Evidence, pid: str | None) -> Piece:
    summary, stack, thread = Stack(), Stack(), None
    frames_go_to: Stack | None = None
    for text in block.following(_PATIENCE):
        line = text.lstrip("# ")
        if frames_go_to and (frame := _frame(line)):
            frames_go_to.add(frame)
        elif line.startswith(("Problematic frame:", "Native frames:")):
            frames_go_to = summary if line.startswith("P") else stack
        elif line.startswith("Java VM: "):
            platform = next((name for mark, name in _PLATFORMS.items() if mark in line), None)
            evidence = replace(evidence, platform=evidence.platform or platform)
        elif not summary.frames and not evidence.signal and _COMPLAINT.match(line):
            evidence = replace(evidence, message=f"{evidence.message}: {line}"[:2000])
        elif current := _THREAD.match(line):
            thread = current[1]
        elif _END.match(line):
            address = _ADDRESS.match(line)
            if address and evidence.signal in ("SIGSEGV", "SIGBUS") and "SI_KERNEL" not in line:
                evidence = replace(evidence, fault_address=int(address[1], 16))
            break
        elif _SECTION.match(line):
            frames_go_to = None
        else:
            continue
        block.take()
    frames = stack.frames or summary.frames
    if evidence.kind in ("check-failed", "out-of-memory"):
        frames = list(itertools.dropwhile(_reports_error, frames))
    evidence = with_frames(replace(evidence, notes=stack.notes), frames, thread)
    pids = frozenset([int(pid)] if pid else [])
    # The file may be pasted below the console's summary of it.
    return Piece(Role.DUMP if stack.frames else Role.BANNER, evidence, pids=pids, may_abort=True)


@opens(
    "tid", r"(SIG[A-Z]{3,4}|EXCEPTION_\w{1,40}|Internal Error) \(0x([0-9a-f]{1,8})\)(?: at pc=\w+)?, pid=(\d{1,9}), "
)
def _fault(match: re.Match[str], block: Block) -> Piece | None:
    if match[1].startswith("SIG"):
        evidence = Evidence(signal=match[1]) if match[1] in signals.FATAL else None
    else:
        evidence = windows_death(int(match[2], 16))
    return _read(block, evidence, match[3]) if evidence else None


@opens("tid", r"(Internal|Out of Memory) Error \(([^()]{1,500}:\d+)\), pid=(\d{1,9}), ")
def _own_error(match: re.Match[str], block: Block) -> Piece:
    kind = "check-failed" if match[1] == "Internal" else "out-of-memory"
    return _read(block, Evidence(kind=kind, message=f"Java VM, {match[2]}"), match[3])


@opens("insufficient", r"There is insufficient memory for the Java Runtime Environment to continue")
def _out_of_memory(match: re.Match[str], block: Block) -> Piece:
    return _read(block, Evidence(kind="out-of-memory", message="Java VM"), None)


OPENERS = (_fault, _own_error, _out_of_memory)
