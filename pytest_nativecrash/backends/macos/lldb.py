"""Reads the native stacks of a stopped process with lldb."""

from __future__ import annotations

import re
from dataclasses import replace

from ...analysis.blame import native_call
from ...analysis.frames import base_name, frame_label
from ...evidence import Evidence
from ...model import Frame, Thread
from ...process.debug_log import ignoring
from ...process.stdlib import os, select, signal, subprocess, time
from .tools import ToolError, environment

_MOST_FRAMES = 1024
_SETTINGS = (
    # Otherwise lldb asks Spotlight, `dsymForUUID` or debuginfod. A dSYM beside its library is still found.
    "settings set symbols.enable-external-lookup false",
    "settings set target.load-script-from-symbol-file false",
    "settings set stop-disassembly-display never",
)
_THREAD_FORMAT = r'"thread\t${thread.id%x}\t{${thread.name}}\n"'
_FORMATS = (
    f"settings set thread-format {_THREAD_FORMAT}",
    f"settings set thread-stop-format {_THREAD_FORMAT}",
    # `${function.name}` gives some inlined calls the name of their caller.
    r'settings set frame-format "frame\t${frame.pc}\t{${frame.fp}}\t{${module.file.fullpath}}'
    r'\t{${function.name-without-args}}\t{${line.file.fullpath}}\t{${line.number}}\n"',
)
# The reply to this command marks the end of the replies before it.
_LAST_COMMAND, _LAST_REPLY = "settings show prompt", b"prompt (string) = "

_THREAD = re.compile(r"[* ]*thread\t(?:0x)?([0-9a-f]+)\t(.*)")
_FRAME = re.compile(r"[* ]*frame\t(0x[0-9a-f]+)\t(0x[0-9a-f]+)?\t([^\t]*)\t([^\t]*)\t([^\t]*)\t(\d*)")
_IMAGE = re.compile(r"^\[ *\d+\] +(0x[0-9a-f]+) +(.+?)(?:\(0x[0-9a-f]+\))? *$", re.MULTILINE)
_ERROR = re.compile(r"^error: (.+)", re.MULTILINE)
_IN_FAULTHANDLER = re.compile(r"faulthandler_(?:fatal_error|user)|_Py_Dump|_Py_write_noraise")
_TRAMPOLINES = ("_sigtramp", "__restore_rt")

# On Apple silicon the kernel saves these 8-byte words for a signal handler: the fault address, the exception's kind,
# x0 to x28, fp, lr, sp and pc. The word before them points to the first.
_SAVED_SP, _SAVED_PC = 33, 34
_WORDS_SEARCHED = 96
_TOO_DEEP = f"Only the innermost {_MOST_FRAMES} native frames were read."
MAY_LACK_A_FRAME = (
    "The stack was read through a signal handler, where macOS loses a frame: "
    "the fault may be in a function that the innermost frame had called."
)


class Lldb:
    """A session in which lldb is attached to one process. All of it must be over within `seconds`."""

    def __init__(self, program: str, seconds: float) -> None:
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._load_addresses: dict[str, int] = {}
        try:
            self._process = subprocess.Popen(
                [program, "--no-lldbinit", "--no-use-colors"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment(),
                start_new_session=True,  # Ctrl-C is not meant for it.
            )
        except OSError as error:
            raise ToolError(f"lldb could not be started ({error.strerror})") from None

    def attach(self, pid: int) -> None:
        if error := _ERROR.search(self._ask(*_SETTINGS)):
            raise ToolError(f"lldb refused a setting ({error[1].strip()})")
        reply = self._ask(f"process attach --pid {pid}")
        images = _IMAGE.findall(self._ask(*_FORMATS, "image list --header --fullpath"))
        self._load_addresses = {path: int(address, 16) for address, path in images}
        if not images:
            errors = _ERROR.findall(reply) or ["it gave no reason"]
            raise ToolError(f"lldb could not attach ({errors[-1].strip()})")

    def close(self) -> None:
        """Detach, so that the process's parent learns of its death, and end lldb."""
        with ignoring(ToolError):
            self._ask("process detach")
        with ignoring(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with self._process:  # This closes the pipes and reaps it.
            pass

    def read_hang(self) -> Evidence:
        """Read all threads, and mark the main one, which lldb lists first."""
        main, *others = (thread for thread, _ in self._backtraces())
        return _evidence(replace(main, crashed=True), others)

    def read_crash(self) -> Evidence | None:
        """Read all threads, with the crashed one starting at its fault. Return None if none is in faulthandler."""
        backtraces = self._backtraces()
        for thread, frame_pointers in backtraces:
            if (index := _trampoline_in(thread.frames)) is not None:
                crashed = replace(thread, crashed=True, frames=thread.frames[index + 1 :])
                evidence = _evidence(crashed, [other for other, _ in backtraces if other is not thread])
                if thread.frames[index].function == "_sigtramp" and os.uname().machine == "arm64":
                    return self.with_interrupted_frame(evidence, frame_pointers[index])
                return evidence
        return None

    def with_interrupted_frame(self, evidence: Evidence, address: int) -> Evidence:
        """Add the frame that lldb skips on Apple silicon, from the registers that were saved above `address`."""
        reply = self._ask(f"memory read --format x --size 8 --count {_WORDS_SEARCHED} {address:#x}")
        words = [int(word, 16) for word in re.findall(r" (0x[0-9a-f]{16})\b(?!:)", reply)]
        starts = (index for index in range(1, len(words) - _SAVED_PC) if words[index - 1] == address + 8 * index)
        if (start := next(starts, None)) is None:
            return replace(evidence, notes=(*evidence.notes, MAY_LACK_A_FRAME))
        saved = words[start:]
        interrupted, callers = self._frame_at(saved[_SAVED_PC]), evidence.frames
        # lldb starts from the link register. In a function that has made a call, that still points into itself.
        if callers and interrupted.function and frame_label(callers[0]) == frame_label(interrupted):
            callers = callers[1:]
        threads = (replace(one, frames=(interrupted, *callers)) if one.crashed else one for one in evidence.threads)
        return replace(
            evidence,
            threads=tuple(threads),
            fault_address=saved[0],
            stack_pointer=saved[_SAVED_SP],
            program_counter=saved[_SAVED_PC],
        )

    def _backtraces(self) -> list[tuple[Thread, list[int]]]:
        """Return each thread with the frame pointers of its frames."""
        found: list[tuple[Thread, list[Frame], list[int]]] = []
        for line in self._ask(f"thread backtrace --count {_MOST_FRAMES} all").split("\n"):
            if heading := _THREAD.fullmatch(line):
                found.append((Thread(int(heading[1], 16), heading[2] or None), [], []))
            elif found and (frame := _FRAME.fullmatch(line)):
                found[-1][1].append(self._frame(int(frame[1], 16), *frame.groups()[2:]))
                found[-1][2].append(int(frame[2] or "0", 16))
        if not any(frames for _, frames, _ in found):
            raise ToolError("lldb showed no stack")
        return [(replace(thread, frames=tuple(frames)), pointers) for thread, frames, pointers in found]

    def _frame_at(self, address: int) -> Frame:
        reply = self._ask(f"image lookup --verbose --address {address:#x}")
        library = re.search(r'Module: file = "(.+?)", arch', reply)
        # The blocks of inlined calls follow their function, with the innermost last.
        functions = re.findall(r'^ *(?:Function: |Blocks: )?id = .*?, name = "(.+?)"(?:, |$)', reply, re.MULTILINE)
        functions = functions or re.findall(r'Symbol: .*?, name="(.+?)"(?:, |$)', reply, re.MULTILINE)
        place = re.search(r"LineEntry: \S+ (.+?):(\d+)(?::\d+)?(?:, |$)", reply, re.MULTILINE)
        file, line = place.groups() if place else ("", "")
        return self._frame(address, library[1] if library else "", functions[-1] if functions else "", file, line)

    def _frame(self, address: int, library: str, function: str, file: str, line: str) -> Frame:
        load_address = self._load_addresses.get(library)
        return Frame(
            function=None if "lldb_unnamed_symbol" in function else function.removeprefix("::") or None,
            file=file or None,
            line=int(line or 0) or None,
            library=library or None,
            offset=None if load_address is None else hex(address - load_address),
        )

    def _ask(self, *commands: str) -> str:
        assert self._process.stdin
        assert self._process.stdout
        reply, output = bytearray(), self._process.stdout.fileno()
        with ignoring(BrokenPipeError):  # Its output then ends too.
            self._process.stdin.write("\n".join([*commands, _LAST_COMMAND, ""]).encode())
        while _LAST_REPLY not in reply:
            if not select.select([output], [], [], max(self._deadline - time.monotonic(), 0))[0]:
                raise ToolError(f"lldb did not answer within {self._seconds:g} s")
            if not (chunk := os.read(output, 1 << 16)):
                raise ToolError("lldb ended early")
            reply += chunk
        return reply.decode("utf-8", "replace")


def _evidence(crashed: Thread, others: list[Thread]) -> Evidence:
    # The handler's own frames have been cut off, so a stack that reached the limit is a little shorter.
    notes = (_TOO_DEEP,) if len(crashed.frames) > _MOST_FRAMES - 32 else ()
    return Evidence(threads=(crashed, *others), stack_source="live", notes=notes)


def _trampoline_in(frames: tuple[Frame, ...]) -> int | None:
    """Return the index of the frame through which the kernel has called faulthandler."""
    in_handler = False
    for index, frame in enumerate(native_call(frames)):
        # A stripped glibc has no name for it.
        is_nameless = not frame.function and base_name(frame.library or "").startswith("libc.so")
        if in_handler and (frame.function in _TRAMPOLINES or is_nameless):
            return index
        in_handler |= bool(_IN_FAULTHANDLER.match(frame.function or ""))
    return None
