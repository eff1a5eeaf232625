"""Reads one stopped process with the unwinder, and with gdb where that adds frames, a core file or a prompt."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ...analysis import analyse
from ...analysis.blame import culprit_of
from ...analysis.dying import helper_depth
from ...analysis.kind import may_be
from ...analysis.merge import Source, merge
from ...evidence import Evidence
from ...model import Advice
from ...process.launcher import WatchOptions
from ...process.stdlib import shutil, signal
from ...report.headline import headline
from . import procfs
from .tool import ToolError
from .unwind.client import Examination, Inspector, Request

if TYPE_CHECKING:
    from .gdb.cores_and_prompt import Cores
    from .gdb.session import Gdb


class ProcessReader:
    def __init__(self, options: WatchOptions, inspector: Inspector) -> None:
        self._options, self._inspector = options, inspector
        self._cores: Cores | None = None
        self._gdb: Gdb | None = None

    def perform(self, request: Request, known: Evidence, expected: str | None) -> tuple[Evidence, tuple[Advice, ...]]:
        """Read the process, and return `known`, which the watcher has seen, merged with what was found.

        `expected` is the signal or kind that a death test is to die of, for which no core file is saved.
        """
        request = request._replace(with_locals=self._options.with_locals)
        advice: tuple[Advice, ...] = ()
        try:
            examination = self._examine(request)
            evidence = merge(known, examination.evidence, Source.READER)
            if self._options.cores and not (expected and may_be(expected, evidence)):
                advice = (self._save_core(request, evidence, self._options.cores),)
            thread_number = self._gdb.thread_numbers.get(examination.thread) if self._gdb else None
        finally:
            self._end_gdb()
        if self._options.gdb_mode == "prompt" and known.kind != "killed" and request.registers is None:
            self._open_prompt(request.pid, evidence, examination, thread_number)
        return evidence, advice

    def _examine(self, request: Request) -> Examination:
        mode = self._options.gdb_mode
        if request.registers is not None:  # gdb cannot attach to a process that has a tracer.
            return self._inspector.examine(request)
        first = None if mode in ("attach", "prompt") else self._inspector.examine(request)
        if first and not (first.falls_short and mode != "off" and shutil.which(self._options.gdb_program)):
            return first
        try:
            second = self._examine_with(self._attached_gdb(request.pid), request)
        except ToolError as error:
            self._end_gdb()
            first = first or self._inspector.examine(request)
            notes = (*first.evidence.notes, f"gdb added nothing because it {error}.")
            return first._replace(evidence=replace(first.evidence, notes=notes))
        return second if first is None or _native_depth(second) > _native_depth(first) else first

    def _examine_with(self, gdb: Gdb, request: Request) -> Examination:
        found = self._inspector.examine(request._replace(native=gdb.stacks(request.thread)))
        if found.program_counter is None or request.stuck:
            return found
        return found._replace(evidence=replace(found.evidence, instruction=gdb.instruction_at(found.program_counter)))

    def _attached_gdb(self, pid: int) -> Gdb:
        from .gdb.session import Gdb

        if self._gdb is None:
            self._gdb = Gdb(self._options.gdb_path, pid, self._options.tool_timeout)
            if self._options.debuginfod:
                self._gdb.use_debuginfod()
            self._gdb.attach()
        return self._gdb

    def _end_gdb(self) -> None:
        if self._gdb:
            # The signal is queued first, so that the process stays stopped when its tracer goes.
            procfs.send(self._gdb.pid, signal.SIGSTOP)
            self._gdb.tool.end()
        self._gdb = None

    def _save_core(self, request: Request, evidence: Evidence, folder: str) -> Advice:
        from .gdb.cores_and_prompt import Cores

        if request.registers is not None:
            return Advice("open-core", "No core was saved: the process had already begun to exit.")
        pid = request.pid
        self._cores = self._cores or Cores(folder, self._options.gdb_program, self._options.core_limit)
        return self._cores.save(pid, analyse(evidence), lambda: self._attached_gdb(pid))

    def _open_prompt(self, pid: int, evidence: Evidence, examination: Examination, thread: str | None) -> None:
        from .gdb.cores_and_prompt import open_prompt

        culprit = culprit_of(evidence.frames[helper_depth(evidence) :])
        level = examination.frames_cut + (evidence.frames.index(culprit) if culprit else 0)
        open_prompt(self._options.gdb_path, pid, thread, level, headline(analyse(evidence)), self._options.debuginfod)


def _native_depth(examination: Examination) -> int:
    return sum(frame.library is not None for frame in examination.evidence.frames)
