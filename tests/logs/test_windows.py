"""Status codes, wherever Windows and its tools show them. The text is model-written."""

import pytest

from pytest_nativecrash.logs import windows_death
from pytest_nativecrash.model import Frame

from .support import crash, crashes

DUMP = 'Windows fatal exception: {}\n\nCurrent thread 0x00000384 (most recent call first):\n  File "{}", line 3 in {}\n'


@pytest.mark.parametrize("code", [0xC0000409, 0xC0000409 - 2**32])
def test_status_is_named_signed_or_not(code):
    assert windows_death(code).message == "STATUS_STACK_BUFFER_OVERRUN (0xC0000409)"


@pytest.mark.parametrize("code", [0, 1, 3, -1, -11, 0xC000013A, 0x80070005, 2**40])
def test_ordinary_exit_is_no_death(code):
    assert windows_death(code) is None


def test_unlisted_system_error_is_a_death_of_unknown_kind():
    assert windows_death(0xC0000022).kind == "unknown"


@pytest.mark.parametrize(
    "line",
    [
        "Process finished with exit code -1073741819 (0xC0000005)",
        "##[error]Process completed with exit code -1073741819.",
        "CalledProcessError: Command '['a']' returned non-zero exit status 3221225477.",
        "process didn't exit successfully: `a.exe` (exit code: 0xc0000005, STATUS_ACCESS_VIOLATION)",
        "The program '[81] python.exe' has exited with code -1073741819 (0xc0000005).",
        "Disposing session as kernel process died ExitCode: 3221225477, Reason:",
        "  py312: FAIL code 3221225477 (1.20 seconds)",
        "    exitcode  : 3221225477 (pid: 81)",
        "Process returned -1073741819 (0xC0000005)   execution time : 0.5 s",
    ],
)
def test_exit_code(line):
    assert crash(line).signal == "SIGSEGV"


@pytest.mark.parametrize("line", ["exit code 1700000000", "exit code -1073741510 (0xC000013A)", "size 3221225477"])
def test_other_numbers(line):
    assert crashes(line) == []


@pytest.mark.parametrize(
    ("banner", "kind"),
    [("access violation", "segfault"), ("page error", "bus-error"), ("code 0xe06d7363", "uncaught-exception")],
)
def test_faulthandler(banner, kind):
    assert crash(DUMP.format(banner, "a.py", "f")).kind == kind


def test_exception_that_com_handles_is_no_crash():
    assert crashes(DUMP.format("code 0x8001010d", "a.py", "f")) == []


def test_faults_in_different_functions_stay_apart():
    first, second = crashes(DUMP.format("access violation", "a.py", "f") + DUMP.format("access violation", "a.py", "g"))
    assert first.signature != second.signature


def test_abort_and_its_exit_code_are_one_crash():
    assert crash("Fatal Python error: Aborted\n\nProcess finished with exit code -1073740791").kind == "abort"


def test_another_status_is_another_crash():
    found = crashes(DUMP.format("access violation", "a.py", "f") + "exit code 3221225725")
    assert [record.kind for record in found] == ["segfault", "stack-overflow"]


ENTRIES = {
    "German": "Name der fehlerhaften Anwendung: python.exe, Version: 3.1\n"
    "Name des fehlerhaften Moduls: g.pyd, Version: 0\nAusnahmecode: 0xc0000005\nFehleroffset: 0x00001148",
    "Chinese": "错误应用程序名称: python.exe，版本: 3.1\n错误模块名称: g.pyd，版本: 0\n"
    "异常代码: 0xc0000005\n错误偏移量: 0x00001148",
    "on one line": "Faulting application name: python.exe, version: 3.1 Faulting module name: g.pyd, version: 0 "
    "Exception code: 0xc0000005 Fault offset: 0x00001148 Faulting process id: 0x384",
    "dialog": "Problem Event Name:\tAPPCRASH\nApplication Name:\tpython.exe\nFault Module Name:\tg.pyd\n"
    "Fault Module Version:\t0\nFault Module Timestamp:\t65000002\nException Code:\tc0000005\n"
    "Exception Offset:\t00001148",
    "BEX64": "Event Name: BEX64\nP1: python.exe\nP4: g.pyd\nP7: 0000000000001148\nP8: c0000409",
    "Report.wer": "EventType=APPCRASH\nSig[3].Value=g.pyd\nSig[6].Value=c0000005\nSig[7].Value=00001148",
}  # fmt: skip


@pytest.mark.parametrize("form", ENTRIES)
def test_event_names_the_module(form):
    assert crash(ENTRIES[form]).culprit == Frame(library="g.pyd", offset="0x1148")


def test_unknown_module_does_not_blame_the_program():
    assert crash(ENTRIES["German"].replace("g.pyd", "unknown")).frames == ()


def test_visual_studio():
    line = "Unhandled exception at 0x00007FFA (g.pyd) in python.exe: 0xC0000005: Access violation reading location {}."
    assert crash(line.format("0x0000000000000010")).fault_address == "0x10"


@pytest.mark.parametrize(
    ("printed", "path"),
    [
        (r"/home/jos\xe9/\u6d4b\U0001f600.py", "/home/josé/测😀.py"),
        (r"C:\Users\M\xfcller\\xe9t\xe9.py", r"C:\Users\Müller\été.py"),
        (r"C:\xfer\x64\x86\utils\Users\a.py", r"C:\xfer\x64\x86\utils\Users\a.py"),
        (r"C:\src\xfer\xcb\Jos\xe9\a.py", r"C:\src\xfer\xcb\José\a.py"),
        (r"/no/utf8/\udcff.py", r"/no/utf8/\udcff.py"),
    ],
)
def test_escapes_in_a_path(printed, path):
    assert crash(DUMP.format("access violation", printed, "f")).frames[0].file == path


def test_escapes_in_a_name():
    assert crash(DUMP.format("access violation", "a.py", r"gr\xf6\xdfe")).frames[0].function == "größe"
