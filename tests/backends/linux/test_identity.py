"""A child is its own process, whichever user a test makes it run as."""

import os

import pytest

from ...support import GUARD, blamed, both_modes


@both_modes
def test_main_thread_has_its_own_native_id(project, mode):
    project.write("import os, threading\ndef test_it(): assert threading.main_thread().native_id == os.getpid()")
    assert project.run(mode).outcomes == {"test_it": "passed"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize(
    "flags",
    [(GUARD,), ("--native-crash-scope=module",), (GUARD, "-p", "xdist", "-n1")],
    ids=["guard", "shared", "xdist"],
)
def test_process_goes_on_after_setuid(project, flags):
    run = project.write("""
        import os
        from faults import lib
        def test_drops(): os.setuid(65534)
        def test_same_process(): assert os.getuid() == 65534
        def test_crash(): print("last words", flush=True); lib.null_pointer()
        def test_new_process(): assert os.getuid() == 0
    """).run(*flags)
    assert list(run.outcomes.values()) == ["passed", "passed", "failure", "passed"], run.output
    assert blamed(run.crash()) == "paint::blue_of"
    assert "last words" in run.crash().output


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_isolated_test_after_its_parent_has_changed_user(project):
    run = project.write("""
        import os, pytest
        def test_drops(): os.seteuid(65534)
        @pytest.mark.isolate
        def test_isolated(): assert os.geteuid() == 65534
        def test_restores(): os.seteuid(0)
    """).run(GUARD)
    assert run.totals == {"passed": 3}, run.output
