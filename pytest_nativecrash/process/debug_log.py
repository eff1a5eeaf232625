"""Leaves a line in pytest's `--debug` log for each fault of ours that must not stop the run."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from types import TracebackType

#: Each of these is given every line.
writers: list[Callable[[str], object]] = []


def log(text: str) -> None:
    for write in writers:
        write(text)


class ignoring(suppress):
    """Suppresses exceptions as `contextlib.suppress` does, and logs each."""

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        ignored = super().__exit__(kind, error, traceback)
        if ignored and traceback:
            log(f"ignored {error!r} at {traceback.tb_frame.f_code.co_filename}:{traceback.tb_lineno}")
        return ignored
