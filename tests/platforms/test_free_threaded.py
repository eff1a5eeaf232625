"""An extension that does not declare itself safe turns the GIL on, for good and for every forked child."""

import pytest

from ..support import FREE_THREADED, blamed, both_modes

pytestmark = pytest.mark.skipif(not FREE_THREADED, reason="needs free-threaded Python")


@both_modes
def test_gil_stays_off_after_a_crash_that_printed_mangled_names(project, mode):
    run = project.write("""
        import sys
        from faults import lib
        def test_crash(): lib.faults_under_own_handler(1)
        def test_next(): assert not sys._is_gil_enabled()
    """).run(mode)
    assert blamed(run.crash()) == "paint::blue_of"
    assert run.outcomes == {"test_crash": "failure", "test_next": "passed"}
