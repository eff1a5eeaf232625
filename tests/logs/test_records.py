"""Where one death ends and the next begins."""

import pytest

from pytest_nativecrash.logs import limits, read_traces

CHECK = "[10:00:00] a.cc:1: Check failed: x\n\nStack trace:\n  [bt] (0) /a/libgrid.so(first+0x1) [0x7f01]\n\n"
RETHROWN = "[10:00:00] logging.h:303: [10:00:00] engine.h:3: " + CHECK.replace("first", "engine")
TERMINATE = f"terminate called after throwing an instance of 'dmlc::Error'\n  what():  {CHECK}"
RAISED = f'Traceback (most recent call last):\n  File "a.py", line 3, in f\nmxnet.base.MXNetError: {CHECK}'
CHAINED = "During handling of the above exception, another exception occurred:\n\n"
BANNER = "Segmentation fault: 11\n"
FAULTHANDLER = "Fatal Python error: {}\n\nCurrent thread 0x01 (most recent call first):\n"
PANIC = "thread 'main' panicked at a.rs:1:1:\nno tile\n"

FATAL_CHECK = ("check-failed", None, True)
CAUGHT_CHECK = ("check-failed", None, False)
SEGFAULT = (None, "SIGSEGV", True)

CASES = {
    "thrown again": (CHECK + RETHROWN + TERMINATE + "Aborted", [("check-failed", "SIGABRT", True)]),
    "logged, then raised": (CHECK + RAISED, [CAUGHT_CHECK]),
    "raised twice": (RAISED + RAISED, [CAUGHT_CHECK] * 2),
    "logged and raised twice": ((CHECK + RAISED) * 2, [CAUGHT_CHECK] * 2),
    "raised again while handling it": (RAISED + CHAINED + RAISED, [CAUGHT_CHECK]),
    "raised, then fatal": (RAISED + TERMINATE, [FATAL_CHECK]),
    "two checks": (CHECK + CHECK.replace(": x", ": y"), [FATAL_CHECK] * 2),
    "two runs": ((TERMINATE + "Aborted\n") * 2, [("check-failed", "SIGABRT", True)] * 2),
    "each banner": (BANNER * 3, [SEGFAULT] * 3),
    "each shell line": ("Segmentation fault\n" * 2, [SEGFAULT] * 2),
    "handlers in a chain": (FAULTHANDLER.format("Segmentation fault") + BANNER, [SEGFAULT]),
    "shell and runner": (BANNER + "Segmentation fault\nProcess completed with exit code 139.", [SEGFAULT]),
    "a launcher's list": (BANNER * 2 + "Signal 11 (SIGSEGV) received by PID 81\n" * 2, [SEGFAULT] * 2),
    "a handler that aborts": (BANNER + "Aborted (core dumped)", [SEGFAULT]),
    "a message explains an abort": (
        CHECK + FAULTHANDLER.format("Aborted"),
        [("check-failed", "SIGABRT", True)],
    ),
    "but not a fault": (CHECK + BANNER, [FATAL_CHECK, SEGFAULT]),
    "nor an abort long after": (CHECK + "epoch\n" * 99 + "Aborted", [FATAL_CHECK, (None, "SIGABRT", True)]),
    "a caught error explains nothing": (RAISED + "Aborted", [CAUGHT_CHECK, (None, "SIGABRT", True)]),
    "panic caught by PyO3": (PANIC + "pyo3_runtime.PanicException: no tile", [("panic", None, False)]),
    "as pytest shows it": ("E   pyo3_runtime.PanicException: no tile\n" + PANIC, [("panic", None, False)]),
}


@pytest.mark.parametrize("case", CASES)
def test_records(case):
    text, expected = CASES[case]
    assert [(e.kind, e.signal, e.fatal) for e in read_traces(text.splitlines())] == expected


def test_first_throw_gives_the_stack():
    (evidence,) = read_traces([CHECK, RETHROWN, RAISED])
    assert [frame.function for frame in evidence.frames] == ["first", "f"]


def test_crash_is_given_before_the_log_ends():
    def endless():
        yield BANNER
        while True:
            yield "epoch\n" * 100 + BANNER

    assert next(read_traces(endless())).signal == "SIGSEGV"


def test_crash_at_the_end_of_a_very_long_line():
    (evidence,) = read_traces(["." * (5 * limits.LINE_LENGTH - 9) + "double free or corruption (out)"])
    assert evidence.kind == "heap-corruption"


def test_long_message_is_bounded():
    (evidence,) = read_traces(["LLVM ERROR: " + "x" * 9000])
    assert len(evidence.message) == limits.MESSAGE_LENGTH
    assert evidence.message.endswith("x…")


def test_endless_trace_is_cut_with_a_note(monkeypatch):
    monkeypatch.setattr(limits, "TRACE_LINES", 10)
    (evidence,) = read_traces([FAULTHANDLER.format("Aborted"), *['File "a.py", line 3 in f'] * 20])
    assert len(evidence.frames) == 8
    assert "too long" in evidence.notes[0]
