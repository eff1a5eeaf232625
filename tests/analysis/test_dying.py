"""A library's own way to die: who is blamed, and which words are the message."""

from dataclasses import replace

import pytest

from pytest_nativecrash import Frame, Thread
from pytest_nativecrash.analysis import analyse
from pytest_nativecrash.analysis.dying import last_words
from pytest_nativecrash.evidence import Evidence, Quote

from ..support import GUARD, blamed, native_line

ENDINGS = {
    "unfamiliar_helper": ("ledger::post", "account 17 is closed"),
    "formatted_first": ("ledger::refund", "nothing to refund to 5"),
    "named_helper": ("ledger::balance", "1234"),
    "own_words": ("ledger::audit", "no books for 1999"),
    "words_and_exit": ("ledger::close_year", "the year is closed already"),
    "silent": ("ledger::abort_transfer", None),
}


def run_endings(project):
    tests = [f"def test_{name}(): print('step 3 of 9', file=sys.stderr); lib.{name}()" for name in ENDINGS]
    return project.write("\n".join(["import sys", "from faults import lib", *tests])).run(GUARD)


@pytest.fixture(scope="module", params=["-O0", "-O2"])
def run(request, build, new_project):
    return run_endings(new_project(build("-g", request.param, source="endings.cpp")))


@pytest.mark.parametrize("name", ENDINGS)
def test_the_caller_of_the_helpers_is_blamed(run, name):
    assert blamed(run.crash(f"test_{name}")) == ENDINGS[name][0]


@pytest.mark.parametrize("name", ENDINGS)
def test_only_the_dying_codes_words_are_the_message(run, name):
    assert run.crash(f"test_{name}").message == ENDINGS[name][1]


def test_the_message_is_said_once(run):
    assert run.failure("test_own_words").text.count("no books for 1999") == 1


def test_a_library_with_no_names_has_its_message_too(build, new_project):
    library = build("-O1", "-s", "-Dledger=", source="endings.cpp")
    crash = run_endings(new_project(library)).crash("test_unfamiliar_helper")
    assert crash.message == "account 17 is closed"


def test_a_nameless_helper_is_known_by_the_file_name_that_its_caller_printed():
    helper, caller = (Frame(library="/w/libx.so", offset=offset) for offset in ("0x10", "0x90"))
    frames = (Frame(function="abort", library="/lib/libc.so.6"), helper, caller, Frame(library="/w/libx.so"))
    quotes = (Quote(caller, "%s (%s:%d)\n", False), Quote(caller, "src/poll.cpp", False))
    evidence = Evidence(signal="SIGABRT", threads=(Thread(crashed=True, frames=frames),), quotes=quotes)
    message = last_words(evidence, "connecting\nBad file descriptor (src/poll.cpp:73)\n")
    assert message == "Bad file descriptor (src/poll.cpp:73)"
    assert analyse(replace(evidence, message=message)).culprit == caller
    assert last_words(evidence, "connecting\n") is None


def test_a_cold_part_has_its_line(build, new_project):
    project = new_project(build("-g", "-O2", source="endings.cpp"))
    crash = project.write("from faults import lib\ndef test_it(): lib.cold(-1)").run(GUARD).crash()
    assert crash.culprit.line == native_line("in the cold part", "endings.cpp")


def culprit_after(signal, *functions):
    frames = [Frame(function=function, library="/w/libx.so") for function in functions]
    if signal == "SIGABRT":
        frames.insert(0, Frame(function="abort", library="/lib/libc.so.6"))
    return analyse(Evidence(signal=signal, threads=(Thread(crashed=True, frames=tuple(frames)),))).culprit.function


@pytest.mark.parametrize(
    "helpers",
    [
        ["igraph_fatal", "igraph_fatalf"],
        ["Tcl_PanicVA", "Tcl_Panic"],
        ["llvm::report_fatal_error(llvm::Twine const&, bool)"],
        ["llvm::llvm_unreachable_internal(char const*)"],
        [None, "png_default_error_handler", "png_error"],
        ["mesh::die()"],
    ],
)
def test_a_helper_is_known_by_the_words_of_its_name(helpers):
    assert culprit_after("SIGABRT", *helpers, "work", "main") == "work"


@pytest.mark.parametrize("function", ["abort_upload", "compute_error", "unreachable_nodes", "studied"])
def test_a_function_that_only_mentions_such_a_word_is_blamed(function):
    assert culprit_after("SIGABRT", function, "work") == function


def test_a_fault_inside_a_helper_is_the_helpers():
    assert culprit_after("SIGSEGV", "igraph_fatal", "work") == "igraph_fatal"
