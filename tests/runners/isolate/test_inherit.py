"""A fixture that is set up once in the parent, and copied into each forked child."""

import pytest

from ...support import GUARD, ISOLATE

FIXTURES = """
    import pytest
    from faults import lib
    def note(text):
        with open("events", "a") as file: file.write(text + " ")
    @pytest.fixture(scope="session")
    def model(): note("up"); yield []; note("down")
"""
USERS = """
    def test_1(model): model.append(1)
    def test_2(model): lib.aborts()
    def test_3(model): assert model == []
"""
MARK = "    pytestmark = pytest.mark.isolate(inherit=['model'])\n"
BY_INI = (ISOLATE, "-o", "native_crash_inherit=model")
WAYS = {"marker": (MARK, ()), "guard": (MARK, (GUARD,)), "xdist": (MARK, ("-p", "xdist", "-n1")), "ini": ("", BY_INI)}


@pytest.mark.parametrize(("mark", "flags"), WAYS.values(), ids=WAYS)
def test_set_up_once_and_copied(project, mark, flags):
    run = project.write(FIXTURES + mark + USERS).run(*flags)
    assert list(run.outcomes.values()) == ["passed", "failure", "passed"]
    assert project.read("events") == "up down "


def test_ini_key_sets_up_nothing_that_no_test_uses(project):
    assert project.write(FIXTURES + "    def test_it(): note('ran')").run(*BY_INI).status == 0
    assert project.read("events") == "ran "


def test_skipped_test_sets_up_nothing(project):
    project.write(FIXTURES + "    note('imported')\n    @pytest.mark.skip\n    def test_it(model): pass").run(*BY_INI)
    assert project.read("events") == "imported "


def test_each_parameter_is_set_up_once(project):
    suite = """
    @pytest.fixture(scope="module", params="ab")
    def model(request): note("+" + request.param); yield request.param; note("-" + request.param)
    def test_1(model): note(model)
    def test_2(model): note(model)
    """
    assert project.write(FIXTURES + suite).run(*BY_INI).status == 0
    assert project.read("events") == "+a a a -a +b b b -b "


def test_with_a_shared_child(project):
    mark = "    pytestmark = pytest.mark.isolate(scope='module', inherit=['model'])\n"
    run = project.write(FIXTURES + mark + USERS).run()
    assert list(run.outcomes.values()) == ["passed", "failure", "passed"]
    assert project.read("events") == "up down "


def test_error_in_the_fixture_is_that_of_each_test(project):
    broken = "    @pytest.fixture(scope='session')\n    def model(): note('tried'); raise OSError('no weights')\n"
    run = project.write(FIXTURES + broken + USERS).run(*BY_INI)
    assert run.totals == {"errors": 3}
    assert "no weights" in run.failure("test_3").message
    assert project.read("events") == "tried "


def test_crash_in_the_fixture_under_the_guard(project):
    broken = "    @pytest.fixture(scope='session')\n    def model(): lib.null_pointer()\n"
    run = project.write(FIXTURES + broken + USERS + "    def test_4(): pass").run(*BY_INI)
    assert list(run.outcomes.values()) == ["error"] * 3 + ["passed"]
    assert {(crash.phase, crash.kind) for crash in run.crashes} == {("setup", "segfault")}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("inherit=['modle']", "inherit names 'modle', and this test can see no such fixture"),
        ("inherit='model'", "a list of fixture names"),
        ("inherit=['tmp_path']", "its scope is 'function'"),
        ("inherit=['model'], start='spawn'", "cannot be forked, because of start='spawn'"),
        ("inherit=['model'], env={'A': '1'}", "cannot be forked, because of env"),
    ],
)
def test_refusal_names_its_cause(project, arguments, cause):
    run = project.write(FIXTURES + f"    @pytest.mark.isolate({arguments})\n    def test_it(model): pass").run()
    assert cause in run.failure("test_it").message


def test_setup_keeps_pytests_order_and_its_skips(project):
    conftest = """
        import pytest
        def pytest_runtest_setup(item):
            if "skipped" in item.name: pytest.skip("no device")
    """
    suite = """
    @pytest.fixture(scope="session", autouse=True)
    def configured(): note("configured")
    @pytest.fixture(scope="module")
    def weights(): note("weights")
    def test_skipped(weights): pass
    def test_unrelated(): note("unrelated")
    def test_1(weights, model): pass
    def test_2(weights, model): pass
    """
    project.write(conftest, "conftest.py").write(FIXTURES + suite)
    assert project.run(ISOLATE, "-o", "native_crash_inherit=weights").totals == {"passed": 3, "skipped": 1}
    assert project.read("events") == "configured unrelated configured up weights down "


def test_setup_is_under_the_tests_warning_filters_and_time_limit(project):
    project.write("""
        import pytest, time, warnings
        @pytest.fixture(scope="module")
        def old(): warnings.warn("too old", DeprecationWarning)
        @pytest.fixture(scope="module")
        def slow(): time.sleep(60)
        @pytest.mark.filterwarnings("error")
        def test_old(old): pass
        @pytest.mark.timeout(0.5)
        def test_slow(slow): pass
    """)
    run = project.run(ISOLATE, "-p", "timeout", "-o", "native_crash_inherit=old slow", timeout=50)
    assert "too old" in run.failure("test_old").message
    assert "Timeout" in run.failure("test_slow").message


def test_error_as_the_parameter_changes_is_that_of_the_next_setup(project):
    project.write("""
        import pytest
        @pytest.fixture(scope="module", params="ab")
        def model(request): yield; assert request.param == "b", "leaked"
        def test_it(model): pass
    """)
    assert project.run(*BY_INI).outcomes == project.run().outcomes == {"test_it[a]": "passed", "test_it[b]": "error"}
