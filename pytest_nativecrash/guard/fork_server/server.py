"""A restarted child's own side: runs no test, and forks a worker whenever the guard asks."""

from __future__ import annotations

import pytest

from ...child.recorder import Recorder
from ...compat.adapters import adapters_of
from ...ipc.cancel import interrupt_signal
from ...ipc.status import Phase
from ...system.forking import fork
from ...system.stdlib import os, signal
from .link import GO_ON, WORKER_ENDED


class ForkServer:
    def __init__(self, config: pytest.Config, recorder: Recorder, connection: int) -> None:
        self._config, self._recorder, self._connection = config, recorder, connection

    def fork_worker(self) -> bool:
        """True in the worker, a whole pytest that reports for itself. False here, once the guard wants another."""
        recorder, adapters = self._recorder, adapters_of(self._config)
        for adapter in adapters:
            adapter.before_fork()
        # These are meant for the worker.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, interrupt_signal()))
        try:
            worker = fork()
            if worker is None:
                os.close(self._connection)
                recorder.follow(recorder.spec, recorder.shared, join=True)
                recorder.keep_output()
                for adapter in adapters:
                    adapter.after_fork()
                return True
            os.write(self._connection, WORKER_ENDED.pack(worker.pid, worker.wait()))
            if os.read(self._connection, 1) != GO_ON:
                os._exit(1)
            # One that a test sent to its whole group has had its effect. After a cancellation, nobody asks.
            while signal.sigtimedwait({signal.SIGINT, signal.SIGTERM}, 0):
                pass
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        recorder.progress.enter(Phase.SESSION)
        recorder.keep_output()  # The files have been emptied.
        for adapter in adapters:
            adapter.after_child()
        return False
