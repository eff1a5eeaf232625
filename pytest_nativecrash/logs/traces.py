"""Reads the lines below the one that opens a trace: thread headings, frames, and the details that a format names."""

from __future__ import annotations

import enum
import itertools
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..evidence import Evidence
from ..model import Frame, Thread
from . import limits, signals
from .frames import FrameLine, frame_line, native, python_frame
from .log import Block
from .stacks import TOO_DEEP, Stack, Start, is_from_macos, past_trampoline, shows_abort

TOO_MANY_THREADS = f"Only {limits.THREADS} of the printed threads are kept."


class Holds(enum.Enum):
    """How many stacks a trace holds."""

    ONE_STACK = enum.auto()
    #: Each thread has a heading. One may be printed several times, and its longest stack is kept.
    THREADS = enum.auto()
    #: The first stack is the fault, and each later one has a title, such as "freed by thread T0 here".
    TITLED_STACKS = enum.auto()


@dataclass(frozen=True)
class Layout:
    """What follows the opening line of a format."""

    start: Start = Start.UNKNOWN
    holds: Holds = Holds.ONE_STACK
    #: The trace has ended once this many lines in a row were not understood.
    patience: int = 4
    #: These are the patterns of further lines that belong to it. `Format` explains their groups.
    details: tuple[str, ...] = ()
    #: A native frame must start with this pattern.
    frames: str = ""
    #: A line that starts with this pattern is no longer part of the trace.
    ends: str = "(?!)"
    #: Where no heading marks the crashed thread, it is the one with this index, or the one called MainThread.
    crashed: int | None = None


# A group `python` marks the threads of a Python dump, and `outward` one that lists the innermost frame last.
_THREAD_HEADINGS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?:(?P<crashed>Current t)|T)hread (?P<id>0x[0-9a-f]{1,16})(?: \[(?P<name>.{0,64})\])? (?P<python>\(most rec)",
        r"(?P<crashed>Stack) (?P<python>\(most recent call first\))",
        r"(?P<outward>[~+]*) ?(?P<python>Stack) of (?P<name>.{1,100}) \((?P<id>\d{1,20})\)",
        r"Thread (?:\d{1,9}\.)?(?P<id>\d{1,9}) \((?:Thread|LWP|process)(?:[^\"]{0,100}?LWP (?P<lwp>\d+))?[^\"]{0,100}"
        r'(?:"(?P<name>.{0,64})")?\)?:$',
        r"(?:[*-] )?thread #(?P<id>\d{1,9})(?:.{0,200}?name = '(?P<name>.{0,64}?)')?",
        r"Thread (?P<id>\d{1,9})(?P<crashed> Crashed)?:(?:: *(?P<name>.{0,100})|$)",
        r"(?:Stack trace of thread|TID) (?P<id>\d{1,9}):",
    )
)
#: This finds the line above a stack, as most programs word it.
STACK_HEADING = r"(?i:(?:stack|back) ?trace|call ?stacks?|C\+\+ (?:Captured)?Traceback|stack dump)"
HEADING_LINE = re.compile(rf"[\W_]{{0,40}}(?:\w+\.? ){{0,3}}{STACK_HEADING}")
_SKIPS_FRAMES = re.compile(r"<omitting python frames>|C\+\+ CapturedTraceback|\[\.\.\. omitted|@ \.\.\. and at least")
_PLACE_BELOW = re.compile(
    r"(?:at (\S.{0,1000}:\d{1,9}|/.{1,1000})|((?:[A-Z]:)?[^\s:]{1,1000}:\d{1,9})(?: \+0x.*| fp=.*)?)$"
)
_BARE_NAME = re.compile(r"(?:[\w:~]{1,200}::\S.*|[A-Za-z_]\w*(?:\(.*\))?)$")
_GO_CALL = re.compile(r"(\S{1,500})\([^()]*\)$")
# pytest goes on printing the results of other workers.
_PROGRESS = re.compile(r"[.sxXFER]{1,80}(?: +\[ *\d+%\])?(?: +(?=File )|(?=Thread |Current ))")
# faulthandler escapes letters beyond ASCII, but not the backslash. Only what may be a letter is decoded.
_ESCAPE = re.compile(r"\\(?:x([a-f][0-9a-f])|u(?!00|d[89a-f])([0-9a-f]{4})|U(000[1-9a-f][0-9a-f]{4}))")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:\\|\.{0,2}\\(?!x)")
# This many lines of other output may stand between two frames.
_INTERRUPTIONS = 3
_TITLED_STACKS = 1000
_MORE_LINES = 6

# In a narrow terminal, only the end of gdb's prompt is shown.
_PAGER = re.compile(
    r"-{2,3} ?Type (?:<(?:return|RET)> *)?(?:to continue|for more),.{0,60}?-{2,3}\w{0,4}|^<.{0,70} paging--\w?"
)
_GDB_FRAME = re.compile(r"#\d{1,7} +(?:0x(?:[0-9a-f]{8}){1,2} in\b|(?! |0x|pc |Object |Source |\d))")
_GDB_STOP = re.compile(r"0x[0-9a-f]{1,16} in |[^\s\d#(\[].{0,2000}? \((?:\w+(?:@entry)?=|\)|$)")
_GDB_FRAME_END = re.compile(r"(?: (?:at|from) [^\s()]*[^\s(),]| in [/.]\S+|called>|:\d+)$")
_GDB_OTHER_LINE = re.compile(r"#\d+ |\(gdb\)|Thread \d|\d+\s|\[|$")
_GDB_SWITCH = re.compile(
    r"\[(?:(?:Switching to thread|(?P<crashed>Current) thread is) (?:\d+\.)?(?P<id>\d{1,9}) "
    r"|Switching to Thread .{0,40}LWP (?P<lwp>\d+))"
)
_SIGNAL_ARGUMENT = re.compile(
    r"(?i:raise|kill\w{0,20}|handle\w{0,20}|fatal_error) \([^()]{0,100}?\bsig(?:no|num|nal)?=(?:\w+@entry=)?(\d{1,2})\b"
)
_WRAPPED_LINES = 200

_WAITS = re.compile(
    r"futex|wait|poll|select|sleep|syscall|kevent|mach_msg|workq|wqthread"
    r"|^_*(?:GI_+)?(?:libc_)?(?:read|accept4?|recv\w*)$"
)


@dataclass
class _Thread:
    name: str | None = None
    stack: Stack = field(default_factory=Stack)
    python: deque[Frame] = field(default_factory=lambda: deque(maxlen=limits.FRAMES))
    #: This is the signal that its frames show it to be raising or handling.
    signal: str | None = None


class Trace:
    """The threads, frames and further fields of one printed trace."""

    def __init__(self, layout: Layout, fields: dict[str, str]) -> None:
        self.fields = fields
        #: These are further lines of the message.
        self.more: list[str] = []
        #: The stack shows a signal handler at work. This is known after `onto`.
        self.from_handler = False
        self._layout = layout
        self._threads: dict[int | None, _Thread] = {}
        #: Thread numbers are the format's own. None stands for a thread that has no heading.
        self._current = self._selected = self._crashed = int(fields["thread"]) if "thread" in fields else None
        if self._crashed is None and ("stopped" in fields or "core" in fields):
            # gdb names no thread where the process has only one.
            self._current = self._selected = self._crashed = 1
        self._is_crashed_known = self._crashed is not None or layout.holds is not Holds.THREADS
        self._stack = Stack()
        self._stack.counter = frame_line(fields.get("counter", ""))
        self._titled: list[Stack] = []
        self._label: int | None = None
        self._in_python_dump = self._in_py_bt = self._in_paragraph = self._in_aside = False
        #: A closed stack takes no more frames, though details may still follow it.
        self._is_closed = self._has_ended = False
        #: These are the last line that was not blank, and the number of other lines since the last frame.
        self._above, self._interruptions = "", 0
        self._libraries: dict[str, None] = {}
        self._notes: dict[str, None] = {}

    def read(self, block: Block, first: str | None = None) -> None:
        """Read the lines that follow. `first` is the opening line, if that is a frame or a heading itself."""
        for line in itertools.chain([first] if first else [], block.following(self._layout.patience)):
            if re.match(self._layout.ends, line):
                break
            if progress := _PROGRESS.match(line):
                line = line[progress.end() :]
            taken = block.last
            if self._read_line(line, block):
                # A wrapped frame has taken its lines already.
                if block.last == taken and line is not first:
                    block.take()
            elif not self._has_ended:
                self._pass_over(line, block, is_opening=line is first)
            if self._has_ended:
                break
            self._above = line or self._above

    def add_thread(self, number: int, name: str | None, frames: Sequence[Frame], crashed: bool) -> None:
        """Add a thread from a report that is not laid out in lines."""
        self._switch_to(number, name, crashed)
        for frame in frames:
            self._add(FrameLine(frame))

    def _read_line(self, line: str, block: Block) -> bool:
        """Read one line, and tell whether it is part of this trace."""
        if not line:
            self._in_paragraph = False
            return False
        if (self._in_python_dump or self._in_py_bt) and line.startswith('File "') and (frame := python_frame(line)):
            return self._add_python(frame)
        if heading := next(filter(None, (pattern.match(line) for pattern in _THREAD_HEADINGS)), None):
            return self._read_heading(heading.groupdict())
        if self._read_details(line):
            return True
        if "Garbage-collecting" in line and self._current == self._crashed:
            self.fields["collecting"] = line
        if _SKIPS_FRAMES.match(line):
            self._stack.may_skip = True
            return True
        if place := _PLACE_BELOW.match(line):
            if place[2] and not (self._is_closed or self._in_aside) and (call := _GO_CALL.match(self._above)):
                return self._add(FrameLine(native(call[1], place=place[2])))
            if self._stack.lines and not self._interruptions:
                self._stack.locate_last(place[1] or place[2])
                return True
        if self._layout.holds is Holds.THREADS:
            line = self._follow_debugger(line)
        if not self._in_aside and re.match(self._layout.frames, line) and self._read_frame(line, block):
            return True
        if self._layout.holds is Holds.ONE_STACK and not self._stack.lines and HEADING_LINE.match(line):
            self._stack.is_outermost_first |= "most recent call last" in line
            return True
        return False

    def _pass_over(self, line: str, block: Block, is_opening: bool) -> None:
        is_one_stack = self._layout.holds is Holds.ONE_STACK
        is_other_traceback = (is_one_stack or self._in_python_dump) and line.startswith("Traceback (most recent")
        if line and not is_opening and (is_other_traceback or block.is_announcement(line)):
            self._has_ended = True
        elif is_one_stack and self._stack.lines:
            self._interruptions += 1
            # Without numbers, only a blank line or a heading shows where a stack ends.
            is_break = self._stack.lines[0].number is None and (not line or "***" in line)
            self._is_closed |= is_break or self._interruptions > _INTERRUPTIONS

    def _read_details(self, line: str) -> bool:
        match = next(filter(None, (re.match(pattern, line) for pattern in self._layout.details)), None)
        found = {name: text for name, text in match.groupdict().items() if text is not None} if match else {}
        if self._is_closed and "stack" in found:
            self._has_ended = True
            return False
        if not match and not self._in_paragraph:
            return False
        if (more := found.get("more") if match else line) and len(self.more) < _MORE_LINES:
            self.more.append(more)
        if "loaded" in found and len(self._libraries) < limits.LIBRARIES:
            self._libraries[found["loaded"]] = None
        if "call" in found:
            self._add(FrameLine(native(found["call"])))
        if "stack" in found:
            self._stack = Stack()
        self._in_aside = "aside" in found or (self._in_aside and "stack" not in found)
        self._in_paragraph |= "paragraph" in found
        self._has_ended = "end" in found
        for name, text in found.items():
            self.fields.setdefault(name, text)
        return True

    def _read_heading(self, heading: dict[str, str | None]) -> bool:
        text = heading.get("id")
        number = int(text, 16 if "x" in text else 10) if text else None
        # A second crashed thread, or a Python thread that is listed twice, is another process's.
        is_repeated = heading.get("python") and number in self._threads and self._threads[number].python
        is_second = heading.get("crashed") and self._is_crashed_known and self._crashed in self._threads
        if self._layout.holds is not Holds.THREADS or is_repeated or is_second:
            self._has_ended = True
            return False
        if heading.get("lwp") and heading["lwp"] == self.fields.get("lwp"):
            self._renumber_crashed(number)
        self._switch_to(number, heading.get("name"), bool(heading.get("crashed")))
        self._stack.is_outermost_first = "outward" in heading
        self._in_python_dump, self._in_py_bt, self._in_paragraph = "python" in heading, False, False
        return True

    def _switch_to(self, number: int | None, name: str | None, crashed: bool) -> None:
        self._current, self._stack = number, Stack()
        if crashed:
            self._crashed, self._is_crashed_known = number, True
        thread = self._thread(number)
        thread.name = name or thread.name

    def _thread(self, number: int | None) -> _Thread:
        if number not in self._threads and len(self._threads) >= limits.THREADS:
            # The last threads are kept as well as the first, since faulthandler lists the main one last.
            del self._threads[next(key for key in itertools.islice(self._threads, 1, None) if key != self._crashed)]
            self._notes[TOO_MANY_THREADS] = None
        return self._threads.get(number) or self._threads.setdefault(number, _Thread())

    def _renumber_crashed(self, number: int | None) -> None:
        if self._crashed in self._threads and ("thread" not in self.fields or self._crashed == 1):
            self._threads[number] = self._threads.pop(self._crashed)
        self._crashed = self._selected = number
        self._is_crashed_known = True

    def _follow_debugger(self, line: str) -> str:
        """Keep track of the thread that gdb has selected, and give the frame at which it stopped its number."""
        if switch := _GDB_SWITCH.match(line):
            if switch["lwp"] and "lwp" not in self.fields:
                self.fields["lwp"] = switch["lwp"]
                if "thread" not in self.fields:
                    # Old releases give only the LWP here, and the thread's number in a later heading.
                    self._current = self._selected = self._crashed = None
                    self._is_crashed_known = False
            elif switch["id"]:
                if switch["crashed"]:
                    self._renumber_crashed(int(switch["id"]))
                self._current = self._selected = int(switch["id"])
        elif line.startswith("(gdb)"):
            # `thread apply` leaves the selected thread as it was.
            self._current, self._in_py_bt = self._selected, False
        elif line.startswith("Traceback (most recent call first)"):
            self._in_py_bt = not self._thread(self._current).python
        elif "stopped" in self.fields and not line.startswith("[") and self.fields.pop("stopped"):
            return f"#0 {line}" if _GDB_STOP.match(line) else line
        return line

    def _read_frame(self, text: str, block: Block) -> bool:
        line = frame_line(text) or self._bare_name(text, block)
        if not line or (self._stack.lines and line.label != self._label):
            return False
        is_first = not self._stack.lines
        if self._is_closed or (self._stack.is_followed_by(line) and self._layout.holds is Holds.ONE_STACK):
            self._has_ended = True
            return False
        if line.is_counter:
            self._has_ended = bool(self._stack.counter) or not is_first
            self._stack.counter = self._stack.counter or line
            return not self._has_ended
        if _GDB_FRAME.match(text) and "frame #" not in text:
            text = _unwrapped(text, block)
            line = frame_line(text) or line
            if "sig" in text and (argument := _SIGNAL_ARGUMENT.search(text)):
                self._thread(self._current).signal = signals.named(argument[1])
        # Only a label that is no mere number shows that an unreadable line was meant as a frame.
        if not line.frame and (text[0].isdigit() or (is_first and line.number != 0)):
            return False
        if self._stack.is_followed_by(line):
            self._stack = Stack()
        elif self._layout.holds is Holds.THREADS and line.number and self._is_reprinted(line.number):
            return True
        self._label = line.label
        is_added = self._add(line)
        self._has_ended = not is_added and self._layout.holds is Holds.ONE_STACK
        return is_added or not self._has_ended

    def _bare_name(self, text: str, block: Block) -> FrameLine | None:
        """Read a function's name alone as a frame, which it is only in an unbroken run below a stack's heading."""
        lines = self._stack.lines
        is_due = lines[-1].is_name_only and not self._interruptions if lines else re.search(STACK_HEADING, self._above)
        is_name = is_due and _BARE_NAME.match(text) and not block.is_announcement(text)
        return FrameLine(native(text.removesuffix("()")), is_name_only=True) if is_name else None

    def _is_reprinted(self, number: int) -> bool:
        """Tell whether a debugger's `up` or `frame 5` has printed this frame out of turn."""
        is_asked_for = self._above.startswith(("(gdb)", "(lldb)")) and self._current in self._threads
        return is_asked_for or number < len(self._stack.lines) - 1

    def _add(self, line: FrameLine) -> bool:
        self._interruptions = 0
        if not self._stack.add(line):
            return False
        if self._layout.holds is Holds.TITLED_STACKS:
            if len(self._stack.lines) == 1 and len(self._titled) < _TITLED_STACKS:
                self._stack.title = self._above.rstrip(":")[:200]
                self._titled.append(self._stack)
            return True
        if self._in_python_dump:
            # A C stack below a Python dump is the crashed thread's, whichever thread was listed last.
            self._current, self._is_crashed_known = self._crashed, True
        thread = self._thread(self._current)
        if len(self._stack.lines) > len(thread.stack.lines):
            thread.stack = self._stack
        return True

    def _add_python(self, frame: Frame) -> bool:
        frames = self._thread(self._current).python
        if len(frames) == limits.FRAMES:
            self._notes[TOO_DEEP] = None
        if self._stack.is_outermost_first:
            frames.appendleft(frame)
        elif len(frames) < limits.FRAMES:
            frames.append(replace(frame, function=_unescaped(frame.function), file=_unescaped(frame.file)))
        return True

    def onto(self, evidence: Evidence) -> Evidence:
        """Add the threads to `evidence`. Where it has no signal, the crashed thread's frames may tell one."""
        if self._titled:
            titled = (Thread(None, stack.title, not at, stack.frames) for at, stack in enumerate(self._titled))
            return replace(evidence, threads=tuple(titled), notes=evidence.notes + self._titled[0].notes)
        if self._stack.counter:
            self._thread(self._crashed).stack = self._stack
        threads = []
        crashed = self._crashed_thread()
        for number, thread in self._threads.items():
            frames, name = thread.stack.frames, thread.name
            if thread is crashed:
                cut = thread.stack.from_fault(self._layout.start, evidence.signal)
                frames, name, self.from_handler = cut.frames, name or self.fields.get("name"), cut.from_handler
                self._libraries.update(dict.fromkeys(frame.library for frame in cut.dropped if frame.library))
                evidence = replace(
                    evidence,
                    signal=evidence.signal or ("SIGABRT" if shows_abort(frames) else thread.signal),
                    notes=evidence.notes + cut.notes,
                    platform=evidence.platform or ("macos" if is_from_macos(thread.stack.frames) else None),
                )
            if frames or thread.python or self._in_python_dump:
                threads.append(Thread(number, name, thread is crashed, (*frames, *thread.python)))
        # A Python dump keeps its own order, in which the main thread is last.
        if not self._in_python_dump or self._layout.crashed is not None:
            threads.sort(key=lambda thread: not thread.crashed)
        notes = (*evidence.notes, *self._notes)
        return replace(
            evidence, threads=tuple(threads) or evidence.threads, notes=notes, libraries=tuple(self._libraries)
        )

    def _crashed_thread(self) -> _Thread | None:
        if (self._is_crashed_known or "lwp" in self.fields) and self._crashed in self._threads:
            return self._threads[self._crashed]
        threads = list(self._threads.values())
        if threads and self._layout.crashed is not None:
            return next((thread for thread in threads if thread.name == "MainThread"), threads[self._layout.crashed])
        stacks = [(thread, thread.stack.frames) for thread in threads if thread.stack.lines]
        guesses = [[thread for thread, frames in stacks if shows_abort(frames)]]
        if not self._is_crashed_known:
            guesses += [
                [thread for thread, frames in stacks if thread.signal or past_trampoline(frames)],
                [thread for thread, _ in stacks],
                [thread for thread, frames in stacks if not _WAITS.search(frames[0].function or "")],
            ]
        return next((guess[0] for guess in guesses if len(guess) == 1), None)


def _unescaped(text: str | None) -> str | None:
    return text and _ESCAPE.sub(_decoded, text)


def _decoded(escape: re.Match[str]) -> str:
    """Decode an escape, unless it is more likely the start of a Windows folder, such as `xfer` or `xcb`."""
    letter = chr(int(escape[1] or escape[2] or escape[3], 16))
    before = escape.string[: escape.start()]
    if not escape[1] or not _WINDOWS_PATH.match(escape.string) or before.endswith("\\"):
        return letter
    # The letter thorn does not occur inside a word, and neither does a capital after a small letter.
    fits = letter.isalpha() and letter > "\xbf" and letter != "þ" and (letter.islower() or not before[-1:].islower())
    return letter if fits and not before.endswith(":") else escape[0]


def _unwrapped(first: str, block: Block) -> str:
    """Join the lines of a gdb frame. gdb wraps between words, but the terminal and the pager cut anywhere."""
    block.take()
    text = _PAGER.sub("", first) if "--" in first else first
    for raw in itertools.islice(block.following(), _WRAPPED_LINES):
        line = _PAGER.sub("", raw) if "--" in raw else raw
        starts_word = line.startswith(("at ", "from ", "("))
        is_whole = text.endswith(")") and not line.startswith(("at ", "from ", "()"))
        if (line or not raw) and (is_whole or _GDB_FRAME_END.search(text[-300:]) or _GDB_OTHER_LINE.match(line)):
            break
        block.take()
        text += " " * (starts_word or (bool(line) and text.endswith((",", " in", " at", " from")))) + line
    return text
