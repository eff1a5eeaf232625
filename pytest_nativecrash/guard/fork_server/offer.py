"""Decides whether a restarted child stays as a fork server."""

from __future__ import annotations

import pytest

from ...child.recorder import Recorder
from ...ipc.journal import Doubted, Fingerprinted
from ...outcome.history import History
from ...system.debug_log import log
from ...system.stdlib import os
from .doubts import Doubts
from .fingerprint import Fingerprinter
from .server import ForkServer


class Offer:
    def __init__(self, config: pytest.Config, recorder: Recorder, history: History, connection: int) -> None:
        self._config, self._recorder, self._history, self._connection = config, recorder, history, connection
        self._doubts = Doubts(config, recorder.shared.folder)
        self._fingerprint: dict[str, int] = {}
        config.pluginmanager.register(Fingerprinter(config, self._fingerprint.update))
        #: Why it is no server, unless an earlier child has said so already.
        self.news: str | None = None

    def take(self) -> ForkServer | None:
        """Just before the first test."""
        earlier, now = self._history.fingerprint, self._fingerprint
        try:
            doubt = self._doubts.first(earlier, now)
        except Exception as error:
            doubt = f"looking at the process failed: {error!r}"
        if earlier and not doubt:
            return ForkServer(self._config, self._recorder, self._connection)
        os.close(self._connection)
        log(f"no fork server: {doubt}")
        if earlier is None:
            self._recorder.note(Fingerprinted(now))
        elif doubt and self._history.doubt is None:
            self._recorder.note(Doubted(doubt))
            self.news = f"pytest-nativecrash: each restart imports the suite again, because {doubt}"
        return None
