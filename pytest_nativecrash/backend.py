"""The one seam between this package and the operating system.

Each folder in `backends/` implements `Backend` for one system. The rest of the package uses `backend`, and asks what
it can do, never which system it is.
"""

from __future__ import annotations

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import mmap
    from collections.abc import Callable, Collection, Mapping, Sequence
    from contextlib import AbstractContextManager

    from .evidence import Evidence
    from .model import Crash
    from .process.cancel import Cancellation
    from .process.channel import Contact
    from .process.launcher import WatchOptions
    from .process.shared_state import SharedState
    from .process.spec import Isolation
    from .process.watcher import Watched


class Handlers:
    """What a watched process does to prepare for its death. A backend overrides the methods that it needs."""

    #: Whether a fault makes the process wait until its watcher has read it.
    waits_for_watcher = False

    def arm(self) -> None:
        """Install the handlers again, after pytest has disabled faulthandler."""

    def disarm(self) -> None:
        """Let a fork of ours, whose crash is expected, die at once and unread."""

    def reclaim(self) -> None:
        """Take faulthandler's output back from pytest, without touching a handler."""

    def check(self) -> None:
        """Repair what a test has undone, such as by closing our descriptors."""

    def catch_exit(self) -> None:
        """Get ahead of the exit handlers of the libraries that have been loaded so far."""

    def begin_test(self) -> None:
        """Forget what the process has lived through, so that it is not blamed for this test's death."""

    def set_limit(self, seconds: float) -> None:
        """Prepare for being ended by the watcher after this long. 0 means never."""

    def cancel_timed_dump(self) -> None:
        """Cancel the dump that pytest or a test has asked for with `faulthandler.dump_traceback_later`."""

    def wait_if_dying(self) -> None:
        """Keep a normal exit from overtaking a fault in another thread."""

    def before_exit(self) -> None:
        """Tell the watcher, where that saves time, that nothing is left to do but `_exit(0)`."""


class DumpListener(Protocol):
    """The place to which the children's faulthandler writes. It exists before the first of them starts."""

    address: str

    def close(self) -> None: ...


class Monitor(Protocol):
    """The system's part of a watcher: it notices that a process is dying, and takes its stacks."""

    #: The watcher's child and the processes that have joined it, by pid. The monitor removes those that are gone.
    watched: dict[int, Watched]
    #: How long after its time limit a process may need to write its own stacks.
    grace_seconds: float

    def take_on(self, watched: Watched) -> None:
        """Start to watch a process that has just been added to `watched`."""

    def admit(self, watched: Watched) -> None:
        """Attach to a process that has asked to join. It waits until this returns."""

    def trace_worker(self, pid: int) -> None:
        """Trace a subprocess of a watched process, which has asked for it and waits until this returns."""

    def forget(self, pid: int) -> None:
        """Let go of a process that is no longer watched."""

    def wait(self, descriptors: Sequence[int], seconds: float) -> None:
        """Wait until one of the sockets has input, a process has ended or been dealt with, or the time is up."""

    def tick(self) -> None:
        """Look for what no event announces. This is called four times a second."""

    def send(self, pid: int, signal: int) -> None:
        """Pass a signal on, where the system has signals."""

    def has_own_subprocesses(self, watched: Watched) -> bool:
        """Tell whether processes that the running test has started are still alive."""

    def read_subprocesses(self, watched: Watched, known: Evidence) -> Evidence:
        """Post the stacks of a stuck process's subprocesses, and return `known` with what is to be said of them."""

    def end_stuck(self, watched: Watched, known: Evidence) -> None:
        """Take the stacks of a process that is out of time, post the observation, and kill it."""

    def release_all(self) -> None:
        """Let go of all processes, once the watcher's child has ended."""

    def close(self) -> None:
        """End the helper programs."""

    def disown(self) -> None:
        """In a forked child, let go of what belongs to the watching parent."""


class ProcessState(Protocol):
    """A snapshot of this process, taken before any conftest."""

    def find_fork_hazard(self, harmless_descriptors: Collection[int]) -> str | None:
        """Name something that the process has gained since, and that a fork would lose or share."""


class Symbols(Protocol):
    def named(self, crash: Crash) -> Crash:
        """Return the crash with the names and lines that the debug files give."""


class Terminal(Protocol):
    """A pseudo-terminal that stands in for the one behind our standard error."""

    #: Our descriptor and the program's.
    ends: tuple[int, int]

    def copy_size(self) -> None: ...

    def copy_modes(self) -> None: ...


class Backend(Protocol):
    #: Whether a forked child is safe to run tests in.
    can_fork: bool
    #: Whether processes end by POSIX signals, and can be sent them.
    has_signals: bool
    #: Whether `select` works on pipes, and a pipe can be told from another by its inode.
    can_poll_pipes: bool
    #: Whether gdb can attach, save cores and open a prompt.
    can_use_gdb: bool
    #: Whether a core can be saved without gdb, as a minidump is on Windows.
    can_dump_memory: bool
    #: Whether the tests can be traced from the start without gdb.
    can_trace: bool
    #: Whether a test could make this process another user's, to whom our folder is closed.
    may_change_user: bool
    #: A signal that programs do not use, if there is one.
    spare_signal: int | None
    #: The shell that advised commands are written for: "posix" or "powershell".
    shell: str
    #: Completes "There are no native frames because", for a death of which nothing else is known.
    why_no_frames: str

    def describe(self) -> str:
        """Name the system and its version, for the record."""

    # Inside a watched process

    def arm(self, shared: SharedState, contact: Contact | None) -> Handlers:
        """Prepare this process for its death. Without a `contact`, no watcher can read it."""

    def armed_environment(self, contact: Contact, env: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
        """Add to the `env` of a `Popen` what arms a Python program. The program removes that as it starts."""

    def limited(self, isolation: Isolation) -> AbstractContextManager[str | None]:
        """Apply the marker's resource limits within a block. Gives the reason if the system refuses one."""

    def thread_count(self) -> int:
        """Count this process's threads, native ones included. This is 1 where that is unknown."""

    def work_of_other_threads(self) -> int | None:
        """Give a number that changes whenever another thread of this process runs, or None if the system has none."""

    def flush_c_streams(self) -> None:
        """Write out what C code has printed, so that a fork does not write it again."""

    def fork_hazard(self) -> str | None:
        """Name the runtime in this process that a forked child could not use, if there is one."""

    def snapshot(self, own_folder: str) -> ProcessState:
        """Take a snapshot for a restart by fork. Files in `own_folder` are ours."""

    # Watching

    def interpreter(self) -> tuple[str, dict[str, str]]:
        """Give the program and the extra variables that start this Python as a direct child of ours."""

    def restoring_native_handler(self, signal: int) -> AbstractContextManager[None]:
        """Put a signal's handler back after a block, even if native code has set it and Python does not know it."""

    def channel_address(self) -> str | int:
        """Give a name for a new Unix socket, or 0 for a free port on the loopback interface."""

    def listen_for_dumps(self) -> DumpListener | None:
        """Open a listener, unless faulthandler writes to a file on this system."""

    def monitor(self, listener: DumpListener | None, options: WatchOptions, cancellation: Cancellation) -> Monitor: ...

    def import_ahead(self) -> None:
        """Import all that reading a crash needs, before a fixture can fake the file system."""

    def decode_exit(self, evidence: Evidence, returncode: int, shared: SharedState) -> Evidence:
        """Add what a process's exit status tells to what its watcher has seen."""

    def with_late_stacks(self, crash: Crash, on_wait: Callable[[str], object]) -> Evidence | None:
        """Give a crash's evidence anew if the system has since written its own report of it, and otherwise None.

        This may wait for that report, and then calls `on_wait` with a message for the user.
        """

    def end_tree(self, pid: int, folder: str) -> None:
        """Kill the processes that a dead one has started. `folder` holds its output files."""

    def is_alive(self, pid: int) -> bool: ...

    def resident_bytes(self, pid: int) -> int | None:
        """Measure a process's resident memory, or give None. Under a memory limit this is called 50 times a second."""

    def heeds(self, pid: int, signal: int) -> bool:
        """Tell whether that process is known to handle `spare_signal`, and not to ignore the given one."""

    def is_deadlocked(self, pid: int) -> bool:
        """Tell whether each thread of that process is known to wait for another, with no timeout."""

    def symbols_in(self, folders: Sequence[str]) -> Symbols:
        """Index the debug files in those folders. Raises ImportError where they cannot be read."""

    # Files

    def map_shared(self, path: str, size: int) -> mmap.mmap:
        """Map memory that all processes share who name this file."""

    def path_of_descriptor(self, pid: int, number: int) -> str | None:
        """Give a path that opens the file behind a process's descriptor, even if that file has been removed."""

    def move_up(self, descriptor: int, lowest: int) -> int:
        """Renumber a descriptor to `lowest` or above, if that is possible, and return its number."""

    def free_start_of(self, descriptor: int, size: int) -> None:
        """Give the disk space of a file's first bytes back, if the offsets of the rest can stay as they are."""

    def new_terminal(self) -> Terminal | None:
        """Open a pseudo-terminal if our standard error is a terminal."""


def _name_of_system() -> str:
    if sys.platform == "win32":
        return "windows"
    # The variable lets Linux test the backend for macOS, or the one for systems that have none of their own.
    if chosen := os.environ.get("PYTEST_NATIVECRASH_PORTABLE"):
        return "macos" if chosen == "macos" else "portable"
    if sys.platform == "darwin":
        return "macos"
    is_linux = sys.platform == "linux" and os.uname().machine in ("x86_64", "aarch64") and sys.maxsize > 2**32
    return "linux" if is_linux else "portable"


backend: Backend = importlib.import_module(f".backends.{_name_of_system()}", __package__).BACKEND
