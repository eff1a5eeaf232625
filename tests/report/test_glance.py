"""A failure is short, and says nothing twice."""

import sys

import pytest

from pytest_nativecrash import Crash, Frame, Thread
from pytest_nativecrash.report import text

from ..support import GUARD, need

QUARANTINE = """
    import pytest
    from faults import lib
    from pytest_nativecrash import NativeCrash
    known = pytest.mark.xfail(raises=pytest.RaisesExc(NativeCrash, match="SIGSEGV in paint::blue_of"))
    @known
    def test_known(): lib.null_pointer()
    @known
    def test_other(): lib.aborts()
"""


def test_a_long_path_keeps_its_end():
    frame = Frame(function="f", file="/build/" + "deep/" * 30 + "src/f.c", line=3, library="/w/libf.so", offset="0x1")
    lines = text.plain(Crash("segfault", culprit=frame, threads=(Thread(crashed=True, frames=(frame,)),))).splitlines()
    assert f"> f   …/{'deep/' * 7}src/f.c:3   libf.so+0x1" in lines


def test_a_message_that_the_headline_cuts_short_is_given_whole():
    message = "word " * 70 + "end"
    assert f"  {message}" in text.plain(Crash("abort", message=message)).splitlines()


def test_a_stuck_program_is_not_called_a_test():
    line = Frame("python", "<module>", "train.py", 4)
    threads = (Thread(7, crashed=True, frames=(line,), state="waiting"),)
    crash = Crash("timeout", process="subprocess", python_location=line, threads=threads, command=("python", "a b"))
    assert text.plain(crash).splitlines()[:5] == [
        "Timeout at train.py:4",
        "Time ran out, with the thread waiting, in a subprocess.",
        "Command: python 'a b'",
        "",
        "Python was at",
    ]


def test_the_last_output_leaves_out_faulthandlers_dump(project):
    run = project.write("""
        import faulthandler, sys
        from faults import lib
        def test_it():
            print("my own line", file=sys.stderr)
            faulthandler.disable(); faulthandler.enable(sys.__stderr__)
            lib.null_pointer()
    """).run(GUARD)
    assert run.crash().output == "[stderr]\nmy own line"


@pytest.fixture(scope="module")
def installed(library, new_project):
    project = new_project()
    site = project.folder / "site-packages"
    project.write(
        "Name: Paint-Kit\nVersion: 2.0.1\n\nVersion: none", "site-packages/paint_kit-2.0.1.dist-info/METADATA"
    )
    project.write("brush.libs/libfaults.so,,", "site-packages/paint_kit-2.0.1.dist-info/RECORD")
    (site / "brush.libs").mkdir()
    (site / "brush.libs" / "libfaults.so").write_bytes(library.read_bytes())
    call = "ctypes.CDLL('site-packages/brush.libs/libfaults.so').null_pointer()"
    return project.write(f"import ctypes\ndef test_it(): {call}").run(GUARD)


def test_the_distribution_that_owns_a_library_is_recorded(installed):
    assert installed.crash().environment.packages == {"Paint-Kit": "2.0.1"}


def test_versions_are_shown(installed):
    assert f"Versions: Paint-Kit 2.0.1, Python {sys.version.split()[0]}" in installed.output


@pytest.mark.skipif(not hasattr(pytest, "RaisesExc"), reason="needs pytest 8.4")
def test_one_known_crash_can_be_quarantined(project):
    assert project.write(QUARANTINE).run(GUARD).outcomes == {"test_known": "skipped", "test_other": "failure"}


def test_only_an_unexpected_death_saves_a_core(project):
    need("gdb")
    project.write("""
        import pytest
        from faults import lib
        @pytest.mark.isolate(expect="check-failed")
        def test_expected(): lib.fails_assert()
        @pytest.mark.isolate(expect="SIGABRT")
        def test_unexpected(): lib.zero_rows()
    """).run("--native-crash-cores=cores")
    assert [core.name.split(".")[1] for core in (project.folder / "cores").iterdir()] == ["arithmetic-error"]
