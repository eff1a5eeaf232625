"""Runs pytest in a scratch folder, as its user would, and reads what it wrote."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_nativecrash import Crash

GUARD, ISOLATE = "--native-crash", "--native-crash-isolate"
XDIST = ("-p", "xdist", "-n2")
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
both_modes = pytest.mark.parametrize("mode", [GUARD, ISOLATE], ids=["guard", "isolate"])
every_mode = pytest.mark.parametrize(
    "flags", [(GUARD,), (ISOLATE,), (GUARD, *XDIST)], ids=["guard", "isolate", "xdist"]
)
whole_session = pytest.mark.parametrize("flags", [(GUARD,), (GUARD, *XDIST)], ids=["guard", "xdist"])


def missing(what):
    """CI installs everything, so there a missing tool is a failure and not a skip."""
    (pytest.fail if os.environ.get("NATIVECRASH_REQUIRE_TOOLS") else pytest.skip)(f"needs {what}")


def need(program):
    return shutil.which(program) or missing(program)


def native_line(text, source="faults.cpp"):
    return line_in(Path(__file__).parent / "native" / source, text)


def line_in(path, text):
    (number,) = [n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line]
    return number


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return None


def is_running(pid):
    return state_of(pid) not in ("Z", None)


def by_id(entries):
    return {entry.id: entry for entry in entries}


def blamed(record):
    return record.culprit.function.partition("(")[0]


@dataclass
class Run:
    folder: Path
    status: int
    output: str

    @property
    def document(self):
        return json.loads((self.folder / "crashes.json").read_text())

    @property
    def crashes(self):
        return [Crash.from_json(crash) for crash in self.document["crashes"]]

    def crash(self, name=None):
        found = [crash for crash in self.crashes if name is None or (crash.nodeid or "").endswith("::" + name)]
        assert len(found) == 1, self.output
        return found[0]

    @property
    def cases(self):
        import junitparser  # Not at the top: the examples load this module too, without the test extras.

        assert (self.folder / "junit.xml").exists(), self.output
        return [case for suite in junitparser.JUnitXml.fromfile(str(self.folder / "junit.xml")) for case in suite]

    @property
    def outcomes(self):
        outcomes = {
            case.name: type(case.result[0]).__name__.lower() if case.result else "passed" for case in self.cases
        }
        assert len(outcomes) == len(self.cases), "a test is listed twice"
        return outcomes

    def failure(self, name):
        (case,) = [case for case in self.cases if case.name == name]
        return case.result[0]

    @property
    def totals(self):
        line = re.findall(r"^=* ?(\d+ \w+.*) in \d[\d.]*s", self.output, re.MULTILINE)[-1]
        return {word: int(count) for count, word in re.findall(r"(\d+) ([a-z ]+)", line)}

    def line_of(self, text):
        return line_in(self.folder / "test_it.py", text)


class Project:
    """Its tests call the faulty library as `from faults import lib`. Other plugins load only when named."""

    def __init__(self, folder, library):
        self.folder, self.library = folder, library
        self.write("[pytest]", "pytest.ini")
        self.write(
            f"import ctypes\nlib, with_gil = ctypes.CDLL({str(library)!r}), ctypes.PyDLL({str(library)!r})", "faults.py"
        )

    def write(self, text, name="test_it.py"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n") + "\n")
        return self

    def read(self, name):
        return (self.folder / name).read_text()

    def environment(self, extra=None):
        # pytest and Hypothesis behave differently on a CI service, so a test that wants one has to say so.
        left_out = re.compile(r"PYTEST_|GITHUB_|MXNET_|(__)?TOX_|CI$")
        inherited = {name: value for name, value in os.environ.items() if not left_out.match(name)}
        own = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "pytest_nativecrash", "COLUMNS": "100"}
        if "TMPDIR" not in (extra or {}):
            # Runs that share a root clear away each other's old folders, and pytest warns when two do so at once.
            root = self.folder.with_name(f"temp-of-{self.folder.name}")
            root.mkdir(exist_ok=True)
            own["PYTEST_DEBUG_TEMPROOT"] = str(root)
        return {**inherited, **own, **(extra or {})}

    def start(self, *args, env=None, python=(sys.executable, "-m", "pytest"), json=True):
        reports = ["--junitxml=junit.xml", *(["--native-crash-json=crashes.json"] if json else [])]
        for name in ("junit.xml", "crashes.json"):
            (self.folder / name).unlink(missing_ok=True)
        with open(self.folder / "terminal.log", "wb") as log:
            return subprocess.Popen(
                [*python, *reports, *args],
                cwd=self.folder,
                env=self.environment(env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_until_stuck(self):
        """Wait until the process in the file `pid` sleeps. A signal that came earlier would find Python running."""
        assert wait_for(lambda: (self.folder / "pid").exists() and self.read("pid"))
        assert wait_for(lambda: state_of(self.read("pid")) == "S")

    def finish(self, process, timeout=120):
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            pytest.fail(f"pytest hung:\n{self.read('terminal.log')}")
        return Run(self.folder, process.returncode, (self.folder / "terminal.log").read_text(errors="replace"))

    def run(self, *args, timeout=120, **options):
        return self.finish(self.start(*args, **options), timeout)

    def shell(self, command):
        """The output of a command that a report has suggested."""
        path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
        options = {"cwd": self.folder, "env": self.environment({"PATH": path}), "capture_output": True, "text": True}
        return subprocess.run(command, shell=True, timeout=120, **options).stdout

    def terminal(self, *args):
        import pexpect

        command = ["-m", "pytest", "--color=no", *args]
        environment = self.environment({"TERM": "dumb"})
        return pexpect.spawn(sys.executable, command, cwd=self.folder, env=environment, timeout=60, encoding="utf-8")
