"""What a watched process knows about its place in the tests that its stacks cannot show."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from .mailbox import Mailbox
from .shared_state import SharedState


class Doctest(NamedTuple):
    name: str
    file: str
    #: For each example, how many lines of the file come before it.
    offsets: tuple[int, ...]


class LeftThread(NamedTuple):
    """A non-daemon thread that is still running when pytest returns."""

    #: The kernel's id and Python's. A stack has the one or the other, depending on how it was taken.
    ids: tuple[int | None, int | None]
    name: str
    #: None for a thread that was started outside any test.
    nodeid: str | None


class Whereabouts(NamedTuple):
    doctest: Doctest | None = None
    subtest: str | None = None
    subtest_parameters: tuple[str, ...] | None = None
    threads: tuple[LeftThread, ...] = ()


def post_whereabouts(shared: SharedState, whereabouts: Whereabouts) -> None:
    """Replace what was posted before. It holds until the next test begins, so nothing needs to take it back."""
    mailbox = _mailbox(shared)
    mailbox.cut()
    mailbox.post((shared.progress.test_began, whereabouts))
    mailbox.close()


def read_whereabouts(shared: SharedState) -> Whereabouts:
    records, _ = _mailbox(shared).read()
    return next((posted for began, posted in records if began == shared.progress.test_began), Whereabouts())


def _mailbox(shared: SharedState) -> Mailbox:
    return Mailbox(partial(shared.path, "whereabouts"))
