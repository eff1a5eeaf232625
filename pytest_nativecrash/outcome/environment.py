"""Describes where a crash happened: the Python, the system, and the distributions that own the crashed code.

This reads the installed metadata directly. `importlib.metadata` makes an object of each file of each distribution,
and tests may mock it.
"""

from __future__ import annotations

import functools
import json
import platform
import re
import sys
import sysconfig
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

from ..analysis.blame import is_runner
from ..backend import backend
from ..installation import is_installed, split_package_path
from ..model import Crash, Environment
from ..process.debug_log import ignoring
from ..process.stdlib import open, os

_FIELD = re.compile(r"^(Name|Version): *(\S+)", re.MULTILINE)
_PROCESSOR = re.compile(r"^model name\s*: *(.+)", re.MULTILINE)

#: A distribution's name and version.
_Release = tuple[str, str]


def environment_of(crash: Crash) -> Environment:
    libraries = dict.fromkeys(frame.library for frame in crash.frames if frame.library)
    sources = (
        frame.file for frame in crash.frames if frame.language == "python" and frame.file and not is_runner(frame)
    )
    projects = _editable_projects(tuple(entry for entry in sys.path if isinstance(entry, str)))
    packages = dict(filter(None, map(_owner, libraries)))
    for path in (*libraries, *sources) if projects else ():
        # A virtual environment often lies inside a project's folder, and is no part of the project.
        if not is_installed(path) and (folders := [one for one in projects if _is_under(path, one)]):
            name, version = projects[max(folders, key=len)]
            packages[name] = version
    # Another program may be no Python, or another one.
    is_our_python = crash.process != "subprocess" or not crash.command or crash.command[0] == sys.executable
    return Environment(
        python=sys.version.partition(" ")[0] if is_our_python else None,
        platform=backend.describe(),
        packages=packages,
        editable=tuple(name for name in packages if name in dict(projects.values())),
        c_library=_c_library(),
        processor=_processor(),
    )


def _c_library() -> str | None:
    with ignoring(AttributeError, ValueError, OSError):  # Only glibc answers this.
        if version := os.confstr("CS_GNU_LIBC_VERSION"):
            return version
    return "musl" if "musl" in str(sysconfig.get_config_var("HOST_GNU_TYPE")) else None


@functools.cache
def _processor() -> str:
    """Name the architecture, and the model where the system tells it, since libraries choose their code by it."""
    found = _PROCESSOR.search(_text("/proc/cpuinfo", 4096))
    model = found[1].strip() if found else os.environ.get("PROCESSOR_IDENTIFIER")
    return f"{platform.machine()} ({model})" if model else f"{platform.machine()}"


@functools.lru_cache(maxsize=256)
def _owner(library: str) -> _Release | None:
    """Find the distribution that has installed a library."""
    installed = split_package_path(os.path.normpath(library))
    if not installed:
        return None
    folder, relative = installed[0], installed[1].replace("\\", "/")
    package = re.split(r"[./]", relative)[0].lower()
    for path in sorted(_files_in(folder, ".dist-info"), key=lambda path: package not in os.path.basename(path).lower()):
        if f"\n{relative}," in "\n" + _text(os.path.join(path, "RECORD")):
            return _release(os.path.join(path, "METADATA"))
    return None


@functools.lru_cache(maxsize=4)
def _editable_projects(search_path: tuple[str, ...]) -> dict[str, _Release]:
    """Map the source folder of each editable install to its release."""
    found = (each for folder in search_path for each in _editable_in(folder))
    return {os.path.realpath(project): release for project, metadata in found if (release := _release(metadata))}


def _editable_in(folder: str) -> Iterator[tuple[str, str]]:
    """Yield the source folder and the metadata file of each editable install in a folder of packages."""
    for path in _files_in(folder, ".dist-info"):
        if os.path.exists(origin_path := os.path.join(path, "direct_url.json")):
            with ignoring(ValueError, KeyError, TypeError):
                origin = json.loads(_text(origin_path))
                if origin["dir_info"]["editable"]:
                    # A Windows path has a slash before its drive letter.
                    project = re.sub(r"^/(?=[A-Za-z]:)", "", unquote(urlsplit(origin["url"]).path))
                    yield project, os.path.join(path, "METADATA")
    for path in _files_in(folder, ".egg-link"):  # `setup.py develop` leaves these.
        project = _text(path).partition("\n")[0]
        yield from ((project, os.path.join(info, "PKG-INFO")) for info in _files_in(project, ".egg-info"))


def _release(metadata_path: str) -> _Release | None:
    fields = dict(reversed(_FIELD.findall(_text(metadata_path))))
    return (fields["Name"], fields["Version"]) if len(fields) == 2 else None


def _is_under(path: str, folder: str) -> bool:
    try:
        real_path = os.path.realpath(path) if os.path.isabs(path) else ""
    except ValueError:  # A frame's file is any text, which this system may have no way to spell.
        return False
    return os.path.normcase(real_path).startswith(os.path.normcase(folder + os.sep))


def _files_in(folder: str, ending: str) -> list[str]:
    try:
        return [os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(ending)]
    except OSError:
        return []


def _text(path: str, size: int = -1) -> str:
    with ignoring(OSError), open(path, encoding="utf-8", errors="replace") as file:
        return file.read(size)
    return ""
