"""One gdb attached to one process, driven through GDB/MI."""

from __future__ import annotations

import re
from typing import Any, cast

import pexpect
from pexpect.socket_pexpect import SocketSpawn
from pygdbmi.gdbmiparser import parse_response

from ....demangle import demangle
from ....model import Frame
from ....process.debug_log import ignoring
from ....process.stdlib import os, resource, time
from ..tool import Tool, ToolError
from ..unwind.stacks import MOST_GDB_FRAMES, NativeStacks, RawFrame

Record = dict[str, Any]

_FRAMES_WITH_VALUES = 16
_MOST_VALUES = 12
_LONGEST_VALUE = 100
_SIGNAL_FRAME = "<signal handler called>"
_SENT_BY_KERNEL = 0x80
_THREAD_ID = re.compile(r"(?:LWP |process |Thread \d+\.)(\d+)")
_SETTINGS = (
    "set confirm off",
    "set width 0",
    "set height 0",
    "set print elements 80",
    "set print max-depth 2",
    "set auto-load libthread-db off",
    "set debuginfod enabled off",
    # With no files to read, gdb starts at once and sets no breakpoint in the loader.
    "set sysroot /dev/null",
)


class GdbRefusal(ToolError):
    """gdb answered a command with an error, and can be asked again."""


class Gdb:
    def __init__(self, program: str, pid: int, seconds: float) -> None:
        self.pid, self._seconds = pid, seconds
        settings = [word for setting in _SETTINGS for word in ("-iex", setting)]
        try:
            self.tool = Tool([program, "--interpreter=mi", "-nx", "-q", *settings])
        except OSError as error:
            raise ToolError(f"could not be started: {error}") from None
        self._stream = SocketSpawn(self.tool.socket, maxread=1 << 16)
        self._stops: list[Record] = []
        self._has_symbols = False
        #: LWP -> gdb's own number for the thread.
        self.thread_numbers: dict[int, str] = {}

    def attach(self, with_symbols: bool = False) -> None:
        """gdb learns of code that was compiled at run time only if it has the symbols as it attaches."""
        if with_symbols:
            self._has_symbols = True
            self.console("set sysroot /")
        self.command(f"-target-attach {self.pid}")
        self.wait_for_stop()

    def use_debuginfod(self) -> None:
        """Let gdb ask the servers in DEBUGINFOD_URLS for the symbols that it has yet to load."""
        if urls := " ".join(os.environ.get("DEBUGINFOD_URLS", "").split()):
            with ignoring(GdbRefusal):  # This gdb is too old, or was built without debuginfod.
                self.console(f"set debuginfod urls {urls}")
                self.console("set debuginfod enabled on")

    def command(self, text: str) -> Record:
        try:
            self._stream.sendline(text)
        except OSError:
            raise ToolError("died") from None
        deadline = time.monotonic() + self._seconds
        while not (line := self._next_line(deadline)).startswith("^"):
            pass
        result = parse_response(line)
        if result["message"] == "error":
            raise GdbRefusal(f"said: {result['payload'].get('msg')}".removesuffix("."))
        return result["payload"] or {}

    def console(self, text: str) -> None:
        self.command(f"-interpreter-exec console {_quoted(text)}")

    def wait_for_stop(self) -> Record:
        deadline = time.monotonic() + self._seconds
        while not self._stops:
            self._next_line(deadline)
        return self._stops.pop(0)

    def poll_stop(self) -> Record | None:
        while not self._stops and self._read_line(0.001) is not None:
            pass
        return self._stops.pop(0) if self._stops else None

    def thread_of(self, stop: Record) -> int:
        (thread,) = self.command(f"-thread-info {int(stop['thread-id'])}")["threads"]
        return _lwp(thread) or self.pid

    def fault(self) -> tuple[int | None, int]:
        """The address that the processor gave for the current signal, if it gave one, and the stack pointer."""
        code = self._number("$_siginfo.si_code")
        address = self._number("(unsigned long) $_siginfo._sifields._sigfault.si_addr")
        return address if 0 < code < _SENT_BY_KERNEL else None, self._number("(unsigned long) $sp")

    def stacks(self, stopped_thread: int | None) -> NativeStacks:
        self._load_symbols()
        threads = self.command("-thread-info")["threads"]
        self.thread_numbers = {lwp: thread["id"] for thread in threads if (lwp := _lwp(thread))}
        return {lwp: self._frames(number, lwp == stopped_thread) for lwp, number in self.thread_numbers.items()}

    def instruction_at(self, address: int) -> str | None:
        try:
            listing = self.command(f"-data-disassemble -s {address} -e {address + 1} -- 0")
        except GdbRefusal:
            return None
        return " ".join(listing["asm_insns"][0]["inst"].split())

    def write_core(self, folder: str, name: str, most_bytes: int) -> None:
        self._load_symbols()
        resource.prlimit(self.tool.pid, resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        # gdb's versions differ in how `gcore` reads quotes, so it gets a bare name.
        self.command(f"-environment-cd {_quoted(folder)}")
        self.console(f"gcore {name}")

    def _load_symbols(self) -> None:
        if not self._has_symbols:
            self._has_symbols = True
            self.console("set sysroot /")
            self.command(f"-file-exec-and-symbols /proc/{self.pid}/exe")
            self.console("sharedlibrary")

    def _frames(self, number: str, is_stopped_thread: bool) -> list[RawFrame]:
        try:
            listed = self.command(f"-stack-list-frames --thread {number} --no-frame-filters 0 {MOST_GDB_FRAMES - 1}")
        except GdbRefusal:
            return []
        frames = []
        values_left = _FRAMES_WITH_VALUES if is_stopped_thread else 0
        for level, listing in enumerate(listed["stack"]):
            values_left = _FRAMES_WITH_VALUES if listing.get("func") == _SIGNAL_FRAME else values_left - 1
            name = listing.get("func", "??")
            frame = Frame(function=None if name == "??" else demangle(name))
            if "line" in listing:
                arguments, variables = self._values(number, level) if values_left >= 0 else (None, None)
                frame = Frame(
                    function=frame.function,
                    file=listing.get("fullname") if os.path.exists(listing.get("fullname", "")) else listing["file"],
                    line=int(listing["line"]),
                    arguments=arguments,
                    locals=variables,
                )
            frames.append(RawFrame(int(listing["addr"], 16), frame, exact_name="line" in listing))
        return frames

    def _values(self, number: str, level: int) -> tuple[tuple[str, ...] | None, tuple[str, ...] | None]:
        try:
            listed = self.command(f"-stack-list-variables --thread {number} --frame {level} --all-values")
        except GdbRefusal:
            return None, None
        arguments: list[str] = []
        variables: list[str] = []
        for entry in listed["variables"]:
            value = " ".join(entry.get("value", "").split())
            if not value.startswith(("<optimized out", "<error reading")) and not entry["name"].endswith(
                ("@entry", "__")
            ):
                shown = value if len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "…"
                (arguments if "arg" in entry else variables).append(f"{entry['name']}={shown}")
        return tuple(arguments[:_MOST_VALUES]) or None, tuple(variables[:_MOST_VALUES]) or None

    def _number(self, expression: str) -> int:
        return int(self.command(f"-data-evaluate-expression {_quoted(expression)}")["value"], 0)

    def _next_line(self, deadline: float) -> str:
        line = self._read_line(max(deadline - time.monotonic(), 0.001))
        if line is None or time.monotonic() > deadline:
            raise ToolError(f"gave no answer in {self._seconds:g} s (native_crash_tool_timeout)")
        return line

    def _read_line(self, seconds: float) -> str | None:
        try:
            self._stream.expect_exact(b"\n", timeout=seconds)
        except pexpect.TIMEOUT:
            return None
        except (pexpect.EOF, OSError):
            raise ToolError("died") from None
        line = cast(bytes, self._stream.before).decode(errors="replace")
        if line.startswith("*stopped"):
            self._stops.append(parse_response(line)["payload"] or {})
        return line


def _lwp(thread: Record) -> int | None:
    match = _THREAD_ID.search(thread["target-id"])
    return int(match[1]) if match else None


def _quoted(text: str) -> str:
    """A C string, in which nothing can end the string or the command."""
    plain = frozenset(range(0x20, 0x7F)) - set(b'"\\')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'
