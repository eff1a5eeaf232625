"""Python's faulthandler and `Py_FatalError`, with the C stack of Python 3.14."""

from __future__ import annotations

import re
from dataclasses import replace

from ....evidence import Evidence
from ....model import Frame, Thread
from ... import limits, signals
from ...frames import TOO_MANY_THREADS, Stack, native, without_handler
from ...log import Block
from ...pieces import Piece, Role, opens

_THREAD = re.compile(
    r"(?:(Current thread|Thread) 0x([0-9a-f]{1,16})(?: \[(.{0,64})\])?|Stack) \(most recent call first\)"
)
_FRAME = re.compile(r'File "([^"]{1,1000})", line (\d{1,9}|\?\?\?) in (\S+)$')
_C_FRAME = re.compile(r'Binary file (?:"(.{1,1000}?)"|\'<unknown>\')(?:,? at (\S*?)([+-])(0x[0-9a-f]{1,16}))? \[')
_ASIDE = re.compile(
    r"Python runtime state|Garbage-collecting|<no Python frame>|<invalid frame>|\.\.\.$|Extension modules: "
    r"|Current thread's C stack trace|<Cannot show all threads|<truncated rest|<cannot get C stack"
)
_BAD_HEAP = re.compile(r"bad (?:leading|trailing) pad byte|bad ID: Allocated using API")
_WINDOWS = {
    "access violation": "segfault",
    "stack overflow": "stack-overflow",
    "int divide by zero": "arithmetic-error",
    "code 0xc0000374": "heap-corruption",
    "code 0xc000001d": "illegal-instruction",
}


def _read_threads(block: Block, evidence: Evidence) -> Evidence:
    stacks: list[tuple[Thread, Stack]] = []
    c_stack, seen, notes = Stack(), set(), set()
    for line in block.following(4):
        if heading := _THREAD.match(line):
            thread = Thread(int(heading[2], 16) if heading[2] else None, heading[3], heading[1] != "Thread")
            # A second current thread is another process's.
            if (key := None if thread.crashed else thread.id) in seen:
                break
            seen.add(key)
            stacks.append((thread, Stack()))
            if len(stacks) > limits.THREADS and not thread.crashed:
                del stacks[next(at for at in range(1, len(stacks)) if not stacks[at][0].crashed)]
                notes.add(TOO_MANY_THREADS)
        elif stacks and (frame := _FRAME.match(line)):
            stacks[-1][1].add(Frame("python", frame[3], frame[1], int(frame[2]) if frame[2] != "???" else None))
        elif frame := _C_FRAME.match(line):
            amount = int(frame[4] or "0", 16)
            offset = amount if frame[3] == "+" and not frame[2] else None
            c_stack.add(native(frame[2], library=frame[1], offset=offset, distance=amount))
        elif "Fatal Python error" in line:
            break
        elif not _ASIDE.match(line):
            continue
        block.take()
    notes.update(note for _, stack in stacks for note in stack.notes)
    evidence = without_handler(c_stack.onto(replace(evidence, notes=tuple(sorted(notes)))))
    threads = [
        replace(thread, frames=(*(evidence.frames if thread.crashed else ()), *stack.frames))
        for thread, stack in stacks
    ]
    if not any(thread.crashed for thread in threads):
        threads[:0] = evidence.threads
    return replace(evidence, threads=tuple(threads))


@opens("Python", r"Fatal Python error: (.+)")
def _fatal(match: re.Match[str], block: Block) -> Piece:
    # Threads that fault together print into each other's line.
    described = re.match(rf"(?:Fatal Python error: )*({signals.DESCRIPTION})", match[1])
    if described:
        return Piece(Role.BANNER, _read_threads(block, Evidence(signal=signals.named(described[1]))))
    kind = "heap-corruption" if _BAD_HEAP.search(match[1]) else "check-failed"
    if "Cannot recover from stack overflow" in match[1]:
        kind = "stack-overflow"
    return Piece(Role.MESSAGE, _read_threads(block, Evidence(kind=kind, message=match[1])))


@opens("Windows", rf"Windows fatal exception: ({'|'.join(_WINDOWS)})")
def _windows(match: re.Match[str], block: Block) -> Piece:
    return Piece(Role.BANNER, _read_threads(block, Evidence(kind=_WINDOWS[match[1]], message=match[1])))


@opens("Timeout", r"Timeout \(\d+:\d\d:\d\d(?:\.\d+)?\)!$")
def _timeout(match: re.Match[str], block: Block) -> Piece:
    evidence = _read_threads(block, Evidence(kind="timeout", message=match[0]))
    # The watchdog has no current thread. The main thread is listed last.
    main = [replace(thread, crashed=True) for thread in evidence.threads[-1:]]
    others = [replace(thread, crashed=False) for thread in evidence.threads[:-1]]
    return Piece(Role.REPORT, replace(evidence, threads=(*main, *others)))


OPENERS = (_fatal, _windows, _timeout)
