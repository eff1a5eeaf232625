"""The classic mistakes with the C API are named, and only on evidence."""

import sysconfig

import pytest

from ..support import FREE_THREADED, GUARD, ISOLATE, by_id, native_line, need

BORROWED = """
    import c_api, gc
    class Order: pass
    def test_it():
        orders = (Order(),)
        c_api.drops_borrowed(orders)
        filler = [bytes([255]) * n for n in range(300)]
        gc.collect()
"""


@pytest.fixture(scope="module")
def with_extension(build, new_project):
    if FREE_THREADED:
        pytest.skip("this Python has no GIL, and allocates objects in another way")
    library = build("-g", "-O1", f"-I{sysconfig.get_path('include')}", compiler="gcc", source="c_api.c")

    def project():
        made = new_project()
        (made.folder / "c_api.so").symlink_to(library)
        return made

    return project


@pytest.fixture(scope="module")
def run(with_extension):
    return (
        with_extension()
        .write("""
        import c_api, threading
        def test_allocates(): c_api.allocates_without_gil()
        def test_own_fault(): c_api.faults_without_gil()
        def test_null(): c_api.passes_null()
        def test_rival():
            inside = threading.Event()
            threading.Thread(target=c_api.rests, args=(inside,), daemon=True).start()
            inside.wait()
            c_api.passes_null()
        def test_bystander():
            threading.Thread(target=threading.Event().wait, daemon=True).start()
            c_api.passes_null()
        def work(): c_api.passes_null()
        def test_elsewhere():
            worker = threading.Thread(target=work)
            worker.start(); worker.join()
        """)
        .run(ISOLATE)
    )


@pytest.mark.parametrize(
    ("test", "named"),
    [
        ("test_allocates", {"gil-not-held"}),
        ("test_own_fault", set()),
        ("test_null", set()),
        ("test_rival", {"thread-safety"}),
        ("test_bystander", set()),
    ],
)
def test_advice(run, test, named):
    assert set(by_id(run.crash(test).advice)) == {"rerun", *named}


def test_the_other_thread_in_the_library_is_shown(run):
    assert "> rests" in run.failure("test_rival").text.partition("inside the same library")[2]


def test_a_crash_in_another_thread_says_so(run):
    assert "in a thread other than the test's" in run.failure("test_elsewhere").text


def test_a_crash_in_another_thread_shows_where_the_test_stood(run):
    assert f"the test stood at test_it.py:{run.line_of('worker.join()')}" in run.failure("test_elsewhere").text


def test_diagnosis_finds_the_decref_too_many(with_extension):
    need("valgrind")
    crash = with_extension().write(BORROWED).run("--native-crash-diagnose", timeout=500).crash()
    assert by_id(crash.experiments)["valgrind"].culprit.line == native_line("one too many", "c_api.c")


def test_a_crash_in_the_collector_suggests_a_reference_count(with_extension):
    crash = with_extension().write(BORROWED).run(GUARD, env={"PYTHONMALLOC": "debug"}).crash()
    assert "reference-count" in by_id(crash.advice)
