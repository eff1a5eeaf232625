"""The memory limit, and the last stack near a control group's limit. Files of our own stand in for the group's."""

import sys

import pytest

from pytest_nativecrash.backends.linux import memory, procfs

from ...support import GUARD, ISOLATE, blamed

MIB = 1 << 20
IN_FULL_GROUP = """
    import sys, pytest
    from pytest_nativecrash.backends.linux import memory
    memory.CGROUP_ROOT = "cgroup"
    sys.exit(pytest.console_main())
"""


@pytest.fixture(scope="module")
def handlers(build):
    return build("-g", "-O1", compiler="gcc", source="handlers.c", name="libhandlers.so")


@pytest.mark.parametrize("mode", [GUARD, ISOLATE])
def test_limit_blames_the_thread_that_grows_and_the_run_goes_on(new_project, handlers, mode):
    project = new_project(handlers).write("""
        import os
        from faults import lib
        def test_grows(): lib.hoard_in_thread()
        def test_faults(): lib.fault()
        def test_killed(): os.kill(os.getpid(), 9)
        def test_last(): assert len(bytes(10)) == 10
    """)
    run = project.run(mode, "--native-crash-memory=150M")
    crash = run.crash("test_grows")
    assert (run.totals, crash.kind, blamed(crash)) == ({"failed": 3, "passed": 1}, "out-of-memory", "hoard")
    assert "past the limit of 150 MiB" in crash.message
    assert crash.resident_bytes > 150 * MIB > run.crash("test_faults").resident_bytes
    # A new child may be killed before it has been measured at all.
    assert (run.crash("test_killed").resident_bytes or 0) < 150 * MIB


def test_kill_in_a_full_group_has_the_last_stack_of_that_test_alone(new_project, handlers):
    project = new_project(handlers).write(IN_FULL_GROUP, "confined.py")
    for folder in ("cgroup", "cgroup/memory"):  # This machine may have either version of control groups.
        project.write(str(1000 * MIB), f"{folder}/memory.max").write(f"anon {900 * MIB}", f"{folder}/memory.stat")
        project.write("oom_kill 0", f"{folder}/memory.events")
    run = project.write("""
        import os, pathlib
        from faults import lib
        def test_grows():
            lib.hoard()
            for events in pathlib.Path("cgroup").rglob("memory.events"): events.write_text("oom_kill 1")
            os.kill(os.getpid(), 9)
        def test_killed(): os.kill(os.getpid(), 9)
    """).run(GUARD, python=(sys.executable, "confined.py"))
    crash = run.crash("test_grows")
    assert (crash.kind, crash.signal, blamed(crash)) == ("out-of-memory", "SIGKILL", "hoard")
    assert crash.python_location.line == 4
    assert "this stack is from about" in run.failure("test_grows").text
    assert (run.crash("test_killed").kind, run.crash("test_killed").threads) == ("killed", ())


@pytest.mark.parametrize(
    ("own", "files", "free"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "900", "a/memory.stat": "anon 500\nfile 300"}, [400]),
        ("0::/of/the/host", {"memory.max": "900", "memory.stat": "anon 500\nshmem 100"}, [300]),
        (
            "4:memory:/a\n0::/",
            {
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "memory/a/memory.limit_in_bytes": "900",
                "memory/a/memory.stat": "shmem 100\ntotal_rss 500\ntotal_shmem 100\ntotal_cache 300",
            },
            [300],
        ),
        ("", {}, []),
    ],
    ids=["parent", "container", "version 1", "none"],
)
def test_limits_are_found_and_cached_files_count_as_free(monkeypatch, own, files, free):
    texts = {"/proc/self/cgroup": own, **{f"{memory.CGROUP_ROOT}/{name}": text for name, text in files.items()}}
    monkeypatch.setattr(procfs, "read", lambda path: texts.get(path, ""))
    assert [limit.free() for limit in memory.limits()] == free
