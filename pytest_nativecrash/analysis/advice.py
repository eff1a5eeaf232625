"""Says what to do next. Each rule in `RULES` gives advice only when the evidence calls for it."""

from __future__ import annotations

import ast
import itertools
import re
import shlex
import tokenize
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..evidence import Evidence
from ..model import STUCK_KINDS, Advice, Frame
from .blame import is_users, native_call
from .command import Rerun, shell_line
from .engines import ENGINES, OPENMP_LIBRARY, Engine
from .frames import base_name
from .mistakes import duplicate_libraries, lacks_gil, miscounts_references, origin_of, rivals
from .roles import Role, role_of

_CORRUPT_RECORD = re.compile(r"RecordIO|recordio(?:_split)?\.cc")
_MISSING_LIBRARY = re.compile(
    r"([^\s:'\"]+): cannot open shared object file|Library not loaded: ['\"]?([^\s'\"]+)"
    r"|Error loading shared library ([^\s:]+)"
)
_MISMATCHED_LIBRARY = re.compile(r"(/[^\s:'\"]+): (?:undefined symbol|version )")
# numba gives each function that it compiles a version tag.
_NUMBA_FUNCTION = re.compile(r"\[abi:v\d+\]")
_DAMAGE = ("segfault", "bus-error", "heap-corruption")
#: A fault below this address comes from a null pointer and the offset of a member.
_NEAR_NULL = 1 << 16
_FINALISER = re.compile(r"^__del__$|^_Py_Dealloc$|^subtype_dealloc$|^gc_collect")
_LOOPS = (ast.For, ast.AsyncFor, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LONGEST_SOURCE = 1 << 20
_GDB = ("gdb", "-batch", "-ex", "run", "-ex", "thread apply all bt", "--args")


@dataclass(frozen=True)
class Case:
    kind: str
    evidence: Evidence
    #: This is None for a saved log, where the command is unknown.
    rerun: Rerun | None
    culprit: Frame | None = None

    @property
    def clues(self) -> str:
        """Join the crashed thread's names, the message and the error type into one text to search."""
        names = (f"{frame.function or ''} {frame.library or ''}" for frame in self.evidence.frames)
        return "\n".join([self.evidence.error_type or "", self.evidence.message or "", *names])

    @property
    def tests(self) -> Rerun | None:
        """Return the rerun if it is one of pytest, to which flags can be given."""
        return self.rerun if self.rerun and not self.rerun.is_program else None

    def with_variables(self, env: Mapping[str, str]) -> str:
        if self.rerun:
            return self.rerun.command(env=env)
        return shell_line((), env, self.evidence.platform == "windows")

    def check(self, id: str, lead: str, *checks: str) -> Iterator[Advice]:
        """Advise those checks, unless the crash has happened under the last. `lead` ends with what they will do."""
        if self.evidence.platform and checks[-1] != "gc":  # valgrind runs on Linux only.
            checks = tuple("heap" if check == "memory" else check for check in checks if check != "threads")
        if not self.rerun:
            options = f"--native-crash-check={','.join(checks)} (for a script: pytest-nativecrash run --check)"
            yield Advice(id, f"{lead}, run the tests with {options}." if checks else lead.rpartition(" To ")[0])
        elif not checks or checks[-1] in _checks_of(self.rerun):
            yield Advice(id, lead.rpartition(" To ")[0])
        else:
            yield Advice(id, f"{lead}:", with_checks(self.rerun, checks).command())


def with_checks(rerun: Rerun, checks: Sequence[str]) -> Rerun:
    """Return the rerun with those checks in place of its own."""
    option = _check_option(rerun)
    others = (word for word in rerun.options if not word.startswith(option))
    return replace(rerun, options=(*others, *([option + ",".join(checks)] if checks else [])))


def _checks_of(rerun: Rerun) -> list[str]:
    option = _check_option(rerun)
    return [name for word in rerun.options if word.startswith(option) for name in word[len(option) :].split(",")]


def _check_option(rerun: Rerun) -> str:
    return "--check=" if rerun.is_program else "--native-crash-check="


def _synchronous_engine(case: Case) -> Iterator[Advice]:
    clues = case.clues
    if case.kind == "load-error" or _CORRUPT_RECORD.search(clues):
        return
    engines = [engine for engine in ENGINES if engine.involved.search(clues)]
    for engine in engines:
        already_on = engine.id == "naive-engine" and "NaiveEngine::" in clues
        # Frameworks use OpenMP inside their operators; their own switch tells more.
        incidental = engine.id == "openmp-one-thread" and len(engines) > 1
        if not (already_on or incidental):
            yield _switch(engine, case)


def _switch(engine: Engine, case: Case) -> Advice:
    if not engine.plugin:
        return Advice(engine.id, engine.text, case.with_variables(engine.env))
    if case.tests:
        return Advice(engine.id, engine.text, case.tests.with_plugin(engine.plugin).command())
    return Advice(engine.id, f"{engine.text.removesuffix(':')}, begin the program with {engine.statement}.")


def _gil_not_held(case: Case) -> Iterator[Advice]:
    if lacks_gil(case.kind, case.evidence):
        yield Advice(
            "gil-not-held",
            "This thread called Python's C API without holding the GIL. Move the call out of the code that releases "
            "the GIL, or put it between PyGILState_Ensure and PyGILState_Release.",
        )


def _miscounts(case: Case) -> bool:
    # Python's debug allocator notices a write past a block while it frees an object, which is then innocent.
    return miscounts_references(case.kind, case.evidence) and "trailing pad byte" not in (case.evidence.message or "")


def _reference_count(case: Case) -> Iterator[Advice]:
    if _miscounts(case):
        lead = (
            "Python came upon a broken object while collecting or freeing. The usual cause is an earlier Py_DECREF "
            "too many, or a Py_INCREF too few, in an extension. To find it"
        )
        yield from case.check("reference-count", lead, "memory")


def _thread_safety(case: Case) -> Iterator[Advice]:
    if case.kind not in STUCK_KINDS and case.culprit and rivals(case.evidence.threads, case.culprit):
        library = base_name(case.culprit.library or "")
        lead = (
            f"Another Python thread was inside {library} at the same moment. If the crash goes away with one lock "
            "around the calls, they are not safe to make from several threads. To find a data race"
        )
        yield from case.check("thread-safety", lead, "threads")
    elif case.kind in _DAMAGE and case.culprit and _has_company(case, case.culprit):
        library = base_name(case.culprit.library or "")
        yield from case.check("race-check", f"Another thread was at work in {library}. To find a data race", "threads")


def _has_company(case: Case, culprit: Frame) -> bool:
    """Tell whether another thread was running the culprit's library, in a way that helgrind can follow."""
    if role_of(culprit) is not Role.EXTENSION or any(engine.involved.search(case.clues) for engine in ENGINES):
        return False
    # An idle thread of a pool waits inside the C library, so its innermost frame is not the extension's.
    innermost = (thread.frames[0] for thread in case.evidence.threads if thread.frames and not thread.crashed)
    return any(frame.library == culprit.library for frame in innermost)


def _numba_boundscheck(case: Case) -> Iterator[Advice]:
    evidence = case.evidence
    if case.kind not in ("segfault", "bus-error", "heap-corruption"):
        return
    names = [frame.function for frame in native_call(evidence.frames) if frame.function and not frame.library]
    may_be_numbas = evidence.in_jit_code and not names and any("/numba/" in path for path in evidence.libraries)
    if may_be_numbas or any(map(_NUMBA_FUNCTION.search, names)):
        text = "numba checks no index. To get an IndexError in place of a stray access (remove any cache=True first):"
        yield Advice("numba-boundscheck", text, case.with_variables({"NUMBA_BOUNDSCHECK": "1"}))


def _heap_check(case: Case) -> Iterator[Advice]:
    explained = lacks_gil(case.kind, case.evidence) or _miscounts(case)
    if case.kind == "heap-corruption" and not explained:
        lead = "The heap was damaged earlier; this stack shows where that was noticed. To find the stray write"
        yield from case.check("heap-check", lead, "memory")


def _dangling_pointer(case: Case) -> Iterator[Advice]:
    evidence = case.evidence
    is_explained = lacks_gil(case.kind, evidence) or _miscounts(case)
    if case.kind != "segfault" or is_explained or evidence.in_jit_code:
        return
    is_finalising = any(_FINALISER.search(frame.function or "") for frame in evidence.frames)
    if evidence.collecting or is_finalising:
        lead = "This happened while an object was being freed, perhaps too early or twice. To bring that on each time"
        yield from case.check("gc-check", lead, "heap", "gc")
    elif (evidence.fault_address or 0) >= _NEAR_NULL or _has_hidden_address(evidence):
        lead = (
            "This address may lie past a block, or in one that was freed, as when a Python object is not kept alive. "
            "To find the first bad access"
        )
        yield from case.check("memory-check", lead, "gc", "memory")


def _has_hidden_address(evidence: Evidence) -> bool:
    """Tell whether the pointer was garbage that is no address at all, for which x86-64 reports none."""
    return evidence.fault_address is None and evidence.stack_source == "live" and evidence.instruction is not None


def _input_of_loop(case: Case) -> Iterator[Advice]:
    rerun = case.rerun
    flag = "-v" if rerun and rerun.is_program else "-l"
    if rerun is None or case.kind in STUCK_KINDS or case.evidence.platform or case.evidence.stack_source != "live":
        return
    frames = [
        frame for thread in case.evidence.threads for frame in thread.frames if is_users(frame, case.evidence.nodeid)
    ]
    has_locals = any(frame.locals for frame in frames) or {flag, "--showlocals"}.intersection(rerun.options)
    if not has_locals and any(map(_is_in_loop, frames)):
        command = replace(rerun, options=(*rerun.options, flag)).command()
        yield Advice("show-locals", "This is inside a loop. To see the item that it had reached:", command)


def _is_in_loop(frame: Frame) -> bool:
    """Tell from the source whether a Python line is in a `for` loop or a comprehension of its own function."""
    try:
        with tokenize.open(frame.file or "") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            node: ast.AST = ast.parse(file.read(_LONGEST_SOURCE))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return False
    is_in_loop, line = False, frame.line or 0
    while inner := [
        child
        for child in ast.iter_child_nodes(node)
        if getattr(child, "lineno", line + 1) <= line <= getattr(child, "end_lineno", 0)
    ]:
        node = inner[-1]
        is_in_loop = isinstance(node, _LOOPS) or (is_in_loop and not isinstance(node, _FUNCTIONS))
    return is_in_loop


def _trace(case: Case) -> Iterator[Advice]:
    evidence = case.evidence
    if evidence.has_native_frames or not evidence.fatal or evidence.platform or evidence.signal == "SIGKILL":
        return
    # A sanitizer prints its own stacks, and LeakSanitizer refuses to run under a debugger.
    if case.kind in ("killed", "load-error", "sanitizer"):
        return
    text = "Tracing from the start sees the deaths that no handler does:"
    if rerun := case.rerun:
        flag = "--trace" if rerun.is_program else "--native-crash-trace"
        if flag not in rerun.options:
            traced = replace(rerun, options=(flag, *rerun.options)) if rerun.is_program else rerun
            # valgrind cannot be traced.
            checks = [name for name in _checks_of(rerun) if name in ("heap", "gc")]
            yield Advice("attach-gdb", text, with_checks(traced, checks).command(flag))
    else:
        yield Advice("attach-gdb", f"There is no native stack. To get one: {shlex.join(_GDB)} PROGRAM")


def _symbols(case: Case) -> Iterator[Advice]:
    culprit = case.culprit
    if not culprit or not culprit.library or culprit.line or role_of(culprit) is not Role.EXTENSION:
        return
    # A printed trace may lack lines that its library has.
    if case.evidence.stack_source not in ("live", "gdb"):
        return
    text = f"{base_name(culprit.library)} has no {'lines' if culprit.function else 'names'} here."
    if case.evidence.platform == "windows":
        yield Advice("symbols", f"{text} Compile it with /Zi, link it with /DEBUG, and keep its PDB file beside it.")
        return
    text += " Build it with -g"
    if culprit.build_id:
        text += (
            ", or give the JSON report to whoever has its debug files: pytest-nativecrash explain --symbols DIR FILE"
        )
    yield Advice("symbols", text if culprit.build_id else f"{text}, and do not strip it.")


def _duplicate_library(case: Case) -> Iterator[Advice]:
    lines = []
    for family, paths in duplicate_libraries(case.evidence).items():
        lines.append(f"{len(paths)} copies of {family} are loaded, and calls meant for one can reach the other:")
        lines += [f"  {path}{origin_of(path)}" for path in paths]
    if lines:
        lines.append("Install builds that share one copy, or keep them in separate processes.")
        yield Advice("duplicate-library", "\n".join(lines))


def _missing_library(case: Case) -> Iterator[Advice]:
    if case.kind != "load-error":
        return
    message = (case.evidence.message or "")[:1000]
    if missing := _MISSING_LIBRARY.search(message):
        name = next(filter(None, missing.groups()))
        text = f"The loader cannot find {name}. Install that very version, or add its folder to the library path."
        search = f"ldconfig -p | grep -F -- {shlex.quote(name.rpartition('/')[2].partition('.')[0])}"
        yield Advice("missing-library", text, search if missing[1] else None)
    elif mismatched := _MISMATCHED_LIBRARY.search(message):
        text = f"{mismatched[1]} does not match a library that it is loaded with. To see what it resolves to:"
        # The interpreter supplies Python's own symbols, so every extension lacks those.
        command = f"ldd -r {shlex.quote(mismatched[1])} 2>&1 | grep -Ev 'undefined symbol: _?Py'"
        yield Advice("missing-library", text, command)
    else:
        yield Advice("missing-library", "A library could not be loaded. Check that it was built for this system.")


def _corrupt_record(case: Case) -> Iterator[Advice]:
    if _CORRUPT_RECORD.search(case.clues):
        yield Advice(
            "corrupt-record",
            "A RecordIO file is cut off or damaged. Compare its size with the original, "
            "and download or pack it again together with its .idx file.",
        )


def _fork_unsafe(case: Case) -> Iterator[Advice]:
    where = "in multiprocessing" if case.rerun and not case.tests else 'in multiprocessing, or isolate(start="spawn")'
    if _waits_for_lost_team(case):
        yield Advice(
            "fork-unsafe",
            "OpenMP waits for threads that this process does not have, as happens after a fork from one that had "
            f'used OpenMP. Use the start method "spawn" ({where}).',
        )
    elif case.evidence.forked_from_threads:
        yield Advice(
            "fork-unsafe",
            "This process was forked from one with running threads, whose locks and pools do not survive a fork. "
            f'If the {"hang" if case.kind in STUCK_KINDS else "crash"} goes away with the start method "spawn" '
            f"({where}), that is its cause.",
        )


def _waits_for_lost_team(case: Case) -> bool:
    def in_openmp(frame: Frame) -> bool:
        return bool(OPENMP_LIBRARY.match(base_name(frame.library or "")))

    evidence = case.evidence
    inner = itertools.takewhile(lambda frame: role_of(frame) is Role.RUNTIME, evidence.frames)
    names = [frame.function or "" for frame in inner if in_openmp(frame)]
    has_team = any(in_openmp(frame) for thread in evidence.threads if not thread.crashed for frame in thread.frames)
    at_barrier = bool(names) and not any("lock" in name or "critical" in name for name in names)
    return case.kind in STUCK_KINDS and evidence.stack_source in ("live", "gdb") and at_barrier and not has_team


def _rerun(case: Case) -> Iterator[Advice]:
    if case.rerun:
        yield Advice("rerun", "To run it again:", case.rerun.command())


RULES: tuple[Callable[[Case], Iterator[Advice]], ...] = (
    _missing_library,
    _corrupt_record,
    _duplicate_library,
    _synchronous_engine,
    _gil_not_held,
    _reference_count,
    _thread_safety,
    _numba_boundscheck,
    _heap_check,
    _dangling_pointer,
    _trace,
    _fork_unsafe,
    _symbols,
    _input_of_loop,
    _rerun,
)
