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

from .suites import GUARD, MODULES, PLAIN, ROOT, Suite, environment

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


def memory_by_module(folder: Path, tests: int) -> Iterator[str]:
    suite = Suite(folder, tests)
    suite.seconds_to_collect()
    peaks = []
    for tool in (PLAIN, MODULES):
        began, process, peak = time.perf_counter(), suite.start(tool), 0.0
        while process.poll() is None:
            peak = max(peak, _memory_of_tree(process.pid))
            time.sleep(0.02)
        suite.check_totals(tool)
        peaks.append(peak)
        yield (
            f"| {tests:,} tests, {tool.name} | {time.perf_counter() - began:.1f} s | {peak:.0f} MB | "
            f"all processes: {peak / peaks[0]:.2f} times plain pytest's |"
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


def _memory_of_tree(pid: int) -> float:
    """Add to the largest process's resident memory what each of the others has for itself alone.

    A sum of proportional sizes would count pages twice whenever a fork falls between two readings.
    """
    (largest, _), *others = sorted(_sizes_in_tree(pid), reverse=True) or [(0, 0)]
    return (largest + sum(private for _, private in others)) * 1024 / _MEGABYTE


def _sizes_in_tree(pid: int) -> Iterator[tuple[int, int]]:
    """Yield the resident and the private kilobytes of a process and of each of its descendants."""
    with contextlib.suppress(OSError, KeyError):  # It has ended.
        sizes = dict(re.findall(r"(\w+): +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text()))
        yield int(sizes["Rss"]), int(sizes["Private_Clean"]) + int(sizes["Private_Dirty"])
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            yield from _sizes_in_tree(int(child))


def _folder_of(process: Path) -> Path | None:
    with contextlib.suppress(OSError):
        return (process / "cwd").readlink()
    return None
