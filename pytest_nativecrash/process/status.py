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
    #: After collection, in a process that is in no test, such as xdist's controller.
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
    #: Has run nothing of its own since it began to report an earlier crash.
    REENACTING = enum.auto()
    #: Between two tests.
    IDLE = enum.auto()
    #: Has executed another program before its first test.
    REPLACED = enum.auto()
    #: Leaves after a test that has spoiled it, so that a new process can go on.
    RETIRED = enum.auto()
    #: pytest has written its reports.
    REPORTED = enum.auto()
    #: pytest has returned `exit_status`, after writing its reports.
    FINISHED = enum.auto()
    #: pytest has returned without writing any, as after a usage error.
    GAVE_UP = enum.auto()
    #: Has nothing left to do but `_exit(0)`.
    LEFT = enum.auto()


class Progress(ctypes.Structure):
    """Written by the watched process."""

    _fields_ = (
        ("stage", ctypes.c_uint8),
        ("phase", ctypes.c_uint8),
        ("logged", ctypes.c_uint8),  # bit `1 << phase` for each phase of this attempt that was reported
        ("attempt", ctypes.c_uint32),  # counts reruns of the test, from 1
        ("started", ctypes.c_double),  # when the limit began, by time.monotonic()
        ("limit", ctypes.c_double),  # seconds allowed from then; 0 for no limit
        ("test_began", ctypes.c_double),  # by time.monotonic(); 0 before the first test
        ("borrowed_due", ctypes.c_double),  # when another plugin's limit is to be enforced; 0 for never
        ("borrowed_seconds", ctypes.c_double),
        ("borrowed_from", ctypes.c_char * 32),
        ("has_posted", ctypes.c_bool),  # it has posted to the inbox itself since it last read it
        ("probes_answered", ctypes.c_uint32),  # shows that Python still runs signal handlers
        ("delegated", ctypes.c_bool),  # it watches a child itself, which runs its test or an experiment
        ("interactive", ctypes.c_bool),  # at a debugger's prompt
        ("interrupted", ctypes.c_bool),  # has seen Ctrl-C and is winding up
        ("exit_status", ctypes.c_int32),
        ("exits_with_status", ctypes.c_bool),  # false when a caller of pytest.main() decides
        ("relays_stderr", ctypes.c_bool),  # the watcher is to pass the stderr file on
        ("captures", ctypes.c_bool),  # descriptors 1 and 2 go to the shared files
        ("forked_with_threads", ctypes.c_bool),  # true of its latest fork
        ("exit_address", ctypes.c_uint64),  # of `_exit`, for gdb's breakpoint
        ("write_error", ctypes.c_int32),  # the errno while the journal lacks events
        ("others_output", ctypes.c_uint64),  # the size of the stderr file when a subprocess last ended
        ("inbox_read", ctypes.c_uint64),
        ("expects", ctypes.c_char * 32),  # the signal or kind that a death test's call is to die of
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
        """Otherwise the processes that it starts are ours or a plugin's, such as xdist's workers."""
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
        """Without `nodeid`, it is the next phase of the same test."""
        self.phase, self.others_output = phase, 0
        if nodeid is not None:
            self._nodeid = nodeid.encode("utf-8", "replace")[:_LONGEST_NODEID]

    def begin_test(self, nodeid: str, stage: Stage) -> None:
        self.enter(Phase.SETUP, nodeid)
        self.stage, self.attempt, self.logged, self.interactive = stage, 0, 0, False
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
    """Written by the process's parent or watcher."""

    _fields_ = (
        ("forked_from_threads", ctypes.c_bool),
        ("winds_up", ctypes.c_bool),  # it was started after a cancellation, only to write the reports
        ("inspecting", ctypes.c_bool),  # it or one of its subprocesses is being read
        ("lost_gdb", ctypes.c_bool),
        ("inbox_size", ctypes.c_uint64),
        ("oom_kills", ctypes.c_int64),  # the kernel's count a little while ago
    )


class Status(ctypes.Structure):
    _fields_ = (("watcher", WatcherState), ("progress", Progress))
