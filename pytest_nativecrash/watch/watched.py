"""What a watcher keeps in mind about one process."""

from __future__ import annotations

from dataclasses import dataclass

from ..ipc.shared_state import SharedState


@dataclass
class Watched:
    pid: int
    shared: SharedState
    #: Its death is in the mailbox already.
    observed: bool = False
    interrupt_forwarded: bool = False
    kill_at: float = 0
    #: How much of its stderr file has been passed on.
    relayed: int = 0
    gdb_trouble: str | None = None
    #: The start of a limit, and the seconds since then that went into reading subprocesses.
    excused: tuple[float, float] = (0, 0)
    endless_wait: tuple[str, ...] | None = None
    waiting_since: float = 0

    @property
    def seconds_excused(self) -> float:
        return self.excused[1] if self.excused[0] == self.shared.progress.started else 0

    def excuse(self, seconds: float) -> None:
        self.excused = self.shared.progress.started, self.seconds_excused + seconds
