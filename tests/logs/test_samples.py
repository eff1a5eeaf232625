"""What the real tools printed, as it is and as people save it."""

from pathlib import Path

import pytest

from pytest_nativecrash.analysis import analyse
from pytest_nativecrash.logs import read_traces
from pytest_nativecrash.report.text import plain

SAMPLES = Path(__file__).parents[1] / "samples"

# sample: kind, signal, culprit, its line, text in the message
EXPECTED = {
    "abseil_segv": ("segfault", "SIGSEGV", "grid::load", None, None),
    "asan_segv": ("sanitizer", "SIGSEGV", "grid::load", 17, "SEGV on unknown address"),
    "asan_use_after_free": ("sanitizer", None, "grid::load", 17, "heap-use-after-free"),
    "dotnet_segv": ("segfault", "SIGSEGV", "Grid.Tiles.Load", None, "AccessViolationException"),
    "faulthandler": ("segfault", "SIGSEGV", None, None, None),
    "faulthandler_c_stack": ("segfault", "SIGSEGV", None, None, None),
    "fortran_bounds": ("exit", None, "fill_", 7, "above upper bound of 3"),
    "fortran_segv": ("segfault", "SIGSEGV", "fill_", 6, None),
    "fortran_stop": ("exit", None, "fill_", 5, "singular matrix"),
    "gdb_assert": ("check-failed", "SIGABRT", "grid::check", 19, "rank >= 0"),
    "gdb_paged": ("check-failed", "SIGABRT", "grid::check", 19, "rank >= 0"),
    "gdb_threads": ("segfault", "SIGSEGV", "grid::load", 17, None),
    "glibc_assert": ("check-failed", "SIGABRT", None, None, "rank >= 0"),
    "glibc_double_free": ("heap-corruption", "SIGABRT", None, None, "double free detected"),
    "glog_check": ("check-failed", "SIGABRT", "grid::resize", None, "n > 0 (0 vs. 0) empty grid"),
    "glog_no_heading": ("check-failed", None, "check", None, "empty grid"),
    "glog_stripped": ("segfault", "SIGSEGV", None, None, None),
    "glog_segv": ("segfault", "SIGSEGV", "grid::load", None, None),
    "jvm_console": ("segfault", "SIGSEGV", "grid::load", None, None),
    "jvm_file": ("segfault", "SIGSEGV", "grid::load", None, None),
    "libcxx_throw": ("uncaught-exception", "SIGABRT", None, None, "no such tile"),
    "libstdcxx_throw": ("uncaught-exception", "SIGABRT", None, None, "no such tile"),
    "lldb_segv": ("segfault", "SIGSEGV", "grid::load", 17, None),
    "lsan_leak": ("sanitizer", None, "open_cache", 2, "48 byte(s) leaked in 2 allocation(s)"),
    "mxnet_error": ("check-failed", None, "mxnet::op::BinaryBroadcastShape", None, "could not be broadcast"),
    "openmpi_segv": ("segfault", "SIGSEGV", "grid::load", None, None),
    "paddle_check": ("check-failed", None, "paddle::experimental::matmul", None, "K_lhs:3 != K_rhs:2"),
    "paddle_segv": ("segfault", "SIGSEGV", "grid::load", None, None),
    "rust_ffi": ("panic", "SIGABRT", "grid::pick", 1, "the len is 1 but the index is 7"),
    "rust_overflow": ("stack-overflow", "SIGABRT", None, None, "has overflowed its stack"),
    "rust_panic": ("panic", None, "grid::pick", 1, "index out of bounds"),
    "rust_plain": ("panic", None, None, None, "grid.rs:1:42: index out of bounds"),
    "torch_captured": ("check-failed", None, "at::meta::structured_mm::meta", None, "cannot be multiplied"),
    "tsan_race": ("sanitizer", None, "grid::count", 21, "data race"),
    "ubsan_overflow": ("sanitizer", None, "grid::add", 22, "signed integer overflow"),
    "ubsan_plain": ("sanitizer", None, None, None, "l.c:3:24: runtime error: signed integer overflow"),
    "ucx_segv": ("segfault", "SIGSEGV", "grid::load", None, None),
    "valgrind_segv": ("sanitizer", "SIGSEGV", "grid::load", 17, "Invalid read of size 4"),
    "valgrind_use_after_free": ("sanitizer", None, "grid::load", 17, "inside a block of size 16 free'd"),
    "zig_panic": ("panic", "SIGABRT", "cell", 2, "index out of bounds"),
    "zig_segv": ("segfault", "SIGSEGV", "cell", 2, None),
    "written/coredumpctl": ("abort", "SIGABRT", "grid::check", None, None),
    "written/go_panic": ("panic", "SIGABRT", "grid.Load", 17, "index out of range"),
    "written/journal": ("segfault", "SIGSEGV", "grid::load", None, None),
    "written/last_words": ("abort", "SIGABRT", None, None, "deleted by the wrong thread"),
    "written/macos_c_stack": ("segfault", "SIGSEGV", "grid::load", None, None),
    "written/macos_ips": ("check-failed", "SIGABRT", "grid::check", 19, "rank >= 0"),
    "written/macos_text": ("check-failed", "SIGABRT", "grid::check", 19, "rank >= 0"),
    "written/pytest_timeout": ("timeout", None, None, None, "Timeout"),
    "written/rust_macos": ("panic", None, "grid_pick", None, "no tile"),
    "written/torch_frames": ("check-failed", None, "grid::resize", None, None),
    "written/ucx_with_source": ("segfault", "SIGSEGV", "load", 17, None),
    "written/unlisted_handler": ("segfault", "SIGSEGV", "grid::load", 17, None),
    "written/windows_event": ("arithmetic-error", "SIGFPE", None, None, "STATUS_INTEGER_DIVIDE_BY_ZERO (0xC0000094)"),
    "written/windows_faulthandler": ("heap-corruption", None, None, None, "STATUS_HEAP_CORRUPTION (0xC0000374)"),
    "written/xdist_verbose": ("unknown", None, None, None, None),
}

# Each is given the line's number, since real timestamps change from line to line.
PREFIXES = {
    "GitHub": "2026-03-01T10:15:42.{n:07}Z ",
    "gh run view": "test (3.12)\tRun tests\t2026-03-01T10:15:42.{n:07}Z ",
    "Jenkins": "[2026-03-01T10:15:42.{n:03}Z] ",
    "Jenkins clock": "10:15:42  ",
    "GitLab": "2026-03-01T10:15:42.{n:06}Z 01E ",
    "journald": "Mar 01 10:15:42 node7 python[4121]: ",
    "container runtime": "2026-03-01T10:15:42.{n:09}+01:00 stderr F ",
    "kubectl": "[pod/trainer-5d9/main] ",
    "compose": "trainer-1  | ",
    "docker build": "#12 3.{n:03} ",
    "mpirun": "[1,0]<stderr>:",
    "torchrun": "[rank0]: ",
    "srun": "3: ",
    "Ray": "\x1b[36m(Worker pid=881)\x1b[0m ",
    "logging": "2026-03-01 10:15:42,{n:03} - job - INFO - ",
    "mail": "> > ",
    "pytest": "E       ",
    "indented": "    ",
    "colour": "\x1b[1;31m",
}


def lines_of(name):
    return (SAMPLES / f"{name}.log").read_text(encoding="utf-8").splitlines()


def read(lines):
    return list(read_traces(lines, saved=True))


def only(lines):
    (evidence,) = read(lines)
    return evidence


def test_every_sample_is_listed():
    assert {path.relative_to(SAMPLES).with_suffix("").as_posix() for path in SAMPLES.rglob("*.log")} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_sample(name):
    kind, signal, function, line, words = EXPECTED[name]
    crash = analyse(only(lines_of(name)))
    culprit = crash.culprit and crash.culprit.function and crash.culprit.function.partition("(")[0]
    assert crash.kind == kind
    assert crash.signal == signal
    assert culprit == function
    assert (crash.culprit and crash.culprit.line) == line
    assert words in crash.message if words else crash.message is None


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("name", EXPECTED)
def test_line_prefix_changes_nothing(name, prefix):
    lines = lines_of(name)
    saved = [(PREFIXES[prefix].format(n=n) + line).rstrip() + "\r\n" for n, line in enumerate(lines)]
    assert read(saved) == [only(lines)]


@pytest.mark.parametrize("name", EXPECTED)
def test_lost_indentation_changes_nothing(name):
    assert only(line.strip() for line in lines_of(name)) == only(lines_of(name))


PASTES = {
    "fence on the first and last line": lambda text: f"```{text}```",
    "fence with a language": lambda text: f"```console\n{text}\n```",
    "tildes": lambda text: f"~~~\n{text}\n~~~",
    "HTML": lambda text: f"<pre>{text}</pre>",
    "Jira": lambda text: "{noformat}" + text + "{noformat}",
    "double-spaced": lambda text: text.replace("\n", "\n\n"),
    "double-spaced in a quote": lambda text: "> " + text.replace("\n", "\n>\n> "),
    "double-spaced below prose": lambda text: "It ends\nlike\nthis.\n\n" + text.replace("\n", "\n\n"),
}


@pytest.mark.parametrize("paste", PASTES)
@pytest.mark.parametrize("name", EXPECTED)
def test_pasting_changes_nothing(name, paste):
    lines = lines_of(name)
    assert read([PASTES[paste]("\n".join(lines).strip())]) == [only(lines)]


def test_samples_in_one_log_stay_apart():
    def run(name):
        return [f"$ ./run {name}", *lines_of(name), *["building the next one"] * 500]

    together = read(line for name in EXPECTED for line in run(name))
    assert together == [only(lines_of(name)) for name in EXPECTED]


@pytest.mark.parametrize("tag", ["[rank{}]: ", "[1,{}]<stderr>:", "worker-{}  | "])
def test_tagged_processes_that_take_turns(tag):
    first, second = lines_of("glog_check"), lines_of("asan_use_after_free")
    mixed = []
    for n in range(len(second)):
        mixed += [tag.format(rank) + lines[n] for rank, lines in enumerate((first, second)) if n < len(lines)]
    assert read(mixed) == [only(first), only(second)]


def test_c_stack_starts_at_the_fault_and_comes_before_python():
    frames = only(lines_of("faulthandler_c_stack")).frames
    assert frames[0].library == "/lib/x86_64-linux-gnu/libc.so.6"
    assert frames[0].offset == "0x1671d8"
    assert [(f.language, f.function) for f in frames[-3:]] == [("python", n) for n in ("string_at", "read", "<module>")]


@pytest.mark.parametrize("name", ["gdb_threads", "lldb_segv"])
def test_debugger_threads(name):
    threads = only(lines_of(name)).threads
    assert [(thread.id, thread.name, thread.crashed) for thread in threads] == [
        (2, "grid", True),
        (1, "grid", False),
    ]
    assert len(threads[0].frames) == 10


def test_sanitizer_keeps_where_the_block_was_freed():
    freed = only(lines_of("asan_use_after_free")).threads[1]
    assert freed.name == "freed by thread T0 here"
    assert freed.frames[1].function == "grid::stale()"


def test_report_names_neither_rust_nor_pytest_where_the_log_shows_none():
    text = plain(analyse(only(lines_of("zig_panic"))))
    assert "The code panicked." in text
    assert "… 17 interpreter frames" in text
