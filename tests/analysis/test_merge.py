"""Which source wins where the accounts of one death differ."""

from pytest_nativecrash import Frame, Thread
from pytest_nativecrash.analysis.merge import Source, merge, merge_printed
from pytest_nativecrash.evidence import Evidence


def stack(*frames):
    return (Thread(crashed=True, frames=frames),)


LIVE, PRINTED = (stack(Frame(function=name, library="/w/libx.so")) for name in ("live", "printed"))


def test_a_reader_adds_its_stacks_and_loses_nothing_that_the_watcher_knew():
    known = Evidence(signal="SIGSEGV", fault_address=0, command=("tool",), resident_bytes=9, notes=("First.",))
    merged = merge(known, Evidence(threads=LIVE, holds_gil=False, notes=("Second.",)), Source.READER)
    assert (merged.fault_address, merged.command, merged.resident_bytes) == (0, ("tool",), 9)
    assert (merged.threads, merged.holds_gil, merged.notes) == (LIVE, False, ("First.", "Second."))


def test_the_fault_behind_a_handlers_exit_is_the_death():
    merged = merge(Evidence(kind="exit"), Evidence(signal="SIGSEGV", fault_address=8), Source.READER)
    assert (merged.kind, merged.signal, merged.fault_address) == (None, "SIGSEGV", 8)


def test_an_address_belongs_to_its_own_signal():
    known = Evidence(signal="SIGSEGV", fault_address=8)
    assert merge(known, Evidence(signal="SIGBUS"), Source.READER).fault_address is None
    assert merge(Evidence(signal="SIGABRT"), Evidence(fault_address=8), Source.READER).fault_address is None


def test_a_printed_trace_gives_its_message_but_does_not_replace_a_live_stack():
    trace = Evidence(kind="check-failed", message="no rows", threads=PRINTED)
    merged = merge_printed(Evidence(signal="SIGABRT", threads=LIVE), [trace])
    assert (merged.kind, merged.message, merged.threads) == ("check-failed", "no rows", LIVE)
    assert merge_printed(Evidence(signal="SIGABRT"), [trace]).threads == PRINTED


def test_an_earlier_message_does_not_explain_a_fault():
    assert merge_printed(Evidence(signal="SIGSEGV"), [Evidence(kind="check-failed", message="old")]).message is None


def test_dumped_python_frames_go_below_the_native_ones():
    python = Frame("python", "test_it")
    merged = merge(Evidence(threads=LIVE), Evidence(threads=stack(python)), Source.PYTHON_DUMP)
    assert merged.frames == (*LIVE[0].frames, python)
