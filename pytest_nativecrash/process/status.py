"""The page of memory that a watched process and its watcher share. Each writes only its own half.

These are plain memory writes, so that keeping them current costs a passing test nothing.
"""

from __future__ import annotations

import enum

from .stdlib import ctypes, time

_LONGEST_NODEID = 8000


class Phase(enum.IntEnum):
    STARTUP = 0
    COLLECT = 1
    #: The collection is over and no test is running, as in xdist's controller.
    SESSION = 2
    SETUP = 3
    CALL = 4
    TEARDOWN = 5
    EXIT = 6

    @property
    def in_test(self) -> bool:
        return Phase.SETUP <= self <= Phase.TEARDOWN

    @property
    def in_record(self) -> str | None:
        return None if self is Phase.SESSION else self.name.lower()


class Stage(enum.IntEnum):
    WORKING = 0
    #: The process is reporting an earlier one's crash, and has run no test of its own since it began to.
    REENACTING = enum.auto()
    #: It stands between two tests.
    IDLE = enum.auto()
    #: It has executed another program before its first test.
    REPLACED = enum.auto()
    #: It is leaving after an error that makes it unfit for later tests, so that a new process can go on.
    RETIRED = enum.auto()
    #: pytest has written its reports.
    REPORTED = enum.auto()
    #: pytest has returned `exit_status`, after writing its reports.
    FINISHED = enum.auto()
    #: pytest has returned without writing any, as after a usage error.
    GAVE_UP = enum.auto()
    #: It has nothing left to do but `_exit(0)`.
    LEFT = enum.auto()


class Progress(ctypes.Structure):
    """The half of the page that the watched process writes. Times are by `time.monotonic()`."""

    _fields_ = (
        ("stage", ctypes.c_uint8),
        ("phase", ctypes.c_uint8),
        # Bit `1 << phase` is set for each phase of this attempt that has been reported.
        ("logged", ctypes.c_uint8),
        # This counts the attempts at the test, from 1.
        ("attempt", ctypes.c_uint32),
        # The time limit began at `started` and allows `limit` seconds. A limit of 0 is none.
        ("started", ctypes.c_double),
        ("limit", ctypes.c_double),
        # This is 0 before the first test.
        ("test_began", ctypes.c_double),
        # Another plugin's limit is to be enforced at this time, unless it is 0. Its length and its owner follow.
        ("borrowed_due", ctypes.c_double),
        ("borrowed_seconds", ctypes.c_double),
        ("borrowed_from", ctypes.c_char * 32),
        # The process has posted to the inbox itself since it last read it.
        ("has_posted", ctypes.c_bool),
        # A library has put a handler of its own on a fault signal, so that only a tracer would see a fault.
        ("has_foreign_handler", ctypes.c_bool),
        # An experiment has got through its tests, and no other thread has run meanwhile.
        ("was_single_threaded", ctypes.c_bool),
        # This count shows that Python still runs signal handlers.
        ("probes_answered", ctypes.c_uint32),
        # The process watches a child of its own, which runs its test or an experiment.
        ("delegated", ctypes.c_bool),
        # It stands at a debugger's prompt.
        ("interactive", ctypes.c_bool),
        # It has seen Ctrl-C, and is ending the run.
        ("interrupted", ctypes.c_bool),
        ("exit_status", ctypes.c_int32),
        # This is false when a caller of `pytest.main()` decides on the status.
        ("exits_with_status", ctypes.c_bool),
        # The watcher is to pass the stderr file on to the terminal.
        ("relays_stderr", ctypes.c_bool),
        # Descriptors 1 and 2 go to the shared files.
        ("captures", ctypes.c_bool),
        # The process had other threads when it last forked.
        ("forked_with_threads", ctypes.c_bool),
        # This holds the errno for as long as the journal lacks events.
        ("write_error", ctypes.c_int32),
        # The stderr file had this size when a subprocess last ended.
        ("others_output", ctypes.c_uint64),
        ("inbox_read", ctypes.c_uint64),
        # A death test's call is expected to die of this signal or kind.
        ("expects", ctypes.c_char * 32),
        ("_nodeid", ctypes.c_char * (_LONGEST_NODEID + 1)),
    )

    @property
    def nodeid(self) -> str | None:
        return str(self._nodeid, "utf-8", "replace") or None

    @property
    def expected_death(self) -> str | None:
        return str(self.expects, "ascii") if self.expects and self.phase == Phase.CALL else None

    @property
    def runs_users_code(self) -> bool:
        """Tell whether a process that starts now is the user's, and not ours or a plugin's such as an xdist worker."""
        return (Phase(self.phase).in_test or self.phase == Phase.COLLECT) and not self.delegated

    @property
    def has_reported(self) -> bool:
        return self.stage in (Stage.REPORTED, Stage.FINISHED, Stage.LEFT)

    @property
    def has_finished(self) -> bool:
        return self.stage in (Stage.FINISHED, Stage.GAVE_UP, Stage.LEFT)

    @property
    def means_to_exit(self) -> bool:
        return self.has_finished or self.stage == Stage.RETIRED

    def has_logged(self, phase: Phase) -> bool:
        return bool(self.logged >> phase & 1)

    def enter(self, phase: Phase, nodeid: str | None = None) -> None:
        """Note a new phase. Without `nodeid`, it belongs to the same test."""
        self.phase, self.others_output = phase, 0
        if nodeid is not None:
            self._nodeid = nodeid.encode("utf-8", "replace")[:_LONGEST_NODEID]

    def begin_test(self, nodeid: str, stage: Stage) -> None:
        self.await_test(nodeid)
        self.stage = stage

    def await_test(self, nodeid: str = "") -> None:
        """Forget the last test. The stage stays, since a process that waits for its turn may have left at Ctrl-C."""
        self.enter(Phase.SETUP, nodeid)
        self.attempt, self.logged, self.interactive = 0, 0, False
        self.test_began = time.monotonic()

    def begin_attempt(self) -> None:
        self.enter(Phase.SETUP)
        self.stage, self.logged = Stage.WORKING, 0
        self.attempt += 1

    def end_test(self) -> None:
        if self.stage == Stage.WORKING:
            self.stage = Stage.IDLE

    def finish(self) -> None:
        self.stage = Stage.FINISHED if self.has_reported else Stage.GAVE_UP

    def set_limit(self, seconds: float) -> None:
        # In this order, the watcher never sees the new limit with the old start.
        self.started = time.monotonic()
        self.limit = seconds


class WatcherState(ctypes.Structure):
    """The half of the page that the process's parent or watcher writes."""

    _fields_ = (
        ("forked_from_threads", ctypes.c_bool),
        # The process was started after a cancellation, only to write the reports.
        ("winds_up", ctypes.c_bool),
        # An isolated child is to ask for its next test, even if it was allowed to go ahead.
        ("recalls", ctypes.c_bool),
        # The process or one of its subprocesses is being read.
        ("inspecting", ctypes.c_bool),
        # The watcher has confirmed that it can read the process, on a system where the process must know that.
        ("attached", ctypes.c_bool),
        ("inbox_size", ctypes.c_uint64),
        # This is the kernel's count of kills for memory, as it was a little while ago.
        ("oom_kills", ctypes.c_int64),
        # This is the process's resident memory when it was last measured, or 0.
        ("resident_bytes", ctypes.c_uint64),
        # The process is to wait at its start until it is traced. This holds for its successors too.
        ("traces", ctypes.c_bool),
        # This completes "The process was not traced because", if tracing was wanted.
        ("why_untraced", ctypes.c_char * 256),
    )


class Status(ctypes.Structure):
    _fields_ = (("watcher", WatcherState), ("progress", Progress))
