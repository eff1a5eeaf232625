"""What to do next. Each rule in `RULES` gives advice only when the evidence calls for it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..evidence import Evidence
from ..model import Advice
from .command import Rerun, assignments
from .duplicates import duplicate_libraries, origin_of
from .engines import ENGINES

_CORRUPT_RECORD = re.compile(r"RecordIO|recordio(?:_split)?\.cc")
_MISSING_LIBRARY = re.compile(
    r"([^\s:'\"]+): cannot open shared object file|Library not loaded: ['\"]?([^\s'\"]+)"
    r"|Error loading shared library ([^\s:]+)"
)
_MISMATCHED_LIBRARY = re.compile(r"(/[^\s:'\"]+): (?:undefined symbol|version )")


@dataclass(frozen=True)
class Case:
    kind: str
    evidence: Evidence
    #: None for a saved log, where the command is unknown.
    rerun: Rerun | None

    @property
    def clues(self) -> str:
        """The crashed thread's names, the message and the error type, as one text to search."""
        names = (f"{frame.function or ''} {frame.library or ''}" for frame in self.evidence.frames)
        return "\n".join([self.evidence.error_type or "", self.evidence.message or "", *names])

    def command(self, flag: str) -> str | None:
        return self.rerun.command(flag) if self.rerun else None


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
            export = " ".join(["export", *assignments(engine.env)])
            yield Advice(engine.id, engine.text, case.rerun.command(env=engine.env) if case.rerun else export)


def _heap_check(case: Case) -> Iterator[Advice]:
    if case.kind == "heap-corruption":
        text = "The heap was damaged earlier; this stack shows where that was noticed. "
        if case.rerun:
            text += "To find the stray write with the debug allocators and valgrind:"
        else:
            text += "To find the stray write, run the program under valgrind with PYTHONMALLOC=malloc."
        yield Advice("heap-check", text, case.command("--native-crash-diagnose"))


def _attach_gdb(case: Case) -> Iterator[Advice]:
    evidence = case.evidence
    if evidence.platform:
        return
    has_stack = any(frame.language == "native" for frame in evidence.frames)
    if has_stack or not evidence.fatal or case.kind in ("killed", "load-error") or evidence.signal == "SIGKILL":
        return
    if case.rerun:
        text = "gdb, attached from the start, sees the deaths that no handler does:"
    else:
        text = "There is no native stack. To get one: gdb -batch -ex run -ex 'thread apply all bt' --args PROGRAM"
    yield Advice("attach-gdb", text, case.command("--native-crash-gdb=attach"))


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
        yield Advice("missing-library", text, f"ldd -r {shlex.quote(mismatched[1])}")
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
    if case.evidence.forked_from_threads:
        yield Advice(
            "fork-unsafe",
            "This process was forked from one with running threads, whose locks and pools do not survive a fork. "
            'If the crash goes away with the start method "spawn" (in multiprocessing, or '
            'isolate(start="spawn")), that is its cause.',
        )


def _rerun(case: Case) -> Iterator[Advice]:
    if case.rerun:
        yield Advice("rerun", "To run it again:", case.rerun.command())


RULES: tuple[Callable[[Case], Iterator[Advice]], ...] = (
    _missing_library,
    _corrupt_record,
    _duplicate_library,
    _synchronous_engine,
    _heap_check,
    _attach_gdb,
    _fork_unsafe,
    _rerun,
)
