"""Carries the measurements of pytest-benchmark, which keeps them in a list until the session ends."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import takewhile
from types import SimpleNamespace
from typing import Any

import pytest

from ...process.stdlib import os
from ..serialize import pack_value, unpack_value
from .base import Adapter

#: Our attribute on a measurement: its test, and what tells it from those of the test's other attempts.
_ORIGIN = "_native_crash_origin"


class Benchmark(Adapter):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._session: Any = getattr(config, "_benchmarksession", None)
        self._last_saved: Any = None

    def is_needed(self) -> bool:
        return self._session is not None and not self._session.disabled

    def before_fork(self) -> None:
        """Mark what this process has measured, which is not the child's to send."""
        self._claim_for(None)

    def save(self, item: pytest.Item, report: pytest.TestReport) -> Any:
        """Send the measurements after the call, in case the teardown crashes, and again if a fixture adds to them."""
        if not self._session.benchmarks:
            return None
        self._claim_for(item.nodeid)
        state = [_packed(measurement) for measurement in self._latest_of(item.nodeid)][::-1]
        if not state or state == self._last_saved:
            return None
        self._last_saved = state
        return state

    def restore(self, state: Any) -> None:
        self._claim_for(None)
        for measurement in map(_unpacked, state):
            origin = getattr(measurement, _ORIGIN)
            earlier = [other for other in self._latest_of(origin[0]) if getattr(other, _ORIGIN) == origin]
            if earlier:
                vars(earlier[0]).update(vars(measurement))
            else:
                self._session.benchmarks.append(measurement)

    def _claim_for(self, nodeid: str | None) -> None:
        for measurement in takewhile(lambda one: not hasattr(one, _ORIGIN), reversed(self._session.benchmarks)):
            setattr(measurement, _ORIGIN, (nodeid, os.getpid(), id(measurement)))

    def _latest_of(self, nodeid: str) -> Iterator[Any]:
        return takewhile(lambda one: getattr(one, _ORIGIN)[0] == nodeid, reversed(self._session.benchmarks))


def _packed(measurement: Any) -> Any:
    fields = {name: value for name, value in vars(measurement).items() if name not in ("stats", "fixture")}
    # The timer may be a lambda, and only its name is shown.
    fields["options"] = {name: getattr(value, "__name__", value) for name, value in measurement.options.items()}
    profile = fields.pop("cprofile_stats", None)
    return pack_value((fields, measurement.has_error, profile and profile.stats)), list(measurement.stats.data)


def _unpacked(packed: Any) -> Any:
    details, times = packed
    fields, has_error, profile = unpack_value(details)
    module = sys.modules["pytest_benchmark.stats"]
    measurement = object.__new__(module.Metadata)
    vars(measurement).update(fields, stats=module.Stats(), fixture=SimpleNamespace(has_error=has_error))
    measurement.cprofile_stats = profile and SimpleNamespace(stats=profile)
    measurement.stats.data.extend(times)
    return measurement
