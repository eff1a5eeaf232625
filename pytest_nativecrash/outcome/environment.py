"""Which releases a crash happened in."""

from __future__ import annotations

import functools
import re
import sys
import sysconfig

from ..model import Crash, Environment
from ..system.debug_log import ignoring
from ..system.stdlib import open, os

_INSTALLED = re.compile(r"(.*[/\\](?:site|dist)-packages)[/\\](.+)")
_FIELD = re.compile(r"^(Name|Version): *(\S+)", re.MULTILINE)


def environment_of(crash: Crash) -> Environment:
    libraries = dict.fromkeys(frame.library for frame in crash.frames if frame.library)
    owners = filter(None, map(_owner, libraries))
    # Another program may be no Python, or another one.
    is_our_python = crash.process != "subprocess" or not crash.command or crash.command[0] == sys.executable
    return Environment(sys.version.partition(" ")[0] if is_our_python else None, _platform(), dict(owners))


def _platform() -> str:
    if sys.platform != "linux":
        return sysconfig.get_platform()
    system = os.uname()
    libc = ""
    with ignoring(ValueError, OSError):
        libc = os.confstr("CS_GNU_LIBC_VERSION") or ""
    return f"linux-{system.machine} {system.release} {libc}".strip()


@functools.lru_cache(maxsize=256)
def _owner(library: str) -> tuple[str, str] | None:
    """Not `importlib.metadata`, which makes an object of each file of each distribution, and which tests may mock."""
    installed = _INSTALLED.fullmatch(os.path.normpath(library))
    if not installed:
        return None
    folder, relative = installed[1], installed[2].replace("\\", "/")
    package = re.split(r"[./]", relative)[0].lower()
    with ignoring(OSError):
        names = [name for name in os.listdir(folder) if name.endswith(".dist-info")]
        for name in sorted(names, key=lambda name: package not in name.lower()):
            if f"\n{relative}," in "\n" + _text(os.path.join(folder, name, "RECORD")):
                fields = dict(reversed(_FIELD.findall(_text(os.path.join(folder, name, "METADATA")))))
                return (fields["Name"], fields["Version"]) if len(fields) == 2 else None
    return None


def _text(path: str) -> str:
    with ignoring(OSError), open(path, encoding="utf-8", errors="replace") as file:
        return file.read()
    return ""
