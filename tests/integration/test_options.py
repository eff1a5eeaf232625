"""Options and plugins that a project has, or has switched off."""

import pytest

from ..support import GUARD, both_modes, by_id

OWN_OPTIONS = """
    def pytest_addoption(parser):
        parser.addoption("--dist", default="gloo")
        parser.addoption("--coverage-area", default="")
"""


def test_option_with_the_name_of_an_absent_plugins_keeps_its_value(project):
    run = (
        project.write(OWN_OPTIONS, "conftest.py")
        .write("""
        import pytest
        @pytest.mark.isolate(start="spawn")
        def test_it(request): assert request.config.option.dist == "mpi"
    """)
        .run("--dist=mpi")
    )
    assert run.totals == {"passed": 1}


def test_rerun_command_keeps_the_projects_options(project):
    project.write(OWN_OPTIONS, "conftest.py").write("from faults import lib\ndef test_it(): lib.aborts()")
    crash = project.run(GUARD, "--dist=mpi", "--coverage-area=north", "-q").crash()
    command = "pytest --native-crash --dist=mpi --coverage-area=north test_it.py::test_it"
    assert by_id(crash.advice)["rerun"].command == command


def test_rerun_command_keeps_what_brings_the_crash_back(project):
    project.write("", "helpers.py").write("from faults import lib\ndef test_it(): lib.aborts()")
    flags = ["-xvp", "helpers", "-qsk", "test_it", "-vWerror::BytesWarning", "-rfE", "--native-crash-gdb", "off"]
    crash = project.run(GUARD, *flags, ".", env={"LD_PRELOAD": "libm.so.6", "MALLOC_PERTURB_": "165"}).crash()
    assert by_id(crash.advice)["rerun"].command.endswith(
        "LD_PRELOAD=libm.so.6 MALLOC_PERTURB_=165 pytest --native-crash -p helpers -s -Werror::BytesWarning "
        "--native-crash-gdb=off test_it.py::test_it"
    )


@both_modes
@pytest.mark.parametrize(
    "plugins",
    [
        ("debugging", "logging", "faulthandler", "warnings"),
        ("cacheprovider", "tmpdir", "capture"),
        ("terminal", "skipping"),
    ],
    ids="+".join,
)
def test_without_plugins_of_pytest(project, mode, plugins):
    run = project.write("""
        import pytest
        from faults import lib
        def test_crash(): lib.aborts()
        @pytest.mark.isolate(start="spawn")
        def test_last(): pass
    """).run(mode, *(f"-pno:{name}" for name in plugins))
    assert (run.outcomes, run.status) == ({"test_crash": "failure", "test_last": "passed"}, 1)
