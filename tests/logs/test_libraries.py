"""The formats of libraries, runtimes and launchers, in spellings beyond the samples."""

from pathlib import Path

import pytest

from pytest_nativecrash.model import Frame

from .support import crash, crashes, names


def sample(name):
    return (Path(__file__).parents[1] / "samples" / f"{name}.log").read_text(encoding="utf-8")


def test_jvm_file_below_its_summary_gives_the_whole_stack():
    text = f"{sample('jvm_console')}Fatal Python error: Aborted\nAborted (core dumped)\n$ cat\n{sample('jvm_file')}"
    assert names(crash(text))[:4] == ["grid::load(int*, int)", "grid_read", "Java_Grid_read", "Grid.read"]


def test_jvm_on_windows():
    found = crash("""
        #  EXCEPTION_ACCESS_VIOLATION (0xc0000005) at pc=0x00007ffa00001148, pid=900, tid=903
        # Problematic frame:
        # C  [grid.dll+0x1148]
    """)
    assert found.frames == (Frame(library="grid.dll", offset="0x1148"),)


def test_jvm_internal_error():
    found = crash("#  Internal Error (heap.cpp:7), pid=900, tid=903\n#  guarantee(ok) failed: bad oop\n#\nAborted")
    assert found.message == "Java VM, heap.cpp:7: guarantee(ok) failed: bad oop"


def test_jvm_out_of_memory_blames_the_caller_of_its_reporter():
    found = crash("""
        # There is insufficient memory for the Java Runtime Environment to continue.
        # Native memory allocation (mmap) failed to map 4096 bytes.
        #  Out of Memory Error (os.cpp:7), pid=900, tid=903
        Native frames: (J=compiled Java code, j=interpreted, Vv=VM code, C=native code)
        V  [libjvm.so+0x10]  VMError::report_and_die()+0x1
        V  [libjvm.so+0x20]  os::commit()+0x1
    """)
    assert names(found) == ["os::commit()"]


UCX = "[node7:{0} :0:{0}] Caught signal 11 (Segmentation fault: Sent by the kernel at address (nil))\n"
UCX_STACK = "==== backtrace (tid: {}) ====\n 0 0x0000000000001148 {}()  /src/a.c:3\n==========\n"


def test_ucx_ranks_get_their_own_stacks():
    text = UCX.format(81) + UCX.format(82) + UCX_STACK.format(81, "load") + UCX_STACK.format(82, "store")
    assert [names(found) for found in crashes(text)] == [["load"], ["store"]]


def test_ucx_passes_the_signal_on_to_open_mpi():
    mpi = "[node7:000{0}] *** Process received signal ***\n[node7:000{0}] Signal: Segmentation fault (11)\n"
    assert len(crashes(UCX.format(81) + UCX.format(82) + mpi.format(81) + mpi.format(82))) == 2


def test_ucx_prints_no_real_address_for_a_wild_pointer():
    assert crash(UCX.format(81)).fault_address is None


def test_ucx_assertion():
    found = crash("""
        [node7:81   :0:81]     ep.c:231  Assertion `ep->open' failed
        ==== backtrace (tid:     81) ====
         0  /lib/libucs.so.0(ucs_fatal_error_message+0x99) [0x7f0001]
         1  /lib/libucs.so.0(+0x2b0f9) [0x7f0002]
         2  /lib/libucp.so.0(ucp_ep_close+0x4) [0x7f0003]
    """)
    assert names(found) == ["ucp_ep_close"]


def test_paddle_error_in_python_is_not_fatal():
    assert crash(sample("paddle_check")).fatal is False


def test_paddle_1_lists_the_innermost_frame_first():
    found = crash("""
        terminate called after throwing an instance of 'paddle::platform::EnforceNotMet'
          what():

        --------------------------------------------
        C++ Call Stacks (More useful to developers):
        --------------------------------------------
        0   std::string paddle::platform::GetTraceBackString<char const*>(char const*&&, char const*, int)
        1   grid::load()
        2   grid::work()

        ----------------------
        Error Message Summary:
        ----------------------
        Error: the grid is empty
    """)
    assert names(found) == ["grid::load()", "grid::work()"]


def test_paddle_that_is_told_to_stop_has_not_crashed():
    assert crashes(sample("paddle_segv").replace("Segmentation fault", "Termination signal")) == []


def test_glog_names_the_library_of_an_unnamed_frame():
    assert crash(sample("glog_stripped")).culprit == Frame(library="/home/user/grid/libbare.so", offset="0x115b")


@pytest.mark.parametrize(
    ("name", "fatal"),
    [("ubsan_plain", False), ("ubsan_overflow", False), ("tsan_race", False), ("lsan_leak", True), ("asan_segv", True)],
)
def test_whether_a_sanitizer_ends_the_process(name, fatal):
    assert crash(sample(name)).fatal is fatal


def test_ubsan_that_was_told_to_abort():
    assert crash(sample("ubsan_plain") + "Aborted").fatal is True


def test_extensions_leak_comes_before_the_interpreters():
    pythons = "Direct leak of 99 byte(s) in 1 object(s) allocated from:\n"
    pythons += "#0 0x7f01 in malloc\n#1 0x7f02 in PyMem_Malloc\n\n"
    text = sample("lsan_leak").replace("Direct leak", pythons * 20 + "Direct leak", 1)
    assert crash(text).culprit.function == "open_cache"


def test_java_8_prints_its_registers_before_its_frames():
    found = crash(
        "#  SIGSEGV (0xb) at pc=0x00007f0000001148, pid=900, tid=0x00007f0000002700\n"
        "# Problematic frame:\n# C  [libgrid.so+0x1148]  load+0x1f\n#\n"
        "siginfo: si_signo: 11 (SIGSEGV), si_code: 1 (SEGV_MAPERR), si_addr: 0x0000000000000010\n\nRegisters:\n"
        + "0x00007f0000003000:   0000000000000010 00007f0000001176\n"
        * 100
        + "Native frames: (J=compiled Java code, j=interpreted, Vv=VM code, C=native code)\n"
        "C  [libgrid.so+0x1148]  load+0x1f\nC  [libgrid.so+0x1176]  Java_Grid_read+0x13\n\n"
        "Java frames: (J=compiled Java code, j=interpreted, Vv=VM code)\n" + "j  Grid.read()I+0\n" * 5
    )
    assert (names(found), found.fault_address) == (["load", "Java_Grid_read"], "0x10")


@pytest.mark.parametrize(
    ("start", "kind"),
    [
        ("panic: runtime error: bad pointer", "panic"),
        ("fatal error: unexpected signal during runtime execution", "segfault"),
    ],
)
def test_go_blames_the_first_frame_outside_its_runtime(start, kind):
    found = crash(
        f"{start}\n[signal SIGSEGV: segmentation violation code=0x1 addr=0x18 pc=0x7f01]\n\n"
        "runtime stack:\nruntime.throw(0x1)\n\t/go/src/runtime/panic.go:616 +0x81\n\n"
        "goroutine 1 [running]:\npanic({0x1, 0x2})\n\t/go/src/runtime/panic.go:884 +0x1\n"
        "grid.(*Table).Load(0x0)\n\t/src/grid.go:41 +0x31\n\n"
        "goroutine 2 [select]:\ngrid.Poll()\n\t/src/poll.go:9 +0x1\n"
    )
    assert (found.kind, found.frames) == (kind, (Frame("native", "grid.(*Table).Load", "/src/grid.go", 41),))


def test_objective_c_exception_is_one_crash_outside_apples_frameworks():
    found = crash("""
        *** Terminating app due to uncaught exception 'NSRangeException', reason: 'index 7 beyond bounds'
        *** First throw call stack:
        (
        0   CoreFoundation   0x0000000181000010 __exceptionPreprocess + 176
        1   _grid.so         0x0000000107000010 grid_open + 52
        )
        libc++abi: terminating due to uncaught exception of type NSException
    """)
    assert (found.message, found.culprit.function) == ("index 7 beyond bounds", "grid_open")


def test_v8_check():
    found = crash("#\n# Fatal error in a.cc, line 3\n# Check failed: n.\n#\n==== C stack trace ====\n 1: v8::Load()\n")
    assert (found.message, names(found)) == ("a.cc, line 3: Check failed: n.", ["v8::Load()"])


def test_exception_that_is_logged_before_it_is_thrown_is_one_crash():
    frames = sample("written/torch_frames")
    found = crash(f"watchdog: no reply\n{frames}\nterminate called after throwing an instance of 'c10::DistError'\n"
                  f"  what():  no reply\n{frames}")  # fmt: skip
    assert (found.kind, found.message) == ("uncaught-exception", "no reply")


def test_inline_function_of_pythons_headers_is_no_culprit():
    report = "==81==ERROR: AddressSanitizer: heap-use-after-free on address 0x6020\n"
    found = crash(f"{report}#0 0x10b001 in Py_DECREF(_object*) object.h:537\n#1 0x10b002 in close() grid.cpp:31")
    assert found.culprit.file == "grid.cpp"


def test_c_stack_without_its_banner():
    text = sample("written/macos_c_stack")
    assert names(crash(text[text.index("Current thread's") :]))[0] == "grid::load(int*, int)"


@pytest.mark.parametrize("banner", ["signal (11): Segmentation fault", "[81] signal 11 (2): Segmentation fault: 11"])
def test_julia_starts_its_stack_at_the_fault(banner):
    frames = "grid_load at /src/a.c:3 [inlined]\ngrid_work at /lib/a.so (unknown line)"
    found = crash(f"{banner}\nin expression starting at none:0\n{frames}\nAllocations: 3\nSegmentation fault")
    assert (found.kind, names(found)) == ("segfault", ["grid_load", "grid_work"])


def test_intel_fortrans_runtime_is_not_the_culprit():
    found = crash("""
        forrtl: severe (408): fort: (2): Subscript #1 of the array A has value 11
        Image              PC                Routine            Line        Source
        libifcoremt.so.5   00002B36FFF844A9  for_emit_diagnost     Unknown  Unknown
        _grid.cpython-311  00002B36FF53295A  load_                      41  grid.f90
    """)
    assert (found.culprit.function, found.culprit.line) == ("load_", 41)
    assert "Subscript #1" in found.message


@pytest.mark.parametrize(
    ("words", "ending", "kind"),
    [
        ("Scudo ERROR: corrupted chunk header at address 0x7f0010", "Aborted", "heap-corruption"),
        ("mimalloc: error: double free detected of block 0x2001a0 with size 32", "Aborted", "heap-corruption"),
        ("Numba workqueue threading layer is terminating: Concurrent access.", "\n - Try TBB.\nAborted", "abort"),
        ("OpenBLAS : Program is Terminated. Because of too many memory regions.", "Segmentation fault", "segfault"),
        ("Fatal error. System.AccessViolationException: Attempted to read memory.", "Aborted", "segfault"),
        ("Detected 1 oom_kill event in StepId=81.batch", "", "out-of-memory"),
    ],
)
def test_one_line_that_tells_the_cause(words, ending, kind):
    found = crash(f"{words}\n{ending}")
    assert (found.kind, found.message) == (kind, words.removeprefix("Fatal error. "))


def test_tox_gives_the_signal_as_a_negative_status():
    lines = (
        "py311: exit {} (3.21 seconds) /src> pytest pid=81\n  py311: FAIL code {} (5.00=setup[1.79]+cmd[3.21] seconds)"
    )
    assert crash(lines.format(-11, -11)).signal == "SIGSEGV"
    assert crashes(lines.format(1, 1)) == crashes(lines.format(-15, -15)) == []
