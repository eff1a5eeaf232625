"""Decides whether a restarted child stays as a fork server, which runs no test and forks a worker after each crash."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ...child.recorder import Recorder
from ...integration.adapters import adapters_of
from ...outcome.history import History
from ...process.cancel import interrupt_signal
from ...process.channel import FinishReading, WorkerEnded, ask
from ...process.debug_log import log
from ...process.forking import fork, keep_exit_statuses
from ...process.journal import Fingerprinted, ForkRefused
from ...process.status import Phase
from ...process.stdlib import os, signal
from .fork_hazards import Fingerprinter, ForkHazards


class ServerCandidate:
    """Watches a restarted child import the suite, and then makes it a server if a fork is as good as a new process."""

    def __init__(self, config: pytest.Config, recorder: Recorder, history: History) -> None:
        self._config, self._recorder, self._history = config, recorder, history
        self._fingerprint: Fingerprinted | None = None
        self._hazards: ForkHazards | None = None
        #: The line that says why it is no server, unless an earlier child has said so already.
        self.news: str | None = None
        if history.fork_hazard is None:
            config.pluginmanager.register(Fingerprinter(config, self._keep_fingerprint))
            if history.fingerprint:
                self._hazards = ForkHazards(config, recorder.shared.folder)
                config.pluginmanager.register(self)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if self._hazards:
                self._hazards.stop_watching()

    def decide(self) -> ForkServer | None:
        """Return a server if this process can be one. Call this just before the first test."""
        earlier, now = self._history.fingerprint, self._fingerprint
        if self._hazards and earlier and now:
            try:
                hazard = self._hazards.find(earlier, now)
            except Exception as error:
                hazard = f"looking at the process failed: {error!r}"
            if hazard is None and not ask(self._recorder.spec.contact, FinishReading()):
                hazard = "something keeps it from connecting to the guard, such as an audit hook"
            if hazard is None:
                return ForkServer(self._config, self._recorder)
            log(f"no fork server: {hazard}")
            self._recorder.note(ForkRefused(hazard))
            self.news = f"pytest-nativecrash: each restart imports the suite again, because {hazard}"
        elif now:  # The first child died before its first test, so this import is the one to compare with.
            self._recorder.note(now)
        return None

    def _keep_fingerprint(self, fingerprint: Fingerprinted) -> None:
        self._fingerprint = fingerprint


class ForkServer:
    def __init__(self, config: pytest.Config, recorder: Recorder) -> None:
        self._config, self._recorder = config, recorder

    def fork_worker(self) -> bool:
        """Return True in the worker, which is a whole pytest, and False here once the guard wants another."""
        recorder, adapters = self._recorder, adapters_of(self._config)
        for adapter in adapters:
            adapter.before_fork()
        # These are meant for the worker.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, interrupt_signal()))
        ignored_children = keep_exit_statuses()
        try:
            worker = fork()
            if worker is None:
                recorder.follow(recorder.spec, recorder.shared, join=True)
                recorder.keep_output()
                for adapter in adapters:
                    adapter.after_fork()
                return True
            if not ask(recorder.spec.contact, WorkerEnded(worker.pid, worker.wait()), seconds=None):
                os._exit(1)
            # One that a test sent to its whole group has had its effect. After a cancellation, nobody asks.
            while signal.sigtimedwait({signal.SIGINT, signal.SIGTERM}, 0):
                pass
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if ignored_children:
                signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        recorder.progress.enter(Phase.SESSION)
        recorder.keep_output()  # The files have been emptied.
        for adapter in adapters:
            adapter.after_child()
        return False
