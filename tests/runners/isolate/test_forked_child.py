"""A forked child neither harms its parent nor differs from it."""

import pytest

from ...support import GUARD, ISOLATE, blamed, by_id

STARTS = pytest.mark.parametrize("start", ["fork", "spawn"])


@pytest.mark.parametrize(
    "body",
    [
        "with tempfile.TemporaryDirectory() as name: yield name",
        "folder = tempfile.TemporaryDirectory(); request.addfinalizer(folder.cleanup); return folder.name",
        "folder = tempfile.TemporaryDirectory(); atexit.register(folder.cleanup); return folder.name",
    ],
    ids=["generator", "finalizer", "atexit"],
)
def test_parents_folder_stays(project, body):
    run = project.write(f"""
        import atexit, os, pytest, tempfile
        @pytest.fixture(scope="session")
        def folder(request):
            {body}
        def test_before(folder): pass
        @pytest.mark.isolate
        def test_child(folder): assert os.path.isdir(folder)
        def test_after(folder): assert os.path.isdir(folder)
    """).run()
    assert run.totals == {"passed": 3}


def test_child_runs_its_own_exit_handlers_only(project):
    project.write("""
        import atexit, pytest
        atexit.register(lambda: print("parent", file=open("ran", "a"), flush=True))
        @pytest.mark.isolate
        def test_it(): atexit.register(lambda: print("child", file=open("ran", "a"), flush=True))
    """).run()
    assert project.read("ran").split() == ["child", "parent"]


def test_inherited_garbage_can_be_collected(project):
    run = project.write("""
        import gc, weakref
        class Layer: pass
        layers = [Layer()]
        layers[0].parent = layers[0]
        def test_it():
            layer = weakref.ref(layers.pop())
            gc.collect()
            assert layer() is None
    """).run(ISOLATE)
    assert run.totals == {"passed": 1}


def test_wait_for_a_lost_thread_is_ended(project):
    run = project.write("""
        import pytest
        from faults import lib
        def test_parent(): assert lib.uses_pool() == 2
        @pytest.mark.isolate
        def test_child(): assert lib.uses_pool() == 2
    """).run()
    assert (run.crash().kind, blamed(run.crash())) == ("timeout", "paint::render_in_pool")
    assert "fork-unsafe" in by_id(run.crash().advice)


def test_long_wait_for_a_thread_of_its_own_is_not_ended(project):
    run = project.write("""
        import pytest, threading
        from faults import lib
        def test_parent(): assert lib.uses_pool() == 2
        @pytest.mark.isolate
        def test_child():
            done = threading.Event()
            threading.Timer(6, done.set).start()
            done.wait()
    """).run()
    assert run.totals == {"passed": 2}


@STARTS
def test_crash_of_a_thread_that_the_test_left_running(project, start):
    run = project.write(f"""
        import pytest, threading
        from faults import lib
        @pytest.mark.isolate(start={start!r})
        def test_it(): threading.Timer(0.5, lib.null_pointer).start()
    """).run()
    assert (run.outcomes, blamed(run.crash("test_it"))) == ({"test_it": "error"}, "paint::blue_of")


@STARTS
def test_thread_that_never_ends_does_not_hold_the_run(project, start):
    run = project.write(f"""
        import pytest, threading
        @pytest.mark.isolate(start={start!r})
        def test_it(): threading.Thread(target=threading.Event().wait).start()
    """).run()
    assert (run.totals, run.crashes) == ({"passed": 1}, [])


@pytest.mark.parametrize("flags", [(), (GUARD,)], ids=["marker", "guard"])
def test_handlers_that_native_code_has_set_outlast_the_parents_watching(project, flags):
    run = project.write("""
        import ctypes, pytest, signal
        libc = ctypes.CDLL(None)
        NUMBERS = [signal.SIGINT, signal.SIGTERM]
        heard = []
        handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(heard.append)
        for number in NUMBERS: libc.signal(number, handler)
        @pytest.mark.parametrize("n", [*(pytest.param(n, marks=pytest.mark.isolate) for n in (1, 2)), 3])
        def test_it(n):
            for number in NUMBERS: libc["raise"](number)
            assert heard == NUMBERS
    """).run(*flags)
    assert (run.status, run.totals) == (0, {"passed": 3})
