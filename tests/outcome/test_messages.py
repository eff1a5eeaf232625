"""Without capture, a text becomes the message only if something ties it to the death."""

from hypothesis import given, settings, strategies

from pytest_nativecrash import Frame, Thread
from pytest_nativecrash.evidence import Evidence, Quote, RecoveredText
from pytest_nativecrash.outcome.messages import with_message

OWN = Frame(function="ledger::audit", library="/w/libx.so")
QUOTES = (Quote(OWN, "no books for %d\n", False), Quote(OWN, None, False))


def death(signal, function, quotes=(), **recovered):
    frames = (Frame(function=function, library="/lib/libc.so.6"), OWN)
    threads = (Thread(crashed=True, frames=frames),)
    evidence = Evidence(signal=signal, threads=threads, quotes=quotes, recovered=RecoveredText(**recovered))
    return with_message(evidence, None)


def test_an_earlier_complaint_in_the_file_does_not_explain_a_fault_in_the_allocator():
    earlier = "test_it.py .free(): invalid pointer\n"
    assert death("SIGSEGV", "free", stderr_file=earlier).message is None
    assert death("SIGABRT", "free", stderr_file=earlier).message == "free(): invalid pointer"


def test_the_format_stands_in_for_a_line_that_is_no_longer_on_the_stack():
    assert death("SIGABRT", "abort", QUOTES, on_stack="@Uno books for 1999\n").message == "no books for 1999"
    for on_stack in ("", "no books for 1998\nno books for 1999\n"):
        found = death("SIGABRT", "abort", QUOTES, on_stack=on_stack)
        assert found.message == "no books for %d"
        assert "the text in the library's code" in found.notes[0]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(strategies.text(), strategies.text())
def test_no_text_explains_an_abort_that_nothing_announced(on_stack, stderr_file):
    assert death("SIGABRT", "abort", on_stack=on_stack, stderr_file=stderr_file).message is None
