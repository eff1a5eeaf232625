"""Generated test suites, and one timed run of pytest on them."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

ROOT = Path(__file__).parent.parent
_NOT_SET_BY_USERS = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")


@dataclass(frozen=True)
class Tool:
    name: str
    #: The entry points of the plugins that are loaded, with spaces between them.
    plugins: str = ""
    flags: tuple[str, ...] = ()
    #: Without this, its summary counts no test, and the dots are counted in its place.
    has_totals: bool = True


PLAIN = Tool("plain pytest")
UNUSED = Tool("installed, unused", "nativecrash")
GUARD = Tool("`--native-crash`", "nativecrash", ("--native-crash",))
# The guard saves no interim report to a device, and pytest does the same work for either path.
FINAL_REPORT = Tool("the guard, XML to a device", "nativecrash", ("--native-crash", f"--junitxml={os.devnull}"))
INTERIM_REPORT = Tool("the guard, XML kept current", "nativecrash", ("--native-crash", "--junitxml=junit.xml"))
TRACE = Tool("`--native-crash-trace`", "nativecrash", ("--native-crash-trace",))
ISOLATE = Tool("`--native-crash-isolate`", "nativecrash", ("--native-crash-isolate",))
MODULES = Tool("`--native-crash-scope=module`", "nativecrash", ("--native-crash-scope=module",))
FRESH = Tool("the same, restarting `fresh`", "nativecrash", ("--native-crash", "-o", "native_crash_restart=fresh"))
XDIST = Tool("`xdist -n1`", "xdist", ("-n1", "--max-worker-restart=1000"))
TWO_WORKERS = Tool("`xdist -n2`", "xdist", ("-n2", "--max-worker-restart=1000"))
GUARDED_WORKERS = Tool("`--native-crash -n2`", "nativecrash xdist", ("--native-crash", *TWO_WORKERS.flags))
GUARD_FLOOR = Tool("floor: one fork, and a write for each report", "", ("-p", "floors", "--floor=run"))
MODULE_FLOOR = Tool("floor: a bare fork for each module", "", ("-p", "floors", "--floor=module"), has_totals=False)
TEST_FLOOR = Tool("floor: a bare fork for each test", "", ("-p", "floors", "--floor=test"), has_totals=False)
FORKED = Tool("pytest-forked", "pytest_forked", ("--forked",))
PEER_ISOLATE = Tool("pytest-isolate", "pytest_isolate", ("--isolate",))
PEER_ISOLATED = Tool("pytest-isolated", "isolated", ("--isolated",))


class Suite:
    """Empty tests, of which `crashes` evenly spread ones read a null pointer in a C++ library."""

    def __init__(self, folder: Path, tests: int, crashes: int = 0, conftest: str = "", in_a_file: int = 100) -> None:
        self.folder, self._expected = folder, {"passed": tests - crashes, "failed": crashes}
        folder.mkdir()
        (folder / "pytest.ini").write_text("[pytest]\n")
        (folder / "conftest.py").write_text(conftest)
        shutil.copy(Path(__file__).with_name("floors.py"), folder)
        header = ""
        if crashes:
            source = ROOT / "tests" / "native" / "faults.cpp"
            subprocess.run(["g++", "-g", "-O1", "-shared", "-fPIC", source, "-o", folder / "faults.so"], check=True)
            header = "import ctypes\nlib = ctypes.CDLL('./faults.so')\n"
        crashing = {(2 * number + 1) * tests // (2 * crashes) for number in range(crashes)}
        for first in range(0, tests, in_a_file):
            numbers = range(first, min(first + in_a_file, tests))
            bodies = (f"def test_{n}(): {'lib.null_pointer()' if n in crashing else 'pass'}\n" for n in numbers)
            (folder / f"test_{first:05}.py").write_text(header + "".join(bodies))

    def start(self, tool: Tool, *flags: str) -> subprocess.Popen[bytes]:
        with open(self.folder / "terminal.log", "wb") as log:
            command = pytest_command(tool, *flags)
            return subprocess.Popen(command, cwd=self.folder, env=environment(), stdout=log, stderr=log)

    def seconds(self, tool: Tool) -> float:
        began = time.perf_counter()
        self.start(tool).wait()
        seconds = time.perf_counter() - began
        self.check_totals(tool)
        return seconds

    def seconds_to_collect(self) -> float:
        began = time.perf_counter()
        if self.start(PLAIN, "--collect-only", "-qq").wait():
            raise RuntimeError("the collection failed")
        return time.perf_counter() - began

    def check_totals(self, tool: Tool) -> None:
        """A run that went wrong would otherwise pass for a fast one."""
        output = (self.folder / "terminal.log").read_text()
        totals = {word: int(count) for count, word in re.findall(r"(\d+) (passed|failed)", output.splitlines()[-1])}
        if not tool.has_totals:
            totals = {"passed": sum(map(len, re.findall(r"^\.+", output, re.MULTILINE)))}
        if totals != {word: count for word, count in self._expected.items() if count}:
            raise RuntimeError(f"{tool.name} did not report {self._expected}:\n{output[-2000:]}")


def pytest_command(tool: Tool, *flags: str) -> Sequence[str]:
    others = {entry.name for entry in entry_points(group="pytest11")} - set(tool.plugins.split())
    blocked = [word for name in sorted(others) for word in ("-p", f"no:{name}")]
    return [sys.executable, "-m", "pytest", "-q", *blocked, *tool.flags, *flags]


def environment() -> Mapping[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _NOT_SET_BY_USERS}
