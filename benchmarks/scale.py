"""How time and memory grow: with tests and crashes, with output, and with the size of a log."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import time
import xml.etree.ElementTree as ET
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .suites import GUARD, ROOT, Suite, environment

HEADER = "| work | time | memory | |\n| --- | --- | --- | --- |"
_MEGABYTE = 10**6


class Usage(NamedTuple):
    seconds: float
    #: The peak of the process that was started, and the largest peak among it and its children, in MB.
    own_memory: float
    most_memory: float
    descriptors: int


def crashes(folder: Path, tests: int) -> Iterator[str]:
    suite = Suite(folder, tests, tests // 100)
    suite.start(GUARD, "--collect-only").wait()
    usage = _watch(suite.start(GUARD, "--junitxml=junit.xml", "--native-crash-json=crashes.json"))
    suite.check_totals(GUARD)
    names = [case.get("name") for case in ET.parse(folder / "junit.xml").iter("testcase")]
    records = json.loads((folder / "crashes.json").read_text())["crashes"]
    if not len(names) == len(set(names)) == tests == 100 * sum(bool(record["culprit"]) for record in records):
        raise RuntimeError("a test or a stack is missing, or is listed twice")
    left = sum(_folder_of(process) == folder for process in Path("/proc").glob("[0-9]*"))
    yield (
        f"| {tests:,} tests, {len(records)} crashes | {usage.seconds:.1f} s | {usage.most_memory:.0f} MB | "
        f"watcher: {usage.own_memory:.0f} MB, at most {usage.descriptors} descriptors; {left} processes left |"
    )


def output(folder: Path) -> Iterator[str]:
    suite = Suite(folder, 1, 1)
    for megabytes in (0, 200):
        (folder / "conftest.py").write_text(
            "import os, time\ndef pytest_runtest_call():\n"
            f"    for _ in range({megabytes}): os.write(2, b'a line of output...\\n' * 50_000)\n"
            "def pytest_sessionfinish(): time.sleep(0.3)"
        )
        usage = _watch(suite.start(GUARD))
        suite.check_totals(GUARD)
        yield f"| crash after {megabytes} MB of output | {usage.seconds:.1f} s | {usage.own_memory:.0f} MB | watcher |"


def explain(folder: Path, megabytes: int) -> Iterator[str]:
    """A training log with one crash in each megabyte."""
    folder.mkdir()
    crash = max((ROOT / "tests" / "samples").glob("*mxnet*"), key=lambda path: path.stat().st_size).read_text()
    steps = "".join(
        f"2024-05-01 10:00:{n % 60:02} INFO epoch 3 step {n} loss 0.{n:05} lr 1e-4\n" for n in range(20_000)
    )
    with open(folder / "job.log", "w") as log:
        log.writelines([steps[: _MEGABYTE - len(crash)] + "\n" + crash] * megabytes)
    command = [sys.executable, "-m", "pytest_nativecrash", "explain", "job.log"]
    process = subprocess.Popen(command, cwd=folder, env=environment(), stdout=subprocess.DEVNULL)
    usage = _watch(process)
    (folder / "job.log").unlink()
    if process.returncode:
        raise RuntimeError("explain found no crash")
    yield f"| `explain` on {megabytes:,} MB | {usage.seconds:.1f} s | {usage.own_memory:.0f} MB | |"


def _watch(process: subprocess.Popen[bytes]) -> Usage:
    began, own, descriptors = time.perf_counter(), 0, 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with contextlib.suppress(OSError):
            peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            own = int(peak[1]) if peak else own
            descriptors = max(descriptors, len(os.listdir(f"/proc/{process.pid}/fd")))
        time.sleep(0.02)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    return Usage(
        time.perf_counter() - began, own * 1024 / _MEGABYTE, ended[2].ru_maxrss * 1024 / _MEGABYTE, descriptors
    )


def _folder_of(process: Path) -> Path | None:
    with contextlib.suppress(OSError):
        return (process / "cwd").readlink()
    return None
