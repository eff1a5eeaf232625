"""Python's faulthandler and `Py_FatalError`, with the C stack of Python 3.14."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

from ....evidence import Evidence
from ....model import Frame, Thread
from ... import limits, signals
from ...frames import TOO_MANY_THREADS, Stack, after_symbol, native, without_handler
from ...log import Block
from ...ntstatus import windows_death
from ...pieces import Piece, Role, opens

_THREAD = re.compile(
    r"(?:(Current thread|Thread) 0x([0-9a-f]{1,16})(?: \[(.{0,64})\])?|Stack) \(most recent call first\)"
)
_FRAME = re.compile(r'File "([^"]{1,1000})", line (\d{1,9}|\?\?\?) in (\S+)$')
_C_FRAME = re.compile(r'Binary file (?:"(.{1,1000}?)"|\'<unknown>\')(?:,? at (\S*?)([+-])(0x[0-9a-f]{1,16}))?(?: \[|$)')
_ASIDE = re.compile(
    r"Python runtime state|Garbage-collecting|<no Python frame>|<invalid frame>|\.\.\.$|Extension modules: "
    r"|Current thread's C stack trace|<Cannot show all threads|<truncated rest|<cannot get C stack"
)
_MACOS_LIBRARY = re.compile(r"\.dylib$|darwin\.so$|\.framework/")
_BAD_HEAP = re.compile(r"bad (?:leading|trailing) pad byte|bad ID: Allocated using API")
# The exceptions that it names; for the others it prints the code.
_WINDOWS = {
    "access violation": 0xC0000005,
    "page error": 0xC0000006,
    "float divide by zero": 0xC000008E,
    "float overflow": 0xC0000091,
    "int divide by zero": 0xC0000094,
    "integer overflow": 0xC0000095,
    "stack overflow": 0xC00000FD,
}
# A backslash itself is not escaped. So that C:\x64 and lib\x86 stay, only what may be a letter is decoded.
_ESCAPE = re.compile(r"(?<!^[A-Za-z]:)\\(?:x([a-f][0-9a-f])|u(?!00|d[89a-f])([0-9a-f]{4})|U(000[1-9a-f][0-9a-f]{4}))")
# pytest goes on printing the results of other workers.
_PROGRESS = re.compile(r"[.sxXFER]{1,80}(?: +\[ *\d+%\])?(?: +(?=File )|(?=Thread |Current ))")


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[1] or escape[2] or escape[3], 16)), text)


def _python_frame(frame: re.Match[str]) -> Frame:
    line = None if frame[2] == "???" else int(frame[2])
    return Frame("python", _unescaped(frame[3]), _unescaped(frame[1]), line)


def _c_frame(frame: re.Match[str]) -> Frame:
    library, symbol, sign, amount = frame[1], frame[2], frame[3], int(frame[4] or "0", 16)
    if symbol and not amount and _MACOS_LIBRARY.search(library or ""):
        # macOS names the next function for a call that never returns, since that is where it would return to.
        return native(library=library)
    if symbol:
        return after_symbol(symbol, amount, library)
    return native(library=library, offset=amount if sign == "+" else None)


def _read_threads(block: Block, evidence: Evidence, first: Sequence[str] = ()) -> Evidence:
    """`first` holds a line that was read already."""
    stacks: list[tuple[Thread, Stack]] = []
    c_stack, seen, notes = Stack(), set(), set()
    for line in itertools.chain(first, block.following(4)):
        if progress := _PROGRESS.match(line):
            line = line[progress.end() :]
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
            stacks[-1][1].add(_python_frame(frame))
        elif frame := _C_FRAME.match(line):
            c_stack.add(_c_frame(frame))
        elif "Fatal Python error" in line or "Windows fatal exception" in line:
            break
        elif not _ASIDE.match(line):
            continue
        block.take()
    notes.update(note for _, stack in stacks for note in stack.notes)
    evidence = without_handler(c_stack.onto(replace(evidence, notes=tuple(sorted(notes)))))
    if any(_MACOS_LIBRARY.search(frame.library or "") for frame in c_stack.frames):
        evidence = replace(evidence, platform="macos")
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
        evidence = _read_threads(block, Evidence(signal=signals.named(described[1])))
        return Piece(Role.BANNER, evidence, follows_output=True)
    kind = "heap-corruption" if _BAD_HEAP.search(match[1]) else "check-failed"
    if "Cannot recover from stack overflow" in match[1]:
        kind = "stack-overflow"
    return Piece(Role.MESSAGE, _read_threads(block, Evidence(kind=kind, message=match[1])))


@opens("Windows", rf"Windows fatal exception: (?:({'|'.join(_WINDOWS)})|code 0x([0-9a-f]{{1,8}}))")
def _windows(match: re.Match[str], block: Block) -> Piece:
    death = windows_death(_WINDOWS[match[1]] if match[1] else int(match[2], 16))
    evidence = _read_threads(block, death or Evidence())
    # It also reports exceptions that are then handled, as COM's and RPC's always are.
    return Piece(Role.BANNER, evidence) if death else Piece(Role.CONTEXT, Evidence())


@opens("Timeout", r"Timeout \(\d+:\d\d:\d\d(?:\.\d+)?\)!$")
def _timeout(match: re.Match[str], block: Block) -> Piece:
    evidence = _read_threads(block, Evidence(kind="timeout", message=match[0]))
    # The watchdog has no current thread. The main thread is listed last.
    main = [replace(thread, crashed=True) for thread in evidence.threads[-1:]]
    others = [replace(thread, crashed=False) for thread in evidence.threads[:-1]]
    return Piece(Role.REPORT, replace(evidence, threads=(*main, *others)))


@opens("first", r"(?:Current thread|Thread) 0x[0-9a-f]{1,16}(?: \[.{0,64}\])? \(most recent call first\)", needs="0x")
def _threads(match: re.Match[str], block: Block) -> Piece:
    """A dump that was pasted without its banner."""
    evidence = _read_threads(block, Evidence(), [match[0]])
    return Piece(Role.DUMP, evidence) if evidence.frames else Piece(Role.CONTEXT, Evidence())


OPENERS = (_fatal, _windows, _timeout, _threads)
