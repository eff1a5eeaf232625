"""The kernel, systemd and macOS, in spellings beyond the samples. The text is model-written."""

import json
from pathlib import Path

import pytest

from pytest_nativecrash.model import Frame

from .support import crash, crashes, names

WRITTEN = Path(__file__).parents[1] / "samples" / "written"
IPS = (WRITTEN / "macos_ips.log").read_text(encoding="utf-8")
KERNEL = "[ 81.123] python3[{}]: segfault at 8 ip 00007f01 sp 00007ffc00000000 error 4 in libgrid.so[7f00+9000]\n"
DUMPED = "Process {0} (python3) of user 0 dumped core.\n\nStack trace of thread {0}:\n#0  0x{1:016x} load (a.so)\n"


@pytest.mark.parametrize(
    ("line", "signal"),
    [
        (KERNEL.format(81), "SIGSEGV"),
        ("traps: python3[81] general protection fault ip:7f01 sp:7ffc error:0 in libgrid.so[7f00+9000]", "SIGSEGV"),
        ("traps: python3[81] trap invalid opcode ip:7f01 sp:7ffc error:0 in libgrid.so[7f00+9000]", "SIGILL"),
        ("python3[81] trap divide error ip:7f01 sp:7ffc error:0 in libgrid.so[7f00+9000]", "SIGFPE"),
        ("a[81]: unhandled exception: DABT, ESR 0x92, level 1 translation fault in libgrid.so[7f00+9000]", "SIGSEGV"),
    ],
)
def test_kernel_line(line, signal):
    assert [(found.signal, found.culprit) for found in crashes(line)] == [(signal, Frame(library="libgrid.so"))]


def test_kernel_line_shows_a_stack_overflow():
    assert crash(KERNEL.format(81).replace("at 8 ", "at 7ffbfffffff8 ")).kind == "stack-overflow"


def test_kernel_line_gives_a_shells_crash_its_library():
    assert crash("Segmentation fault (core dumped)\n$ dmesg\n" + KERNEL.format(81)).culprit.library == "libgrid.so"


def test_core_of_another_process_is_another_crash():
    assert len(crashes(KERNEL.format(81) + DUMPED.format(82, 1))) == 2


def test_processes_that_die_together_are_matched_by_pid():
    found = crashes(KERNEL.format(81) + KERNEL.format(82) + DUMPED.format(81, 1) + DUMPED.format(82, 1))
    assert [record.signal for record in found] == ["SIGSEGV", "SIGSEGV"]


def test_core_in_one_line_of_syslog():
    assert names(crash(DUMPED.format(81, 1).strip().replace("\n", "#012"))) == ["load"]


def test_core_without_a_stack():
    assert crash("Process 81 (python3) of user 0 dumped core.").kind == "unknown"


@pytest.mark.parametrize("indent", [None, 2])
def test_ips_written_again_by_another_tool(indent):
    assert crash(json.dumps(json.loads(IPS.partition("\n")[2]), indent=indent)) == crash(IPS)


def test_ips_with_a_line_longer_than_the_limit():
    assert crash(IPS.replace('{"value":0}', ",".join(['{"value":0}'] * 20_000))) == crash(IPS)


def test_ips_cut_before_its_libraries():
    assert crash(IPS.partition('"usedImages"')[0]).culprit == Frame("native", "grid::check(int)", "grid.cpp", 19)


def test_ips_cut_inside_the_crashed_thread_blames_no_other():
    assert crash(IPS.partition('"threadState"')[0]).frames == ()


def test_ips_with_wrong_types_keeps_its_signal():
    assert crash(IPS.replace('"imageIndex":2', '"imageIndex":[]')).signal == "SIGABRT"


def test_text_and_json_of_one_report_are_one_crash():
    images = "0x104000000 - 0x104003fff a.dylib (*) <0a1b> /a.dylib\n" * 500
    assert len(crashes(f"{(WRITTEN / 'macos_text.log').read_text()}{images}\nFull Report\n\n{IPS}")) == 1


def test_missing_library_in_a_report():
    found = crash("""
        Exception Type:        EXC_CRASH (SIGABRT)
        Termination Reason:    Namespace DYLD, Code 1 Library missing
        Library not loaded: @rpath/libomp.dylib
    """)
    assert found.kind == "load-error"


def test_macos_does_not_name_a_frame_after_the_next_function():
    assert names(crash((WRITTEN / "macos_c_stack.log").read_text().replace("Pii+0x18", "Pii+0x0")))[0] is None
