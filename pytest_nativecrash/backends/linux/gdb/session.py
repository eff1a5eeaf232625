"""Attaches gdb to one stopped process, and drives it through GDB/MI."""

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
_THREAD_ID = re.compile(r"(?:LWP |process |Thread \d+\.)(\d+)")
_SETTINGS = (
    "set confirm off",
    "set width 0",
    "set height 0",
    "set print elements 80",
    "set print max-depth 2",
    "set auto-load libthread-db off",
    "set debuginfod enabled off",
    "set sysroot /",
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
        self._has_stopped = False
        #: This maps each thread's id to gdb's own number for it.
        self.thread_numbers: dict[int, str] = {}

    def attach(self) -> None:
        self.command(f"-target-attach {self.pid}")
        deadline = time.monotonic() + self._seconds
        while not self._has_stopped:
            self._next_line(deadline)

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

    def stacks(self, stopped_thread: int | None) -> NativeStacks:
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
        resource.prlimit(self.tool.pid, resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        # gdb's versions differ in how `gcore` reads quotes, so it gets a bare name.
        self.command(f"-environment-cd {_quoted(folder)}")
        self.console(f"gcore {name}")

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

    def _next_line(self, deadline: float) -> str:
        try:
            if (seconds := deadline - time.monotonic()) <= 0:
                raise pexpect.TIMEOUT("")
            self._stream.expect_exact(b"\n", timeout=seconds)
        except pexpect.TIMEOUT:
            raise ToolError(f"gave no answer in {self._seconds:g} s (native_crash_tool_timeout)") from None
        except (pexpect.EOF, OSError):
            raise ToolError("died") from None
        line = cast(bytes, self._stream.before).decode(errors="replace")
        self._has_stopped |= line.startswith("*stopped")
        return line


def _lwp(thread: Record) -> int | None:
    match = _THREAD_ID.search(thread["target-id"])
    return int(match[1]) if match else None


def _quoted(text: str) -> str:
    """Quote the text as a C string, in which nothing can end the string or the command."""
    plain = frozenset(range(0x20, 0x7F)) - set(b'"\\')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'
