"""From a fault to its record, in a process that has MXNet loaded, beside gdb on a like process."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from .ratios import rows
from .suites import Tool, environment, pytest_command

_WORK = "import mxnet as mx, time\ndef work(): mx.nd.dot(mx.nd.ones((99, 99)), mx.nd.ones((99, 99))).wait_to_read()\n"
# An isolated test's parent lives on, so a hook there sees the record as soon as it is finished.
_TEST = """
import pytest
@pytest.mark.parametrize("n", range(2))
def test_it(n):
    work()
    positions = mx.nd.array([[900000000]])
    open("fault", "w").write(str(time.time()))
    mx.nd.scatter_nd(mx.nd.ones((1,)), positions, shape=(4,)).wait_to_read()
"""
_CONFTEST = """
import time
def pytest_nativecrash_advice(crash):
    assert "scatter_nd" in crash.culprit.function
    print(time.time() - float(open("fault").read()), file=open("seconds", "a"))
"""
_IN_A_NEW_INTERPRETER = "pytestmark = pytest.mark.isolate(start='spawn')\n"


def fault_to_record(folder: Path, rounds: int) -> Iterator[str]:
    folder.mkdir()
    (folder / "conftest.py").write_text(_CONFTEST)
    (folder / "test_it.py").write_text(_WORK + _TEST + _IN_A_NEW_INTERPRETER)
    seconds: dict[str, list[float]] = {"`gdb -batch -p`": [], "first crash of a run": [], "a later crash": []}
    for _ in range(rounds):
        for times, measured in zip(seconds.values(), (_gdb(), *_ours(folder)), strict=True):
            times.append(measured)
    yield from rows("fault to record, MXNet loaded", seconds)


def _ours(folder: Path) -> list[float]:
    (folder / "seconds").write_text("")
    subprocess.run(pytest_command(Tool("", "nativecrash")), cwd=folder, env=environment(), capture_output=True)
    return [float(line) for line in (folder / "seconds").read_text().split()]


def _gdb() -> float:
    program = _WORK + "work(); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        began = time.perf_counter()
        command = ["gdb", "-nx", "-batch", "-p", str(process.pid), "-ex", "thread apply all bt"]
        stacks = subprocess.run(command, capture_output=True, check=True).stdout
        seconds = time.perf_counter() - began
        process.communicate(b"\n")
    if b"mxnet::engine" not in stacks:
        raise RuntimeError("gdb showed no MXNet frame")
    return seconds
