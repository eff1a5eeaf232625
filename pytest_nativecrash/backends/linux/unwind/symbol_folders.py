"""Names the frames of a saved record from debug files, which are matched by build id alone."""

from __future__ import annotations

import os
from dataclasses import replace

from ....analysis import analyse
from ....analysis.frames import base_name, with_pyx_names
from ....analysis.pyx_lines import in_pyx
from ....analysis.roles import Role, role_of
from ....evidence import Evidence
from ....model import Crash, Frame, Thread
from . import debug_info  # noqa: F401 (so that a missing pystack shows before any work)
from .symbols import Library, build_id_of


class SymbolFolders:
    def __init__(self, folders: list[str]) -> None:
        """Index the files under those folders. This raises OSError for one that cannot be listed."""
        # Only these folders were asked for, and libdw would turn to a server for what they lack.
        os.environ.pop("DEBUGINFOD_URLS", None)
        self._paths: dict[str, list[str]] = {}
        self._opened: dict[str, list[Library]] = {}
        for folder in folders:
            os.listdir(folder)
            paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in sorted(names))
            for path in filter(os.path.isfile, paths):
                if os.access(path, os.R_OK) and (build_id := build_id_of(path)):
                    self._paths.setdefault(build_id, []).append(path)

    def named(self, crash: Crash) -> Crash:
        threads = tuple(self._thread(thread) for thread in crash.threads)
        named = _analysed_again(crash, threads) if threads != crash.threads else crash
        culprit = named.culprit
        if culprit is None or culprit.line or not culprit.library:
            return named
        library = base_name(culprit.library)
        if not culprit.build_id:
            note = f"The report has no build id for {library}, so no debug file can be matched with it."
        elif culprit.build_id not in self._paths:
            note = f"No file under --symbols has the build id of {library}, {culprit.build_id}."
        else:
            note = f"The file under --symbols that matches {library} has no lines for this frame."
        return replace(named, notes=(*named.notes, note))

    def _thread(self, thread: Thread) -> Thread:
        frames: list[Frame] = []
        for index, frame in enumerate(thread.frames):
            # Only where a thread was interrupted is the offset not a return address.
            is_return = index > 0 and thread.frames[index - 1].function != "<signal handler called>"
            frames += [frame] if frame.line else self._frames(frame, is_return)
        return replace(thread, frames=tuple(with_pyx_names(frames)))

    def _frames(self, frame: Frame, is_return_address: bool) -> list[Frame]:
        # The stripped library may lie beside its debug file, so each file with that id is tried.
        if not frame.build_id or not frame.offset:
            return [frame]
        if frame.build_id not in self._opened:
            self._opened[frame.build_id] = [Library(path) for path in self._paths.get(frame.build_id, ())]
        for library in self._opened[frame.build_id]:
            function = library.function_at(int(frame.offset, 16) - is_return_address)
            frame = replace(frame, function=function or frame.function)
            calls = library.frames_at(frame, is_return_address)
            if calls[-1].line:
                return [in_pyx(call) for call in calls]
        return [frame]


def _analysed_again(crash: Crash, threads: tuple[Thread, ...]) -> Crash:
    """Choose the culprit again, since names may show that it was only a helper or the runtime.

    Frames that the first analysis passed over stay passed over.
    """
    named = replace(crash, threads=threads)
    if crash.culprit is None:
        return named
    place = crash.culprit.library, crash.culprit.offset
    start = next((n for n, frame in enumerate(named.frames) if (frame.library, frame.offset) == place), 0)
    kept = [frame for n, frame in enumerate(named.frames) if n >= start or role_of(frame) is not Role.EXTENSION]
    evidence = Evidence(
        crash.kind, signal=crash.signal, message=crash.message, threads=(Thread(crashed=True, frames=tuple(kept)),)
    )
    again = analyse(evidence, crash.nodeid)
    culprit = crash.culprit if again.culprit == replace(crash.culprit, source=None) else again.culprit
    advice = tuple(advice for advice in crash.advice if advice.id != "symbols" or not (culprit and culprit.line))
    return replace(named, kind=again.kind, culprit=culprit, signature=again.signature, advice=advice)
