"""What `pytest-nativecrash run` adds to a script, and how long it takes to read a stuck tree of processes."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from .ratios import rows
from .suites import environment

_RUN = (sys.executable, "-m", "pytest_nativecrash", "run")
_STARTER = "import os, sys; os.waitpid(os.posix_spawn(sys.executable, [sys.executable, '-c', {!r}], os.environ), 0)"
_NEEDED = "import ctypes, faulthandler, mmap, signal, socket"
_PROCESSES, _THREADS, _LIMIT = 8, 64, 3
_TREE = f"""
import os, threading, time
for _ in range({_PROCESSES - 1}):
    if not os.fork(): break
for _ in range({_THREADS - 1}): threading.Thread(target=time.sleep, args=[600]).start()
time.sleep(600)
"""


def empty_script(folder: Path, rounds: int) -> Iterator[str]:
    folder.mkdir()
    (folder / "empty.py").touch()
    commands = {
        "`python -c pass`": [sys.executable, "-c", "pass"],
        "`pytest-nativecrash run`": [*_RUN, "empty.py"],
        "floor: one bare Python starts another": [sys.executable, "-c", _STARTER.format("pass")],
        "floor: both import what a handler needs": [sys.executable, "-c", f"{_NEEDED}; {_STARTER.format(_NEEDED)}"],
    }
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(1 + rounds):
        for name, command in commands.items():
            seconds[name].append(_seconds(command, folder, status=0))
    # The first round warms the bytecode.
    yield from rows("an empty script", {name: times[1:] for name, times in seconds.items()})


def stuck_tree(folder: Path) -> Iterator[str]:
    folder.mkdir()
    (folder / "tree.py").write_text(_TREE)
    seconds = _seconds([*_RUN, f"--timeout={_LIMIT}", "--json=crashes.json", "tree.py"], folder, status=124)
    records = json.loads((folder / "crashes.json").read_text())["crashes"]
    if sum(bool(thread["frames"]) for record in records for thread in record["threads"]) != _PROCESSES * _THREADS:
        raise RuntimeError("a stack is missing")
    work = f"{_PROCESSES} stuck processes of {_THREADS} threads"
    yield f"| {work} | {seconds - _LIMIT:.1f} s | | from the time limit to the written report |"


def _seconds(command: list[str], folder: Path, status: int) -> float:
    began = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True)
    if done.returncode != status:
        raise RuntimeError(f"{command} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return time.perf_counter() - began
