"""A crash that smells of memory, the collector or threads is told which check to run."""

import pytest

from pytest_nativecrash import Frame, Thread
from pytest_nativecrash.analysis import analyse
from pytest_nativecrash.analysis.command import Rerun
from pytest_nativecrash.evidence import Evidence

from ..support import by_id

LOAD = Frame(function="grid::load", library="/w/libgrid.so", file="grid.cpp", line=3)
WAIT = Frame(function="pthread_cond_wait", library="/lib/libc.so.6")


def advice(*frames, address=0, others=(), options=(), **fields):
    threads = (Thread(crashed=True, frames=frames), *(Thread(frames=stack) for stack in others))
    evidence = Evidence(signal="SIGSEGV", fault_address=address, threads=threads, stack_source="live", **fields)
    found = by_id(analyse(evidence, rerun=Rerun(options, ("t.py",))).advice)
    return {name: each.command for name, each in found.items() if name != "rerun"}


def command(checks):
    return f"pytest --native-crash --native-crash-check={checks} t.py"


def test_the_check_follows_from_the_evidence():
    assert advice(LOAD, address=16) == {}
    assert advice(LOAD, address=0x7F0012345678) == {"memory-check": command("gc,memory")}
    assert advice(LOAD, Frame("python", "__del__", "/w/grid.py", 5)) == {"gc-check": command("heap,gc")}
    assert advice(LOAD, others=[(LOAD,)]) == {"race-check": command("threads")}
    assert advice(LOAD, others=[(WAIT, LOAD)]) == {}


def test_a_check_is_advised_only_where_it_can_run_and_has_not():
    assert advice(LOAD, address=1 << 40, platform="macos")["memory-check"] == command("gc,heap")
    assert advice(LOAD, address=1 << 40, options=("--native-crash-check=memory",)) == {"memory-check": None}


@pytest.mark.parametrize(("line", "is_advised"), [(2, False), (4, True), (6, False), (7, True)])
def test_locals_are_advised_inside_a_loop(tmp_path, line, is_advised):
    source = (
        "def test_it():\n  go()\n  for row in rows:\n    go()\n    def later():\n      go()\n  [go() for _ in rows]\n"
    )
    (path := tmp_path / "test_it.py").write_text(source)
    assert ("show-locals" in advice(LOAD, Frame("python", "test_it", str(path), line))) == is_advised
