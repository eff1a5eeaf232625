"""Many crashes, grouped by signature."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..model import Crash
from .safety import clip, printable

_TESTS_SHOWN = 5


def group(crashes: Iterable[Crash]) -> dict[str, list[Crash]]:
    """Signature -> its crashes, the most frequent first."""
    groups: dict[str, list[Crash]] = {}
    for crash in crashes:
        groups.setdefault(crash.signature, []).append(crash)
    return dict(sorted(groups.items(), key=lambda entry: -len(entry[1])))


def tests_of(crashes: list[Crash]) -> list[str]:
    """The first few tests of a group, then how many more there are."""
    names = list(dict.fromkeys(filter(None, map(_test_name, crashes))))
    if len(names) > _TESTS_SHOWN + 1:
        names[_TESTS_SHOWN:] = [f"and {len(names) - _TESTS_SHOWN} more"]
    return names


def table(crashes: Iterable[Crash]) -> Iterator[str]:
    yield "count  signature and tests"
    for signature, members in group(crashes).items():
        yield printable(f"{len(members):>5}  {clip(signature, 400)}")
        for name in tests_of(members):
            yield printable(f"         {name}")


def _test_name(crash: Crash) -> str:
    name = crash.nodeid or (f"({crash.phase})" if crash.phase else "")
    return f"{name} (subprocess)" if crash.process == "subprocess" else name
