"""Backtraces that were pasted without the line that says how the process died. The text is model-written."""

import pytest

from pytest_nativecrash.logs import read_traces

from .support import crash, crashes, names

GDB = "#0  0x00007ffff7aa0001 in load (row=0x0) at a.c:3\n#1  0x00007ffff7aa0002 in work () at a.c:9\n"
STACKS = {
    "gdb": GDB,
    "lldb": "  * frame #0: 0x0000000100003f10 a.so`load + 4\n    frame #1: 0x0000000100003f40 a.so`work + 8",
    "sanitizer": "    #0 0x7f0001 in load a.c:3\n    #1 0x7f0002 in work a.c:9",
    "macOS": "0   a.so \t0x0000000100003f10 load + 4\n1   a.so \t0x0000000100003f40 work + 8",
    "macOS thread": "Thread 2 Crashed:\n0   a.so \t0x100003f10 load + 4\n1   a.so \t0x100003f40 work + 8",
    "systemd": "#0  0x00007ffff7aa0001 load (a.so + 0x1)\n#1  0x00007ffff7aa0002 work (a.so + 0x2)",
    "glog": "    @     0x7f0001  load\n    @     0x7f0002  work",
    "dmlc": "[bt] (0) /a.so(load+0x1) [0x7f01]\n[bt] (1) /a.so(work+0x1) [0x7f02]",
    "glibc": "/a.so(load+0x1)[0x7f01]\n/a.so(work+0x1)[0x7f02]",
    "in a handler": "/h.so(+0x9)[0x7f09]\n/libc.so.6(+0x3)[0x7f03]\n/a.so(load+0)[0x7f01]\n/a.so(work+0x1)[0x7f02]",
    "faulthandler": 'Current thread 0x01 (most recent call first):\nFile "a", line 3 in load\nFile "a", line 9 in work',
}  # fmt: skip
every_stack = pytest.mark.parametrize("text", STACKS.values(), ids=STACKS)


@every_stack
def test_kind_is_unknown(text):
    assert crash(text).kind == "unknown"


@every_stack
def test_frames_are_read(text):
    assert names(crash(text)) == ["load", "work"]


@every_stack
def test_shell_says_how_it_died(text):
    assert crash(f"{text}\nSegmentation fault (core dumped)").kind == "segfault"


@every_stack
def test_live_process_may_print_one_and_go_on(text):
    assert list(read_traces([text])) == []


@pytest.mark.parametrize(("number", "signal"), [(8, "SIGFPE"), (7, "SIGBUS")])
def test_frames_tell_the_signal(number, signal):
    found = crash(f"""
        #0  0x00007ffff7aa0001 in __GI_raise (sig=sig@entry={number}) at raise.c:26
        #1  <signal handler called>
        #2  0x00007ffff7aa0002 in divide (n=0) at a.c:9
    """)
    assert found.signal == signal


def test_the_one_thread_that_does_not_wait_is_taken():
    waiting = "Thread 2 (LWP 82):\n#0  0x00007ffff7aa0009 in poll () from /lib/libc.so.6\n\n"
    assert names(crash(f"{waiting}Thread 1 (LWP 81):\n{GDB}")) == ["load", "work"]


def test_of_two_busy_threads_none_is_blamed():
    assert crash(f"Thread 2 (LWP 82):\n{GDB}\nThread 1 (LWP 81):\n{GDB}").culprit is None


def test_frames_torn_off_another_trace_are_no_second_crash():
    assert len(crashes("LLVM ERROR: no target\nAborted\n" + STACKS["dmlc"])) == 1


def test_outer_end_of_a_trace_blames_nobody():
    assert crashes("[ 7] /a.so(load+0x1)[0x7f01]\n[ 8] /a.so(work+0x1)[0x7f02]") == []


def test_stack_at_a_breakpoint_is_no_crash():
    assert crashes("* thread #1, stop reason = breakpoint 1.1\n" + STACKS["lldb"]) == []
