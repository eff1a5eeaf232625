"""What people and CI systems read."""

import re
import xml.etree.ElementTree as ET

import pytest

from pytest_nativecrash import Advice, Crash, Frame, Thread
from pytest_nativecrash.report import github, text

from ..support import GUARD

TWO_CAUSES = """
    import pytest
    from faults import lib
    @pytest.mark.parametrize("n", range(3))
    def test_read(n): print("::set-output name=x::<b>1</b>", flush=True); lib.null_pointer()
    def test_abort(): lib.aborts()
"""


def test_layout():
    fill = Frame(
        "native", "void grid::fill<grid::Cell, 3>(grid::Cell*)", "/w/grid.h", 7, "/w/libgrid.so", "0x40", "*c = 0;"
    )
    line = Frame("python", "test_fill", "/w/test_grid.py", 12, source="grid.fill()")
    frames = (
        fill,
        Frame(library="/w/libgrid.so", offset="0x99"),
        line,
        Frame("python", "main", "/v/_pytest/main.py", 1),
    )
    crash = Crash(
        "segfault",
        "test_grid.py::test_fill",
        "call",
        "test",
        signal="SIGSEGV",
        fault_address="0x8",
        culprit=fill,
        python_location=line,
        threads=(Thread(crashed=True, frames=frames), Thread(frames=(fill,))),
        signature="segfault | grid::fill",
        advice=(Advice("rerun", "To run it again:", "pytest"),),
        output="filling",
    )
    assert text.plain(crash, root="/w").splitlines() == [
        "SIGSEGV in grid::fill<Cell, …> (libgrid.so)",
        "Invalid memory access at 0x8 (close to null).",
        "",
        "The test was at",
        "  test_grid.py:12   grid.fill()",
        "",
        "Crashed thread, innermost first",
        "> grid::fill<Cell, …>   grid.h:7   libgrid.so+0x40",
        "      *c = 0;",
        "  ??                    libgrid.so+0x99",
        "  test_fill             test_grid.py:12",
        "  … 1 frame of pytest",
        "  … 1 other thread (-vv shows all)",
        "",
        "To run it again:",
        "  pytest",
        "",
        "Signature: segfault | grid::fill",
        "",
        "Last output",
        "| filling",
    ]


def test_body_fits_any_ci_system():
    threads = tuple(
        Thread(n, None, not n, tuple(Frame(function=f"f{n}_{k}" * 9) for k in range(200))) for n in range(40)
    )
    body = text.plain(Crash("timeout", threads=threads, output="the end"), verbose=True)
    assert len(body) < 64_000
    assert body.startswith("Timeout")
    assert body.endswith("| the end")


def test_each_stack_is_printed_once_and_each_junit_entry_is_whole(project):
    run = project.write(TWO_CAUSES).run(GUARD)
    assert run.output.count("> paint::blue_of") == run.output.count("> paint::unsupported_depth") == 1
    assert all("> paint::blue_of" in run.failure(f"test_read[{n}]").text for n in range(3))
    assert re.search(r"3  segfault \| paint::blue_of\n +1  abort", run.output)
    assert not ET.parse(project.folder / "junit.xml").findall(".//testcase/properties")  # The schema has none.


@pytest.mark.parametrize(
    ("option", "shown", "hidden"),
    [
        ("--tb=auto", "frames of pytest", "pytest_pyfunc_call"),
        ("-vv", "pytest_pyfunc_call", "frames of pytest"),
        ("--tb=line", "test_it.py:4: SIGSEGV in paint::blue_of", "Crashed thread"),
        ("--tb=no", "FAILED test_it.py::test_abort - SIGABRT", "Crashed thread"),
        ("--show-capture=no", "Crashed thread", "Last output"),
        ("--color=yes", "\x1b[33m\x1b[1m> paint::blue_of", "\n> paint::blue_of"),
    ],
)
def test_terminal_options(project, option, shown, hidden):
    run = project.write(TWO_CAUSES).run(GUARD, option)
    assert shown in run.output
    assert hidden not in run.output
    assert "> paint::blue_of" in run.failure("test_read[0]").text
    assert "\x1b" not in project.read("junit.xml")


def test_rerun_command_survives_the_shell(project):
    run = project.write("""
        import pytest
        from faults import lib
        @pytest.mark.parametrize("name", ["it's $(touch x) `y`", "fine"])
        def test_it(name): name == "fine" or lib.aborts()
    """).run(GUARD, "-x", "-k", "test_it")
    assert "1 failed in" in project.shell(run.crash().advice[-1].command)
    assert not (project.folder / "x").exists()


def test_github_actions(project):
    environment = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_STEP_SUMMARY": "summary.md",
        "GITHUB_WORKSPACE": str(project.folder),
    }
    run = project.write(TWO_CAUSES).run(GUARD, env=environment)
    commands = [line for line in run.output.splitlines() if line.lstrip().startswith("::")]
    assert [command.partition(",title=")[0] for command in commands] == [
        "::error file=test_it.py,line=4",
        "::error file=test_it.py,line=5",
    ]
    summary = project.read("summary.md")
    assert summary.count("<details>") == 2
    assert "&lt;b&gt;" in summary
    assert "<b>" not in summary


def test_annotation_keeps_text_as_text():
    crash = Crash("abort", "a,b.py::t", message="100%\r\n::stop-commands::x ##[error]y" + "z" * 9000)
    line = github.annotation([crash], "/w", "/w")
    properties, _, message = line.removeprefix("::error ").partition("::")
    assert properties.startswith("file=a%2Cb.py,title=Abort%3A 100%25")
    assert not {"\r", "\n"} & set(line)
    assert "##[" not in line
    assert len(message) < 4096


def test_step_summary_stays_within_its_limit():
    crashes = [Crash("abort", signature=str(n), output="x" * 300) for n in range(100)]
    summary = github.step_summary(crashes, "/w", 5000)
    assert len(summary) <= 5000
    assert summary.endswith(b"do not fit in a step summary.\n")
