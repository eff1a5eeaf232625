"""Finds and runs Apple's command-line tools, in ways that never open a dialog."""

from __future__ import annotations

import sys

from ...process.stdlib import os, shutil, subprocess

_ON_MACOS = sys.platform == "darwin"
# The other variables are meant for the tests. They could preload a sanitizer, break lldb's own Python, or name a
# symbol server.
_INHERITED = ("PATH", "HOME", "TMPDIR", "DEVELOPER_DIR", "LLDB_DEBUGSERVER_PATH")
_QUERY_SECONDS = 10
_RIGHT_TO_DEBUG = "system.privilege.taskport.debug"


class ToolError(Exception):
    """A tool is missing, was refused or has failed. The text is a clause that can follow "because"."""


def environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


def run(name: str, *arguments: str, seconds: float = _QUERY_SECONDS) -> tuple[int, str]:
    """Run a program that comes with macOS itself, and return its exit status and its output."""
    path = _system_program(name)
    if path is None:
        raise ToolError(f"{name} is not installed")
    try:
        done = subprocess.run(
            [path, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment(),
            timeout=seconds,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise ToolError(f"{name} did not finish within {seconds:g} s") from None
    except OSError as error:
        raise ToolError(f"{name} could not be started ({error.strerror})") from None
    return done.returncode, done.stdout.decode("utf-8", "replace")


def find_lldb() -> str:
    """Return the path of an lldb that may attach without asking for a password."""
    if not (_ON_MACOS or _system_program("xcode-select")):
        path = shutil.which("lldb")
        if path is None:
            raise ToolError("lldb is not installed")
        return path
    # /usr/bin/lldb is always there, and offers to install the developer tools if they are not.
    status, folder = run("xcode-select", "--print-path")
    path = os.path.join(folder.strip(), "usr", "bin", "lldb")
    if status or not os.path.isfile(path):
        raise ToolError("lldb is not installed (xcode-select --install)")
    # Without its option -u, this fails wherever the system would have to ask the user.
    if run("security", "authorize", _RIGHT_TO_DEBUG)[0]:
        raise ToolError("lldb may not attach without a password (sudo DevToolsSecurity -enable)")
    return path


def _system_program(name: str) -> str | None:
    return shutil.which(name, path="/usr/bin" if _ON_MACOS else None)
