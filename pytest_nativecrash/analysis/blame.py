"""The native frame and the Python line that a crash is put down to."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence

from ..model import Frame, Thread, crashed_frames
from .names import base_name
from .roles import Role, logs_fatal_error, role_of, runs_python

_PLUGIN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_RUNNER_FILES = re.compile(
    r"[/\\](?:_pytest|pluggy|(?:site|dist)-packages[/\\](?:pytest|xdist|execnet|pytest_cov))[/\\]"
    r"|[/\\](?:pytest|py\.test|runpy\.py|pytest_rerunfailures\.py)$|^<frozen runpy>$|^<string>$"
)
_INSTALLED_FILES = re.compile(r"[/\\](?:site|dist)-packages[/\\]|[/\\]lib(?:64)?/python\d[\d.t]*/|\\Lib\\|^<")


def native_call(frames: Sequence[Frame]) -> list[Frame]:
    """The native frames between the fault and the nearest Python frame."""
    return list(itertools.takewhile(lambda frame: not runs_python(frame), frames))


def logging_depth(frames: Sequence[Frame]) -> int:
    """How many of the innermost frames only report a fatal error. In a stripped library some have no name."""
    inner = itertools.takewhile(lambda frame: not frame.function or role_of(frame) is Role.RUNTIME, frames)
    return max((depth for depth, frame in enumerate(inner, 1) if logs_fatal_error(frame)), default=0)


def suspects(frames: Sequence[Frame]) -> list[Frame]:
    """The frames that can be blamed, innermost first. The first is the culprit."""
    call = native_call(frames)
    extensions = [frame for frame in call[logging_depth(call) :] if role_of(frame) is Role.EXTENSION]
    if extensions:
        return extensions
    # The interpreter's loop is a suspect too when nothing else is.
    return [frame for frame in frames[: len(call) + 1] if role_of(frame) is Role.INTERPRETER]


def culprit_of(frames: Sequence[Frame]) -> Frame | None:
    return next(iter(suspects(frames)), None)


def is_runner(frame: Frame) -> bool:
    """A Python frame of pytest, its plugins or what started it."""
    file = frame.file or ""
    return frame.language == "python" and (file.startswith(_PLUGIN_FOLDER) or bool(_RUNNER_FILES.search(file)))


def python_location_of(threads: tuple[Thread, ...], nodeid: str | None) -> Frame | None:
    """The innermost line of the user's code in the crashed thread, or else in the test's thread."""
    test_file = base_name(nodeid.partition("::")[0]) if nodeid else None
    waiting = sorted(threads, key=lambda thread: not any(map(is_runner, thread.frames)))
    for frame in itertools.chain(crashed_frames(threads), *(thread.frames for thread in waiting)):
        if frame.language != "python" or not frame.file:
            continue
        # A test file is the user's even when it is installed.
        if base_name(frame.file) == test_file or not (is_runner(frame) or _INSTALLED_FILES.search(frame.file)):
            return frame
    return None
