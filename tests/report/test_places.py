"""Crashes whose place no plain frame shows: doctests, subtests, coroutines, and a thread that blocks the exit."""

import pytest

from ..support import GUARD, ISOLATE

HAS_SUBTESTS = hasattr(pytest, "Subtests")
SUITE = '''
    import asyncio, unittest
    from faults import lib
    import ctypes

    def fault(): ctypes.string_at(8)

    def documented():
        """
        >>> 1 + 1
        2
        >>> for turn in range(2):
        ...     fault()  # in the example
        """

    class TestRows(unittest.TestCase):
        def test_unittest(self):
            for row in range(3):
                with self.subTest("outer", row=row), self.subTest(password="hunter2-9x", user=object()):
                    if row == 1: fault()
        def test_after_a_subtest(self):
            with self.subTest(row=5): pass
            fault()

    async def child(): fault()
    async def parent(depth):
        await asyncio.gather(child())  # the innermost await
    async def main():
        for depth in [7]:
            await asyncio.create_task(parent(depth))  # the outermost await
    def test_coroutine(): asyncio.run(main())
'''
WITH_FIXTURE = """
    def test_fixture(subtests):
        with subtests.test(msg="shape", size=(2, 3)): fault()
"""


@pytest.fixture(scope="module", params=[GUARD, ISOLATE])
def run(request, new_project):
    return new_project().write(SUITE + WITH_FIXTURE * HAS_SUBTESTS).run(request.param, "--doctest-modules")


def test_a_doctest_has_its_line_in_the_file(run):
    crash = run.crash("test_it.documented")
    (example,) = [frame for frame in crash.frames if frame.function == "test_it.documented"]
    assert (example.file, example.line) == (str(run.folder / "test_it.py"), run.line_of("in the example"))


def test_nested_subtests_are_named_without_their_secrets(run):
    crash = run.crash("test_unittest")
    assert (crash.subtest, crash.subtest_parameters[::2]) == ("outer", ("row=1", "user=<object>"))
    assert "hunter2" not in crash.subtest_parameters[1]
    assert "Subtest: [outer] (row=1, password=" in run.output


def test_a_subtest_that_has_ended_is_not_named(run):
    crash = run.crash("test_after_a_subtest")
    assert (crash.subtest, crash.subtest_parameters) == (None, None)


@pytest.mark.skipif(not HAS_SUBTESTS, reason="the fixture came with pytest 9")
def test_a_subtest_of_the_fixture_is_named(run):
    assert "Subtest: [shape] (size=(2, 3))" in run.failure("test_fixture").text


def test_the_awaiting_coroutines_are_shown(run):
    (task,) = [thread for thread in run.crash("test_coroutine").threads if thread.state == "suspended"]
    lines = [(frame.function, frame.line) for frame in task.frames]
    assert lines == [("parent", run.line_of("innermost await")), ("main", run.line_of("outermost await"))]
    assert f"test_it.py:{run.line_of('outermost await')}" in run.failure("test_coroutine").text


def test_what_is_waited_for_is_named(project):
    run = project.write("""
        import asyncio, threading
        async def main():
            await asyncio.Event().wait()
        def test_stuck(): asyncio.run(main())
        def test_daemon(): threading.Thread(target=threading.Event().wait, name="idle", daemon=True).start()
        def test_leaves(): threading.Thread(target=threading.Event().wait, name="poller").start()
        def test_last(): pass
    """).run("--native-crash-timeout=3")
    assert run.crash("test_stuck").python_location.line == run.line_of("await")
    message = run.crashes[-1].message
    assert message.endswith("a non-daemon thread blocks the exit: 'poller', started by test_it.py::test_leaves")
