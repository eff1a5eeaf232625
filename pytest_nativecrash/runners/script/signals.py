"""Each signal reaches the program once, as under `python`. What it means is for the program to say."""

from __future__ import annotations

from ...backend import backend
from ...process.cancel import Cancellation
from ...process.debug_log import ignoring
from ...process.status import Phase, Progress
from ...process.stdlib import os, signal, subprocess, time

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
# timeout(1) signals its child, and then the group.
_GROUP_FOLLOWS = 0.05
_STUCK_AFTER = 2.0
_ANSWER_SECONDS = 1.0


class ProgramSignals(Cancellation):
    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress, self._pid = progress, 0
        self._received = 0
        #: When the program was asked whether Python still runs, and its count of answers then.
        self._probe: tuple[float, int] | None = None
        self._witness: subprocess.Popen[bytes] | None = None

    def follow(self, pid: int) -> None:
        """Start to pass signals on, now that the program is running."""
        self._pid = pid
        if not backend.has_signals:  # The console tells each of its processes.
            signal.signal(signal.SIGINT, lambda *_: None)
            return
        self._start_witness()
        signal.signal(signal.SIGQUIT, lambda *_: None)
        for number in (signal.Signals[name] for name in _PASSED_ON):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._pass_on)

    def close(self) -> None:
        """Stop passing signals on, since the program has ended and its pid may be another's."""
        self._pid = 0
        if self._witness:
            self._witness.communicate()

    def should_forward(self, winding_up: bool) -> bool:
        return False

    def is_overdue(self, winding_up: bool) -> bool:
        """Tell whether native code keeps the program from its handler, in a deadlock or after a second signal."""
        if not backend.spare_signal or self.signal is None or self._elapsed() < _STUCK_AFTER:
            return False
        if self._probe is None:
            can_answer = backend.heeds(self._pid, self.signal) and self._progress.phase != Phase.EXIT
            if can_answer and (self._received > 1 or backend.is_deadlocked(self._pid)):
                self._probe = time.monotonic(), self._progress.probes_answered
                with ignoring(OSError):
                    os.kill(self._pid, backend.spare_signal)
            return False
        asked_at, answers = self._probe
        if self._progress.probes_answered != answers:
            self._probe, self._received, self.signal = None, 0, None
            return False
        return time.monotonic() > asked_at + _ANSWER_SECONDS

    def _pass_on(self, number: int, _frame: object) -> None:
        if number in (signal.SIGINT, signal.SIGTERM):
            self.signal = signal.Signals(number)
            self._received += 1
            self.restart_clock()
        signal.signal(number, lambda *_: None)
        try:
            time.sleep(_GROUP_FOLLOWS)
            if self._pid and not self._was_sent_to_group():
                with ignoring(ProcessLookupError):
                    os.kill(self._pid, number)
        finally:
            signal.signal(number, self._pass_on)

    def _start_witness(self) -> None:
        """Start a process that dies of any signal to our group. Nothing else tells that from a signal to us alone."""
        with ignoring(OSError):
            self._witness = subprocess.Popen(
                "trap '' QUIT; exec cat",
                shell=True,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )

    def _was_sent_to_group(self) -> bool:
        witness = self._witness
        if not (witness and witness.stdin and witness.stdout):
            return False
        with ignoring(BrokenPipeError):
            if witness.stdin.write(b"?") and witness.stdout.read(1):
                return False
        witness.communicate()
        self._start_witness()
        return witness.returncode < 0
