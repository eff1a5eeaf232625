"""Commands for a program that is no test, and for the Windows shell."""

import pytest

from pytest_nativecrash import Frame, Thread
from pytest_nativecrash.analysis import analyse
from pytest_nativecrash.analysis.command import Rerun
from pytest_nativecrash.evidence import Evidence

from ..support import FREE_THREADED

MALLOC = "" if FREE_THREADED else "PYTHONMALLOC=malloc "
PROGRAM = Rerun(("--timeout=5",), ("train.py", "two words"), is_program=True, on_windows=False)


def fault(function, library):
    return Evidence(
        signal="SIGSEGV", threads=(Thread(crashed=True, frames=(Frame(function=function, library=library),)),)
    )


@pytest.mark.parametrize(
    ("evidence", "command"),
    [
        (fault("f", "libx.so"), "pytest-nativecrash run --timeout=5 train.py 'two words'"),
        (
            fault("f", "libmxnet.so"),
            "MXNET_ENGINE_TYPE=NaiveEngine pytest-nativecrash run --timeout=5 train.py 'two words'",
        ),
        (fault("malloc", "libc.so.6"), f"{MALLOC}valgrind -q python train.py 'two words'"),
        (Evidence(signal="SIGSEGV"), "gdb -batch -ex run -ex 'thread apply all bt' --args python train.py 'two words'"),
    ],
)
def test_a_program_is_given_none_of_pytests_flags(evidence, command):
    assert analyse(evidence, rerun=PROGRAM).advice[0].command == command


def test_a_jax_program_is_told_the_line_to_add():
    advice = analyse(fault("f", "jaxlib/libjax_common.so"), rerun=PROGRAM).advice[0]
    assert 'jax.config.update("jax_cpu_enable_async_dispatch", False)' in advice.text


@pytest.mark.parametrize(
    ("target", "quoted"),
    [
        (r"tests\test_a.py::test_b", r"tests\test_a.py::test_b"),
        ("t.py::t[a b&c]", '"t.py::t[a b&c]"'),
        ('t.py::t[say "hi"]', '"t.py::t[say ""hi""]"'),
        ("t.py::t[%PATH%]", '"t.py::t["^%"PATH"^%"]"'),
        ("my tests\\", '"my tests\\\\"'),
    ],
)
def test_quoting_for_cmd(target, quoted):
    assert Rerun(targets=(target,), on_windows=True).command(None) == f"pytest {quoted}"


def test_variables_for_cmd():
    assert Rerun(on_windows=True).command(None, {"OMP_NUM_THREADS": "1"}) == 'set "OMP_NUM_THREADS=1" && pytest'
