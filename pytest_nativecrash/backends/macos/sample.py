"""Reads the native stacks of a stuck process with `sample`, which comes with macOS and needs no developer tools."""

from __future__ import annotations

import re
from dataclasses import replace

from ...analysis.frames import base_name
from ...demangle import demangle
from ...evidence import Evidence
from ...model import Frame, Thread
from ...process.stdlib import open
from .tools import ToolError, run

# A line of the call tree starts with the lines that join its branches, and with its number of samples.
_NODE = re.compile(r"([ +!:|]*)\d+ (.*)")
_THREAD = re.compile(r"Thread_(\d{1,20})(?:: (.+?))?(?: {2,}DispatchQueue_.*)?")
_FRAME = re.compile(
    r"(.+?) {2}\(in (.+?)\)(?: +load address \w+ \+ (0x\w+)| \+ [\d,.]+)? +\[[\w,.]+\](?: +(.+):(\d{1,9}))?"
)
_IMAGE = re.compile(r"^ *0x\w+ +- +0x\w+ [^<\n]*<[\w-]+> (/.+)$", re.MULTILINE)


def take_sample(pid: int, path: str, seconds: float) -> Evidence:
    """Sample the process ten times in one second. The report goes through the file at `path`."""
    status, output = run("sample", str(pid), "1", "100", "-mayDie", "-fullPaths", "-file", path, seconds=seconds)
    if status:
        reason = output.strip().rpartition("\n")[2]
        raise ToolError(f"sample failed ({reason or f'exit status {status}'})")
    with open(path, encoding="utf-8", errors="replace") as file:
        threads = threads_in_sample(file.read())
    if not any(thread.frames for thread in threads):
        raise ToolError("sample showed no stack")
    return Evidence(threads=(replace(threads[0], crashed=True), *threads[1:]), stack_source="live")


def threads_in_sample(report: str) -> list[Thread]:
    """Return each thread with its most frequent stack, which is the first branch of its tree. The main one is first."""
    paths = {base_name(path): path for path in _IMAGE.findall(report)}
    threads: dict[int, tuple[str | None, list[Frame]]] = {}
    frames: list[Frame] | None = None
    depth = 0
    for line in report.partition("\nCall graph:\n")[2].partition("\n\n")[0].split("\n"):
        if not (node := _NODE.fullmatch(line.rstrip())):
            frames = None
        elif heading := _THREAD.fullmatch(node[2]):
            # A thread is listed again for each further dispatch queue that it has served.
            frames, depth = [], len(node[1])
            threads.setdefault(int(heading[1]), (heading[2], frames))
        elif frames is not None and len(node[1]) > depth:
            depth = len(node[1])
            frames.append(_frame(node[2], paths))
        else:
            frames = None
    return [Thread(number, name, frames=tuple(reversed(stack))) for number, (name, stack) in threads.items()]


def _frame(text: str, paths: dict[str, str]) -> Frame:
    if not (match := _FRAME.match(text)):
        return Frame()
    function, library, offset, file, line = match.groups()
    return Frame(
        function=None if function == "???" else demangle(function),
        file=file,
        line=int(line or 0) or None,
        library=None if library == "<unknown binary>" else paths.get(library, library),
        offset=offset,
    )
