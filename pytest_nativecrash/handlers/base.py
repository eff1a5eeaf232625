"""What a watched process asks of its handlers. Each kind does only those that it needs."""


class Handlers:
    def arm(self) -> None:
        """Again, after pytest has disabled faulthandler."""

    def reclaim(self) -> None:
        """Takes faulthandler's output back from pytest, without touching a handler."""

    def check(self) -> None:
        """After a test has closed our descriptors."""

    def catch_exit(self) -> None:
        """After libraries have been loaded."""

    def begin_test(self) -> None:
        """What the process has lived through so far is not to be blamed for this test's death."""

    def set_limit(self, seconds: float) -> None:
        """The watcher will end the process after this long; 0 for never."""

    def wait_if_dying(self) -> None:
        """Keeps a normal exit from overtaking a fault in another thread."""

    def wake_watcher(self) -> None:
        """After a change of the status that it waits for."""

    def take_leave(self) -> None:
        """Just before `_exit(0)`."""
