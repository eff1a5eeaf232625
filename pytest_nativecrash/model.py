"""Defines the record of a crash and its JSON form. `record.schema.json` describes the same fields."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

KINDS = (
    "segfault",
    "stack-overflow",
    "bus-error",
    "arithmetic-error",
    "illegal-instruction",
    "abort",
    "pure-virtual",
    "uncaught-exception",
    "check-failed",
    "heap-corruption",
    "panic",
    "out-of-memory",
    "sanitizer",
    "exit",
    "killed",
    "timeout",
    "load-error",
    "unknown",
)
#: With these kinds the process did not die by itself, so its stacks show where it was stuck.
STUCK_KINDS = ("timeout", "killed")
#: The `state` of a `Thread` that holds the awaiting coroutines of an event loop's main task.
SUSPENDED = "suspended"


@dataclass(frozen=True)
class Frame:
    """One call on a stack. A native frame with no `library` and no `function` lies outside every library."""

    language: str = "native"
    function: str | None = None
    file: str | None = None
    line: int | None = None
    library: str | None = None
    offset: str | None = None
    #: The text of that line, for the culprit and the Python location.
    source: str | None = None
    #: These are `name=value` texts. gdb gives a native frame's, and the user's Python frames are read from memory.
    arguments: tuple[str, ...] | None = None
    locals: tuple[str, ...] | None = None
    #: Each frame of a recursive cycle has the number of times that the cycle stood in a row.
    repeats: int | None = None
    #: The build id of `library`, in hex.
    build_id: str | None = None


@dataclass(frozen=True)
class Thread:
    """A thread's frames, innermost first."""

    id: int | None = None
    name: str | None = None
    crashed: bool = False
    frames: tuple[Frame, ...] = ()
    #: A stuck process's thread is "running" or "waiting". "suspended" marks no thread, but the coroutines of a task.
    state: str | None = None
    #: The id of the thread that holds the mutex or the GIL that this one waits for, or that it joins.
    waits_for: int | None = None


@dataclass(frozen=True)
class Environment:
    """Where a crash happened."""

    python: str | None = None
    platform: str | None = None
    #: The version of each distribution that owns a library of the crashed stack, or has its source in that stack.
    packages: Mapping[str, str] = field(default_factory=dict, hash=False)
    #: The names of those that are installed as editable, and so may differ from their release.
    editable: tuple[str, ...] = ()
    c_library: str | None = None
    #: The architecture, with the model in brackets where it is known.
    processor: str | None = None


@dataclass(frozen=True)
class Context:
    """What a later run needs in order to put the test into the same situation."""

    #: The tests that the same process ran before this one, in their order.
    earlier_tests: tuple[str, ...] = ()
    #: The test files that it imported, in their order.
    imported_files: tuple[str, ...] = ()
    #: The run's seeds and checks, as words of a command line.
    options: tuple[str, ...] = ()
    #: The variables that set Python's hash seed or tune an allocator, as `NAME=value` texts.
    variables: tuple[str, ...] = ()


@dataclass(frozen=True)
class Advice:
    """A next step. `command` can be pasted into a shell."""

    id: str
    text: str
    command: str | None = None


@dataclass(frozen=True)
class Experiment:
    """What diagnosis tried, and what it found."""

    id: str
    command: str | None = None
    runs: int = 0
    crashes: int = 0
    finding: str | None = None
    culprit: Frame | None = None
    python_location: Frame | None = None
    tests: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Crash:
    """One native death or native error. `docs/reference.md` explains each field."""

    kind: str
    nodeid: str | None = None
    phase: str | None = None
    process: str | None = None
    fatal: bool = True
    signal: str | None = None
    exit_status: int | None = None
    message: str | None = None
    fault_address: str | None = None
    culprit: Frame | None = None
    python_location: Frame | None = None
    threads: tuple[Thread, ...] = ()
    stack_source: str = "none"
    signature: str = ""
    advice: tuple[Advice, ...] = ()
    verdict: str | None = None
    experiments: tuple[Experiment, ...] = ()
    instruction: str | None = None
    notes: tuple[str, ...] = ()
    output: str | None = None
    command: tuple[str, ...] | None = None
    environment: Environment | None = None
    #: This is "execute" when the processor was sent to `fault_address` for its next instruction.
    fault_access: str | None = None
    #: The message of the subtest that was running, and its parameters as `name=value` texts.
    subtest: str | None = None
    subtest_parameters: tuple[str, ...] | None = None
    #: The process's resident memory when it was last seen.
    resident_bytes: int | None = None
    #: The reason of the known-crash entry or the `xfail` mark that covers it.
    known: str | None = None
    context: Context | None = None

    @property
    def frames(self) -> tuple[Frame, ...]:
        """The frames of the crashed thread, innermost first."""
        return crashed_frames(self.threads)

    def to_json(self) -> dict[str, Any]:
        plain: dict[str, Any] = _plain(self)
        return plain

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Crash:
        """Build a record. Unknown keys are passed over, since later releases may add fields."""
        return _build(cls, data)


class NativeCrash(Exception):
    """Raised in place of a test phase whose process died. `xfail(raises=NativeCrash)` admits it."""

    def __init__(self, headline: str, crash: Crash | None = None) -> None:
        super().__init__(headline)
        self.crash = crash


def crashed_frames(threads: tuple[Thread, ...]) -> tuple[Frame, ...]:
    return next((thread.frames for thread in threads if thread.crashed), ())


_Record = TypeVar("_Record", Frame, Thread, Advice, Experiment, Environment, Context, Crash)
_NESTED: dict[str, type[Any]] = {
    "culprit": Frame,
    "python_location": Frame,
    "frames": Frame,
    "threads": Thread,
    "advice": Advice,
    "experiments": Experiment,
    "environment": Environment,
    "context": Context,
}


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(member) for member in value]
    if hasattr(value, "__dataclass_fields__"):
        return {name: _plain(member) for name, member in vars(value).items()}
    return value


def _build(record_type: type[_Record], data: Mapping[str, Any]) -> _Record:
    values = {}
    for name in record_type.__dataclass_fields__.keys() & data.keys():
        value, nested = data[name], _NESTED.get(name)
        if isinstance(value, list):
            value = tuple(_build(nested, member) if nested else member for member in value)
        elif nested and value is not None:
            value = _build(nested, value)
        values[name] = value
    return record_type(**values)
