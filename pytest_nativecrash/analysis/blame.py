"""Chooses the native frame and the Python line that a crash is blamed on."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Sequence

from ..installation import is_in_standard_library, is_installed, package_of
from ..model import SUSPENDED, Frame, Thread, crashed_frames
from .frames import base_name
from .roles import Role, is_borrowed, is_standard_module, logs_fatal_error, role_of, runs_python

_PLUGIN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_RUNNER_FILES = re.compile(
    r"[/\\](?:_pytest|pluggy)[/\\]|[/\\](?:pytest|py\.test|runpy\.py|(?:pytest_rerunfailures|_hypothesis_\w+)\.py)$"
    r"|^<frozen runpy>$|^<string>$"
)
#: A project may have folders of these names too, so they count only among the installed packages.
_RUNNER_PACKAGES = ("pytest", "xdist", "execnet", "pytest_cov", "pytest_asyncio", "pytest_trio", "hypothesis")
#: How many frames of headers may lie between a fault and the author's frame that is blamed for it.
_NEAR = 12


def native_call(frames: Sequence[Frame]) -> list[Frame]:
    """Return the native frames between the fault and the nearest Python frame."""
    return list(itertools.takewhile(lambda frame: not runs_python(frame), frames))


def logging_depth(frames: Sequence[Frame]) -> int:
    """Count the innermost frames that only report a fatal error. In a stripped library some have no name."""
    inner = itertools.takewhile(lambda frame: not frame.function or role_of(frame) is Role.RUNTIME, frames)
    return max((depth for depth, frame in enumerate(inner, 1) if logs_fatal_error(frame)), default=0)


def suspects(frames: Sequence[Frame]) -> list[Frame]:
    """Return the frames that can be blamed, innermost first. The first is the culprit."""
    call = native_call(frames)
    extensions = [frame for frame in call[logging_depth(call) :] if role_of(frame) is Role.EXTENSION]
    if extensions:
        return _from_first(extensions, lambda frame: not is_borrowed(frame) and _is_authors(frame, extensions[0]))
    # The interpreter's loop is a suspect too when nothing else is.
    interpreter = [frame for frame in frames[: len(call) + 1] if role_of(frame) is Role.INTERPRETER]
    return _from_first(interpreter, is_standard_module)


def _from_first(frames: list[Frame], is_better: Callable[[Frame], bool]) -> list[Frame]:
    return frames[next((index for index, frame in enumerate(frames[: _NEAR + 1]) if is_better(frame)), 0) :]


def _is_authors(frame: Frame, innermost: Frame) -> bool:
    # A frame with no name says less than a header's, and one in another library is not the header's user.
    return frame is innermost or bool(frame.function and frame.library == innermost.library)


def culprit_of(frames: Sequence[Frame]) -> Frame | None:
    return next(iter(suspects(frames)), None)


def is_runner(frame: Frame) -> bool:
    """Tell whether this is a Python frame of pytest, of its plugins or of what started it."""
    file = frame.file or ""
    if frame.language != "python":
        return False
    return file.startswith(_PLUGIN_FOLDER) or package_of(file) in _RUNNER_PACKAGES or bool(_RUNNER_FILES.search(file))


def is_third_party(frame: Frame) -> bool:
    """Tell whether a Python frame's file is installed, or is no file at all, such as `<frozen os>`."""
    return (frame.file or "").startswith("<") or is_installed(frame.file or "")


def is_standard_library(frame: Frame) -> bool:
    return (frame.file or "").startswith("<frozen ") or is_in_standard_library(frame.file or "")


def is_users(frame: Frame, nodeid: str | None) -> bool:
    """Tell whether this is a Python frame of the user's code. A test file is the user's even when it is installed."""
    if frame.language != "python" or not frame.file:
        return False
    in_test_file = nodeid and base_name(frame.file) == base_name(nodeid.partition("::")[0])
    return bool(in_test_file) or not (is_runner(frame) or is_third_party(frame))


def runs_tests(thread: Thread) -> bool:
    return any(map(is_runner, thread.frames))


def python_location_of(threads: tuple[Thread, ...], nodeid: str | None) -> Frame | None:
    """Return the innermost line of the user's code in the crashed thread, or else in the test's thread."""
    waiting = sorted(threads, key=lambda thread: not runs_tests(thread))
    crashed = crashed_frames(threads)
    # What an event loop is waiting in says more than the line that started the loop.
    in_loop = itertools.takewhile(lambda frame: frame.function != "run_until_complete", crashed)
    awaiting = (thread.frames for thread in threads if thread.state == SUSPENDED)
    frames = itertools.chain(in_loop, *awaiting, crashed, *(thread.frames for thread in waiting))
    return next((frame for frame in frames if is_users(frame, nodeid)), None)
