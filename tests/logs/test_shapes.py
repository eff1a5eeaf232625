"""Formats that have no row in the table, and text that only has their words. The text is model-written."""

import random
import textwrap
from pathlib import Path

import pytest

from pytest_nativecrash import logs
from pytest_nativecrash.logs import read_traces
from pytest_nativecrash.logs.formats import FORMATS
from pytest_nativecrash.logs.frames import frame_line
from pytest_nativecrash.model import Frame

from .support import crash, crashes, names

SAMPLES = Path(__file__).parents[1] / "samples"
LATER_OUTPUT = "\ncleaning up" * 30

# Each spelling is that of one frame, with the parts that it shows.
SPELLINGS = {
    "#{n} 0x7f00000{n}0000 in {name} at /src/a.c:3:1": {"file": "/src/a.c", "line": 3},
    " {n}# {name} at /src/a.c:3": {"file": "/src/a.c", "line": 3},
    " {n}# {name} in /lib/a.so": {"library": "/lib/a.so"},
    " {n}: 0xb87bc0 {name} [/lib/a.so]": {"library": "/lib/a.so"},
    "#0{n} pc 0000000000228ee8  /lib/a.so ({name}+12)": {"library": "/lib/a.so"},
    '#{n}  Object "/lib/a.so", at 0x7f0000001000, in {name}': {"library": "/lib/a.so"},
    '#{n}  Source "/src/a.c", line 3, in {name} [0x7f0000001000]': {"file": "/src/a.c", "line": 3},
    "{n}  a.dll!{name}+0x1c": {"library": "a.dll"},
    "{name} at /lib/a.so (unknown line)": {"library": "/lib/a.so"},
    "{name} at /src/a.c:3 [inlined]": {"file": "/src/a.c", "line": 3},
    "0x7f0000001000 - /lib/a.so : {name}": {"library": "/lib/a.so"},
    "/lib/a.so: {name}": {"library": "/lib/a.so"},
    "a.so   00002B36FF53295A  {name}   3  a.f90": {"library": "a.so", "file": "a.f90", "line": 3},
    "/lib/a.so(+0x10) [0x7f0000001000] {name}": {"library": "/lib/a.so"},
    "[0x7f0000001000] {name}": {},
    " --- /lib/a.so({name}+0x10) [0x7f0000001000]": {"library": "/lib/a.so"},
    "{n}. {name} @ 0x7f0000001000 in /lib/a.so": {"library": "/lib/a.so"},
    "{n}. /lib/a.so({name}+0x10) [0x7f0000001000]": {"library": "/lib/a.so"},
    "{n}. /src/a.c:3: {name} @ 0x7f0000001000": {"file": "/src/a.c", "line": 3},
    "/src/a.c:3:1: 0x7f0000001000 in {name} (a.c)": {"file": "/src/a.c", "line": 3},
    "???:?:?: 0x7f0000001000 in {name} (/lib/a.so)": {"library": "/lib/a.so"},
    "#{n}  0x7f0000001000 in {name} from /lib/a.so.5+0x50a": {"library": "/lib/a.so.5"},
    "00{n}: a.so!{name}+0x1c (??:?)": {"library": "a.so"},
    '  File "/src/a.c", line 3, in {name}': {"file": "/src/a.c", "line": 3},
    '  File "<unknown>", line 0, in {name}': {},
}


def stack(spelling="#{n} 0x7f00000{n}0000 in {name} at /src/a.c:3:1", functions=("grid_load", "grid_work")):
    return "".join(spelling.format(n=n, name=name) + "\n" for n, name in enumerate(functions))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_frames_below_an_unknown_banner(spelling):
    found = crash(f"gridlib: stopped by SIGSEGV\n{stack(spelling)}{LATER_OUTPUT}")
    assert found.kind == "segfault"
    assert found.frames == tuple(Frame(function=name, **SPELLINGS[spelling]) for name in ("grid_load", "grid_work"))


@pytest.mark.parametrize("spelling", [one for one in SPELLINGS if not one.startswith(("/lib/a.so: ", '  File "/src'))])
def test_frames_below_words_that_name_no_signal(spelling):
    """The two that are left out could as well be a linker's message and Python's own traceback."""
    found = crash(f"FATAL: no such tile\n{stack(spelling)}")
    assert [frame.function for frame in found.frames] == ["grid_load", "grid_work"]


def test_any_line_is_a_frame_or_none():
    pieces = [word for spelling in SPELLINGS for word in spelling.format(n=1, name="f").split()] + list("()[]+`!: ")
    draw = random.Random(1)
    lines = [frame_line(draw.choice(["", " "]).join(draw.choices(pieces, k=draw.randint(1, 6)))) for _ in range(3000)]
    frames = [line.frame for line in lines if line and line.frame]
    assert len(frames) > 100
    assert all(frame.function != "" and (frame.library or not frame.offset) for frame in frames)


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("[grid] src/a.c:3] invariant broken. Check failed: n > 0", "check-failed"),
        ("FATAL ERROR: the grid is out of memory", "out-of-memory"),
        ("gridlib PANIC: no such tile", "panic"),
        ("Uncaught exception in the grid's thread", "uncaught-exception"),
        ("FATAL: no such tile", "unknown"),
        ("GRID_FATAL @ src/a.c:3: n > 0", "unknown"),
        ("Assertion failed: n > 0 (src/a.c:3)", "check-failed"),
    ],
)
def test_words_above_a_stack_give_the_kind(words, kind):
    found = crash(f"{words}\n{stack()}")
    assert found.kind == kind
    assert words.endswith(found.message)


def test_frames_that_report_the_error_are_cut_off():
    functions = ("grid::PrintStackTrace()", "grid::Log::~Log()", "grid_abort", "grid_load", "grid_work")
    assert names(crash(f"GRID_ASSERT(n) failed\n{stack(functions=functions)}")) == ["grid_load", "grid_work"]


@pytest.mark.parametrize(
    "handlers",
    [
        ("grid::(anonymous namespace)::signalHandler(int)",),
        ("grid::throwRuntimeError(int)",),
        ("grid::printStack(Out&)", "grid::sigHandler(int)"),
        ("grid::Exception::ToJSON(int)", "grid::InternalException::InternalException(int)"),
    ],
    ids=lambda handlers: handlers[-1],
)
def test_handler_or_exception_is_not_the_culprit(handlers):
    frames = stack("    @ 0x7f00000{n}0000 {name}", (*handlers, "grid::load(int)", "main"))
    assert crash(f"Caught SIGSEGV\n{frames}").culprit.function == "grid::load(int)"


def test_stack_of_a_handler_belongs_to_the_check_that_aborted():
    frames = stack(functions=("PrintStackTrace", "SignalHandler", "__restore_rt", "raise", "abort", "grid_load"))
    found = crash(f"a.c:3: f: Assertion `n' failed.\nStack dump:\n{frames}Aborted (core dumped)")
    assert (found.kind, found.culprit.function) == ("check-failed", "grid_load")


def test_signal_that_is_named_below_its_stack():
    found = crash(f"Stack trace:\n{stack()}Segmentation fault (Address not mapped to object [0x10]){LATER_OUTPUT}")
    assert (found.kind, found.culprit.function) == ("segfault", "grid_load")


@pytest.mark.parametrize(("second_address", "count"), [("0x8", 1), ("0x10", 2)])
def test_second_speaker_adds_the_stack_of_the_same_fault(second_address, count):
    first = "libc: Fatal signal 11 (SIGSEGV), fault addr 0x8 in pid 81"
    second = textwrap.indent(f"signal 11 (SIGSEGV), fault addr {second_address}\n{stack()}", "F DEBUG : ")
    found = crashes(f"{first}\n{second}")
    assert (len(found), found[-1].culprit.function) == (count, "grid_load")


def test_margin_whose_number_gains_a_comma():
    frames = stack("[1,00{n}ms] 00{n}: a.so!{name}+0x1c")
    assert names(crash(f"[997ms] Thread 7 backtrace follows:\n{frames}")) == ["grid_load", "grid_work"]


def test_frames_that_count_down_end_at_the_fault():
    lines = stack().splitlines()[::-1]
    assert names(crash("\n".join(["Caught SIGBUS", *lines]))) == ["grid_load", "grid_work"]


def test_names_alone_below_a_heading():
    found = crash("a.cc:3: Check failed: n\n*** StackTrace ***\n    grid::load()\n    main\nAborted")
    assert names(found) == ["grid::load", "main"]
    assert found.signal == "SIGABRT"


@pytest.mark.parametrize(
    ("line", "signal"),
    [
        ("[0]GRID ERROR: Caught signal number 11 SEGV: Segmentation Violation", "SIGSEGV"),
        ("Got a SIGILL while executing native code.", "SIGILL"),
        ("server process (PID 81) was terminated by signal 7", "SIGBUS"),
        ("WorkerLostError: Worker exited prematurely: signal 6 (SIGABRT).", "SIGABRT"),
        ("Process 'Pool-3' pid:81 exited with exitcode -11", "SIGSEGV"),
        ("=   KILLED BY SIGNAL: 11 (Segmentation fault)", "SIGSEGV"),
        ("[core:notice] child pid 81 exit signal Bus error (7)", "SIGBUS"),
        ("[ 81 ] {} <Fatal> Daemon: (from thread 3) Received signal Segmentation fault (11)", "SIGSEGV"),
        ("Worker (pid:81) was sent code 134!", "SIGABRT"),
        ("grid   Exited (139) 3 seconds ago", "SIGSEGV"),
        ("Error   : EXCEPTION_INT_DIVIDE_BY_ZERO", "SIGFPE"),
    ],
)
def test_line_with_the_details_of_an_event_counts_alone(line, signal):
    assert crash(line + LATER_OUTPUT).signal == signal


@pytest.mark.parametrize("line", ["src/a.c:3] assertion failed: n > 0", "the helper died of signal 6"])
def test_vaguer_line_needs_a_witness_or_the_end_of_the_log(line):
    assert crashes(line + LATER_OUTPUT) == []
    assert len(crashes(line)) == 1
    assert len(crashes(f"{line}\nAborted (core dumped){LATER_OUTPUT}")) == 1


def test_signals_name_alone_counts_at_the_end_of_the_log():
    found = crash("grid::Abort: the rename failed\nSIGABRT")
    assert (found.kind, found.message) == ("abort", "grid::Abort: the rename failed")
    assert crashes(f"SIGABRT{LATER_OUTPUT}") == []


def test_check_that_is_printed_as_a_form():
    found = crash(f"ASSERTION VIOLATION\nFile: src/a.cpp\nLine: 3{LATER_OUTPUT}")
    assert found.message == "ASSERTION VIOLATION\nFile: src/a.cpp\nLine: 3"


def test_launcher_that_repeats_itself_adds_no_crash():
    assert len(crashes("Segmentation fault (core dumped)\n" + "worker 3 was killed by signal 11 (SIGSEGV)\n" * 2)) == 1


@pytest.mark.parametrize(
    "text",
    [
        "Installed handlers for SIGSEGV and SIGABRT",
        "If the child is killed by signal 11 (SIGSEGV), the status is 139.",
        "worker 3 (pid 81) received signal 15 (SIGTERM)",
        "worker 3 (pid 81) was killed by signal 9",
        '    fprintf(stderr, "Caught signal %d (SIGSEGV)\\n", sig);',
        " * STOP -> RUNNING\n * STOP -> RESUMING",
        "      STOP 1",
        "pub const TTIN = 21;\npub const STOP = 17;\npub const TSTP = 18;",
        "a.c:3:10: fatal error: Python.h: No such file or directory",
        "a.cpp:3:5: error: static assertion failed: too small",
        "fatal: not a git repository\n 1 file changed, 28 insertions(+)",
        "(a.py:81): Gtk-CRITICAL **: 15:11:28.275: gtk_show: assertion 'GTK_IS_WIDGET (w)' failed",
        "Sent status 134 bytes\nthe upload failed with exit code 139 retries left\nretrying on exit code 139",
        'Fatal: no such tile\n  File "<string>", line 1, in load\n  File "grid.py", line 3, in work',
        " - bug 782731 Segfault in the grid's loader",
        "Health Check failed, trying again",
        "test_signal (SIGSEGV caught) ... ok\n1 passed\n2 skipped",
        "mxnet.base.MXNetError: ... : not allowed",
        "            # #0 0x00003fffb7dd1798 in PyObject_Print ...",
        "*** SIGTERM received at time=1 ***\n    @     0x7f0001  grid::wait()\n    @     0x7f0002  main",
    ],
)
def test_words_of_a_death_without_one(text):
    assert crashes(f"step 1\n{text}\n") == []


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("glog", "glog_segv"),
        ("glog", "glog_check"),
        ("UCX", "ucx_segv"),
        ("Open MPI", "openmpi_segv"),
        ("gdb", "gdb_threads"),
        ("gfortran", "fortran_segv"),
        ("Rust", "rust_panic"),
        ("JVM", "jvm_console"),
    ],
)
def test_format_is_read_without_its_rows(name, sample, monkeypatch):
    text = (SAMPLES / f"{sample}.log").read_text(encoding="utf-8")
    known = crash(text)
    rows = [row.read for row in FORMATS if row.name == name]
    assert rows
    monkeypatch.setattr(logs, "OPENERS", tuple(opener for opener in logs.OPENERS if opener.read not in rows))
    assert (crash(text).kind, crash(text).culprit) == (known.kind, known.culprit)


@pytest.mark.parametrize("line", ["Assertion failed: rc == 0 (src/socket.cpp:81)", "a.c:3: GRID_CHECK(n > 0) failed"])
def test_failed_check_gives_its_kind_in_a_live_process(line):
    (evidence,) = read_traces([line, "Fatal Python error: Aborted"])
    assert (evidence.kind, evidence.message) == ("check-failed", line)


def test_vague_signal_is_not_taken_for_a_live_process():
    assert list(read_traces(["worker 3 was killed by signal 11 (SIGSEGV)"])) == []
