"""Living with the plugins that suites commonly have."""

import json
import re
import sys

import pytest

from ..support import GUARD, both_modes, every_mode

AROUND_A_CRASH = """
    import product
    from faults import lib
    def test_first(): assert product.first()
    def test_crash(): lib.aborts()
    def test_last(): assert product.last()
"""
PRODUCT = "def first():\n    return 1\ndef last():\n    return 2\ndef never():\n    return 3"


def missed_lines(project):
    return json.loads(project.read("coverage.json"))["files"]["product.py"]["missing_lines"]


@every_mode
def test_pytest_cov(project, flags):
    project.write(PRODUCT, "product.py").write(AROUND_A_CRASH)
    run = project.run(*flags, "-p", "pytest_cov", "--cov=product", "--cov-report=json")
    assert "failed workers" not in run.output
    assert missed_lines(project) == [6]
    assert not list(project.folder.glob(".coverage.*"))


def test_pytest_cov_with_a_new_interpreter(project):
    project.write(PRODUCT, "product.py").write("""
        import product, pytest
        def test_first(): assert product.first()
        @pytest.mark.isolate(start="spawn")
        def test_last(): assert product.last()
    """).run("-p", "pytest_cov", "--cov=product", "--cov-report=json")
    assert missed_lines(project) == [6]


@both_modes
def test_coverage_run(project, mode):
    project.write(PRODUCT, "product.py").write(AROUND_A_CRASH)
    project.run(mode, python=(sys.executable, "-m", "coverage", "run", "--source=product", "-m", "pytest"))
    project.run(python=(sys.executable, "-c", "import coverage; c = coverage.Coverage(); c.load(); c.json_report()"))
    assert missed_lines(project) == [6]


@every_mode
def test_reruns(project, flags):
    run = project.write("""
        import os
        from faults import lib
        def attempt(name):
            with open(name, "a") as file: file.write(".")
            return os.path.getsize(name)
        def test_recovers(): attempt("a") == 3 or lib.aborts()
        def test_always(): attempt("b"); lib.aborts()
        def test_fails_first(): assert attempt("c") > 1; lib.aborts()
    """).run(*flags, "-p", "rerunfailures", "--reruns=2")
    assert run.totals == {"failed": 2, "passed": 1, "rerun": 6}
    assert [project.read(name) for name in "abc"] == ["..."] * 3
    assert len(run.crashes) == 7


@every_mode
def test_syrupy(project, flags):
    project.write("""
        import os
        from faults import lib
        def test_first(snapshot): assert snapshot == "one" + os.environ["EDITION"]
        def test_crash(snapshot): assert snapshot == "two" and (not os.environ["EDITION"] or lib.aborts())
        def test_last(snapshot): assert snapshot == "three" + os.environ["EDITION"]
    """)
    project.run("-p", "syrupy", "--snapshot-update", env={"EDITION": ""})
    assert project.run(*flags, "-p", "syrupy", env={"EDITION": ""}).status == 0
    project.run(*flags, "-p", "syrupy", "--snapshot-update", env={"EDITION": "!"})
    assert re.findall("'(.*)'", project.read("__snapshots__/test_it.ambr")) == ["two", "one!", "three!"]


@both_modes
def test_pytest_timeout(project, mode):
    project.write("import pytest, time\n@pytest.mark.timeout(0.3)\ndef test_slow(): time.sleep(30)")
    run = project.run(mode, "-p", "timeout")
    assert "Timeout" in run.failure("test_slow").message
    assert run.crashes == []


@both_modes
def test_asyncio(project, mode):
    run = project.write("""
        import asyncio, pytest
        from faults import lib
        @pytest.mark.asyncio
        async def test_async(): assert await asyncio.sleep(0, 5) == 5
        @pytest.mark.asyncio
        async def test_async_crash(): lib.aborts()
    """).run(mode, "-p", "asyncio")
    assert run.outcomes == {"test_async": "passed", "test_async_crash": "failure"}
    assert run.crash().python_location.function == "test_async_crash"


@both_modes
def test_hypothesis(project, mode):
    run = project.write("""
        from hypothesis import given, strategies
        from faults import lib
        def test_crash(): lib.aborts()
        @given(strategies.integers())
        def test_property(n): assert n < 10
    """).run(mode, "-p", "hypothesispytest")
    assert "n=10" in run.failure("test_property").text


def test_random_order_and_seed_survive_a_restart(project):
    run = project.write("""
        import pytest
        from faults import lib
        @pytest.mark.parametrize("n", range(12))
        def test_it(n, request):
            print(n, request.config.option.randomly_seed, file=open("ran", "a"))
            n % 4 or lib.aborts()
    """).run(GUARD, "-p", "randomly")
    numbers, seeds = zip(*(line.split() for line in project.read("ran").splitlines()), strict=True)
    assert sorted(map(int, numbers)) == list(range(12))
    assert set(seeds) == set(re.findall(r"--randomly-seed=(\d+)", run.output))


@pytest.mark.parametrize(("module", "marker"), [("pytest_forked", "forked"), ("pytest_isolate.plugin", "isolate")])
def test_with_another_forking_plugin_a_test_runs_once(project, module, marker):
    pytest.importorskip(module)
    run = project.write(f"""
        import pytest
        from faults import lib
        pytestmark = [pytest.mark.isolate, pytest.mark.{marker}]
        def test_crash(): print("crash", file=open("ran", "a"), flush=True); lib.aborts()
        def test_ok(): print("ok", file=open("ran", "a"), flush=True)
    """).run("-p", module)
    assert project.read("ran").split() == ["crash", "ok"]
    assert (run.outcomes, run.crash().process) == ({"test_crash": "failure", "test_ok": "passed"}, "test")
