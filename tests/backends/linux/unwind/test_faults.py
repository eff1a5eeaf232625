"""Each kind of native death, for real, under the guard and under isolation."""

import json
from importlib import resources

import jsonschema
import pytest

from ....support import GUARD, ISOLATE, blamed, native_line

# call: kind, signal, culprit, part of the message
FAULTS = {
    "null_pointer()": ("segfault", "SIGSEGV", "paint::blue_of", None),
    "wild_pointer()": ("segfault", "SIGSEGV", "paint::blue_of", None),
    "null_function()": ("segfault", "SIGSEGV", "paint::apply", None),
    "faults_in_thread()": ("segfault", "SIGSEGV", "paint::blue_of", None),
    "faults_in_team()": ("segfault", "SIGSEGV", "paint::blue_of", None),
    "faults_in_alarm_handler()": ("segfault", "SIGSEGV", "paint::blue_of", None),
    "faults_under_own_handler(0)": ("segfault", "SIGSEGV", "paint::blue_of", None),
    "faults_under_own_handler(1)": ("segfault", "SIGSEGV", "paint::blue_of", None),
    "faults_under_own_handler(2)": ("segfault", "SIGSEGV", "paint::blue_of", None),
    "zero_rows()": ("arithmetic-error", "SIGFPE", "paint::per_row", None),
    "aborts()": ("abort", "SIGABRT", "paint::unsupported_depth", None),
    "fails_assert()": ("check-failed", "SIGABRT", "paint::set_alpha", "alpha <= 255"),
    "traps()": ("illegal-instruction", "SIGILL", "paint::unreachable_mode", None),
    "throws_in_thread()": ("uncaught-exception", "SIGABRT", "paint::decode", 'layer <2> & "mask" differ'),
    "bad_alloc_in_thread()": ("out-of-memory", "SIGABRT", "paint::reserve_canvas", "bad_alloc"),
    "pure_virtual()": ("pure-virtual", "SIGABRT", "paint::Layer::close", "pure virtual method called"),
    "recursion()": ("stack-overflow", "SIGSEGV", ("paint::flood", "paint::spread"), None),
    "frees_twice()": ("heap-corruption", "SIGABRT", "paint::drop_twice", "double free"),
    "damages_heap()": ("heap-corruption", "SIGSEGV", "paint::new_tile", None),
    "empty_mapping()": ("bus-error", "SIGBUS", "paint::first_byte_of_empty_file", None),
    "exits(0)": ("exit", None, "paint::leave", None),
}
UNSEEN = {"exits_at_once()": ("exit", None, 9), "faults_with_signals_blocked()": ("segfault", "SIGSEGV", None)}

# With xdist these share one worker, so that each mode is run once.
pytestmark = pytest.mark.xdist_group("faults")


def name_of(call):
    return "test_" + call.replace("(", "_").replace(")", "")


@pytest.fixture(scope="module", params=[GUARD, ISOLATE])
def run(request, new_project):
    tests = [
        f"def {name_of(call)}():\n    print('before', flush=True)\n    lib.{call}\n"
        f"def {name_of(call)}_after(): assert lib.read_current() == 1"
        for call in [*FAULTS, *UNSEEN]
    ]
    return new_project().write("\n".join(["from faults import lib", *tests])).run(request.param)


def test_each_death_is_one_failure_and_the_run_goes_on(run):
    names = [name_of(call) for call in [*FAULTS, *UNSEEN]]
    assert run.outcomes == {**dict.fromkeys(names, "failure"), **{f"{name}_after": "passed" for name in names}}
    assert (run.status, run.totals) == (1, {"failed": len(names), "passed": len(names)})
    assert run.output.count("test session starts") == run.output.count("collected ") == 1


@pytest.mark.parametrize("call", FAULTS)
def test_cause(run, call):
    kind, signal, function, message = FAULTS[call]
    crash = run.crash(name_of(call))
    assert (crash.kind, crash.signal, crash.phase, crash.process) == (kind, signal, "call", "test")
    assert blamed(crash) in (function if isinstance(function, tuple) else [function])
    assert message is None or message in crash.message
    failure = run.failure(name_of(call))
    assert blamed(crash) in failure.message
    assert failure.text.startswith(failure.message)
    assert "| before" in failure.text
    assert "next_in_the_file" not in failure.text
    if crash.stack_source != "output":
        assert crash.python_location.line == run.line_of(f"lib.{call}")


@pytest.mark.parametrize("call", UNSEEN)
def test_death_without_a_handler_says_how_to_get_its_stack(project, call):
    crash = project.write(f"from faults import lib\ndef test_it(): lib.{call}").run(GUARD).crash()
    assert (crash.kind, crash.signal, crash.exit_status, crash.stack_source) == (*UNSEEN[call], "none")
    assert f"pytest --native-crash-trace {crash.nodeid}" in [advice.command for advice in crash.advice]


def test_stack_starts_at_the_fault_and_runs_into_python(run):
    crash = run.crash("test_null_pointer_")
    assert (crash.fault_address, crash.culprit.line) == ("0x10", native_line("return pixel->blue"))
    names = [frame.function.partition("(")[0] for frame in crash.frames if frame.function]
    assert names[:2] == ["paint::blue_of", "null_pointer"]
    assert names.index("test_null_pointer_") < names.index("pytest_pyfunc_call")


def test_only_a_page_fault_has_an_address(run):
    assert run.crash("test_wild_pointer_").fault_address is None
    assert run.crash("test_aborts_").fault_address is None


def test_first_signal_counts_when_a_handler_exits(run):
    assert run.crash("test_faults_under_own_handler_0").exit_status == 255
    assert run.crash("test_exits_0").exit_status == 0


def test_recursion_is_folded(run):
    crash = run.crash("test_recursion_")
    assert crash.signature == "stack-overflow | paint::flood | paint::spread"
    assert len(crash.frames) < 100
    assert max(frame.repeats or 0 for frame in crash.frames) > 1000


def test_records_fit_the_schema(run):
    schema = json.loads(resources.files("pytest_nativecrash").joinpath("record.schema.json").read_text())
    jsonschema.validate(run.document, schema)
    assert set(run.document["crashes"][0]) == set(schema["$defs"]["crash"]["properties"])
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"version": 1, "crashes": [{"kind": "segfault"}]}, schema)
