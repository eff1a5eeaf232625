"""The report tells of the test's own death, and is never silent about one."""

import pytest

from ..support import GUARD, both_modes

HELPERS = {
    "subprocess": "subprocess.run([sys.executable, '-c', CODE])",
    "printed": "print(subprocess.getoutput(shlex.join([sys.executable, '-X', 'faulthandler', '-c', CODE])))",
    "shell": "os.system(shlex.join([sys.executable, '-X', 'faulthandler', '-c', CODE]))",
    "fork": "os.waitpid(os.fork() or lib.fails_assert(), 0)",
}


@pytest.mark.parametrize("helper", HELPERS)
@pytest.mark.parametrize(("death", "kind"), [("exits_at_once", "exit"), ("aborts", "abort")])
def test_what_a_subprocess_printed_is_not_the_tests_death(project, helper, death, kind):
    run = project.write(f"""
        import os, shlex, subprocess, sys
        from faults import lib
        CODE = "import faults; faults.lib.fails_assert()"
        def test_it():
            {HELPERS[helper]}
            lib.{death}()
    """).run(GUARD)
    (crash,) = [crash for crash in run.crashes if crash.process == "test"]
    assert (crash.kind, crash.message) == (kind, None)


def test_own_message_after_a_subprocess_is_kept(project):
    run = project.write("""
        import subprocess
        from faults import lib
        def test_it():
            subprocess.run("echo preparing >&2", shell=True)
            lib.fails_assert()
    """).run(GUARD)
    assert "alpha <= 255" in run.crash().message


@both_modes
def test_crash_that_xfail_covers_is_named_when_quiet(project, mode):
    run = project.write("import pytest\nfrom faults import lib\n@pytest.mark.xfail\ndef test_it(): lib.aborts()").run(
        mode, "-q"
    )
    assert run.status == 0
    assert "paint::unsupported_depth" in run.output
