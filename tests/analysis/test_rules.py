"""Evidence to record, on built frames."""

import pytest
from hypothesis import given, settings, strategies

from pytest_nativecrash import Frame, Thread
from pytest_nativecrash.analysis import analyse
from pytest_nativecrash.analysis.frames import MOST_FRAMES, fold_recursion, short_name
from pytest_nativecrash.demangle import demangle
from pytest_nativecrash.evidence import Evidence
from pytest_nativecrash.report import files as document
from pytest_nativecrash.report import text

seeded = settings(derandomize=True, deadline=None)
SITE = "/v/lib/python3.11/site-packages"


def fault(*frames, **known):
    return Evidence(**{"signal": "SIGSEGV", **known}, threads=(Thread(crashed=True, frames=frames),))


def at(function, library="/w/libgrid.so", offset="0x10"):
    return Frame(function=function, library=library, offset=offset)


def advice_ids(evidence):
    return [advice.id for advice in analyse(evidence).advice]


@pytest.mark.parametrize(
    ("function", "short"),
    [
        ("void a::run<b::op, c::cpu>(std::vector<int, std::allocator<int>> const&)", "a::run<op, …>"),
        ("(anonymous namespace)::load(int) const", "(anonymous namespace)::load"),
        ("bool a::operator<(a::Key const&, a::Key const&)", "a::operator<"),
        ("a::push(int)::{lambda(int)#2}::operator()(int) const", "a::push::{lambda}::operator()"),
        ("a::name[abi:cxx11]()", "a::name"),
        ("<grid::Cell as core::fmt::Debug>::fmt", "<grid::Cell as core::fmt::Debug>::fmt"),
    ],
)
def test_short_name(function, short):
    assert short_name(function) == short


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN4grid4loadEPi.cold", "grid::load(int*)"),
        ("_ZN4grid6fillIIIIPflEEEvDpT_", "void grid::fillII<float*, long>(float*, long)"),
        ("_ZN4grid4fillIcIPflEEEvT_DpT0_", "void grid::fill<char, float*, long>(char, float*, long)"),
        ("_ZN4grid4pick17h0123456789abcdefE", "grid::pick"),
        ("_ZN4gridIII", "_ZN4gridIII"),
    ],
    ids=["clone", "old pack", "old pack after an argument", "Rust", "cut off"],
)
def test_demangle(symbol, name):
    assert demangle(symbol) == name


def test_runtime_and_fatal_logging_are_passed_over():
    frames = at("abort", "/lib/libc.so.6"), at("dmlc::LogMessageFatal::~LogMessageFatal()"), at("grid::load(int)")
    crash = analyse(fault(*frames, signal="SIGABRT"))
    assert (crash.kind, crash.culprit, crash.signature) == ("check-failed", frames[2], "check-failed | grid::load")


def test_interpreter_is_blamed_only_without_an_extension_before_the_python_frame():
    inside, python = at("PyList_Append", "/lib/libpython3.11.so.1.0"), Frame("python", "test_it", "/w/test_it.py", 3)
    assert analyse(fault(inside, at("grid_append"), python)).culprit.function == "grid_append"
    assert analyse(fault(inside, python, at("grid_callback"))).culprit == inside


def test_signature_leaves_out_what_changes_between_runs():
    first = fault(at("grid::load(int)", "/a/libgrid.so", "0x10"), fault_address=8)
    second = fault(at("grid::load(long)", "/b/libgrid.so", "0x99"), fault_address=16)
    assert analyse(first).signature == analyse(second).signature != analyse(fault(at("grid::save()"))).signature


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (fault(at("grid::load")), []),
        (fault(at("grid::load"), libraries=(f"{SITE}/mxnet/libmxnet.so",)), []),
        (fault(at("mxnet::op::Run", "libmxnet.so")), ["naive-engine"]),
        (fault(at("mxnet::engine::NaiveEngine::PushAsync", "libmxnet.so")), []),
        (fault(at("grid::fill._omp_fn.0")), ["openmp-one-thread"]),
        (fault(at("xla::Run", f"{SITE}/jaxlib/libjax_common.so")), ["jax-sync-dispatch"]),
        (fault(at("grid::sync"), message="CUDA error: an illegal memory access"), ["cuda-launch-blocking"]),
        (fault(at("malloc", "/lib/libc.so.6"), at("grid::grow")), ["heap-check"]),
        (fault(at("dmlc::RecordIOReader::NextRecord", "libmxnet.so")), ["corrupt-record"]),
        (fault(at("grid::load"), libraries=("/a/libgomp-a34b3233.so.1", "/b/libiomp5.so")), ["duplicate-library"]),
        (fault(at(None, "/a/libopenblas.so"), libraries=("/a/libopenblas.so", "/b/libopenblas.so")), []),
        (fault(at("grid::load"), libraries=("/a/libpng16.so.16", "/b/libpng16.so.16")), []),
        (Evidence(signal="SIGSEGV"), ["attach-gdb"]),
        (Evidence(signal="SIGKILL"), []),
    ],
)
def test_advice_comes_only_on_evidence(evidence, expected):
    assert advice_ids(evidence) == expected


def test_copies_are_named_with_what_loaded_them():
    copies = f"{SITE}/torch/lib/libgomp.so.1", f"{SITE}/scikit_learn.libs/libgomp-a34b3233.so.1.0.0"
    (advice,) = analyse(fault(at("grid::load"), libraries=copies)).advice
    assert "(loaded by `import torch`)" in advice.text
    assert "(bundled with scikit_learn)" in advice.text


NAMES = strategies.text("ab:<>(),{} &*'\n\x1b") | strategies.text()
FRAMES = strategies.builds(Frame, strategies.sampled_from(["native", "python"]), NAMES, NAMES, library=NAMES)


@seeded
@given(strategies.lists(FRAMES, max_size=6), NAMES)
def test_any_frames_give_a_printable_record_that_survives_json(frames, message):
    crash = analyse(fault(*frames, message=message))
    assert document.loads(document.dumps([crash])) == [crash]
    assert "\x1b" not in text.plain(crash)
    assert crash.notes == ()


@seeded
@given(strategies.lists(strategies.sampled_from("abc"), max_size=MOST_FRAMES))
def test_folding_loses_no_frame(names):
    folded = fold_recursion([at(name) for name in names])
    assert sum(frame.repeats or 1 for frame in folded) == len(names)
