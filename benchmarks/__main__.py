"""Prints the tables of docs/benchmarks.md."""

from __future__ import annotations

import argparse
import os
import platform
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

from . import checks, latency, programs, ratios, scale
from .ratios import compare
from .suites import (
    FINAL_REPORT,
    FORKED,
    FRESH,
    GUARD,
    GUARD_FLOOR,
    GUARDED_WORKERS,
    INTERIM_REPORT,
    ISOLATE,
    MODULE_FLOOR,
    MODULES,
    PEER_ISOLATE,
    PEER_ISOLATED,
    PLAIN,
    TEST_FLOOR,
    TRACE,
    TWO_WORKERS,
    UNUSED,
    XDIST,
    Suite,
)

Benchmark = Callable[[Path], Iterator[str]]

_SLOW_CONFTEST = "import time\ntime.sleep(2)"


def restarts(folder: Path) -> Iterator[str]:
    suite = Suite(folder, 5000, 20, _SLOW_CONFTEST)
    healthy = Suite(folder.with_name("healthy"), 5000, 0, _SLOW_CONFTEST)
    healthy.seconds_to_collect()
    floors = {"floor: no crash, and a second import": lambda: healthy.seconds(PLAIN) + healthy.seconds_to_collect()}
    return compare("20 crashes in 5,000 tests, 2 s conftest", suite, XDIST, [GUARD], 3, floors)


def workers(folder: Path) -> Iterator[str]:
    suite = Suite(folder, 5000, 20, _SLOW_CONFTEST)
    return compare("the same on two workers", suite, TWO_WORKERS, [GUARDED_WORKERS, GUARD], 3)


RATIOS: dict[str, Benchmark] = {
    "overhead": lambda at: compare(
        "2,000 empty tests", Suite(at, 2000), PLAIN, [UNUSED, GUARD, GUARD_FLOOR, TRACE, XDIST], 15
    ),
    "overhead-tenfold": lambda at: compare("20,000 empty tests", Suite(at, 20_000), PLAIN, [GUARD, GUARD_FLOOR], 5),
    "interim": lambda at: compare("the same, with XML", Suite(at, 20_000), FINAL_REPORT, [INTERIM_REPORT], 3),
    "isolation": lambda at: compare(
        "500 tests, each isolated", Suite(at, 500), FORKED, [ISOLATE, TEST_FLOOR, PEER_ISOLATE], 7
    ),
    "modules": lambda at: compare("2,000 tests in 20 modules", Suite(at, 2000), PLAIN, [MODULES, MODULE_FLOOR], 11),
    "interpreters": lambda at: compare("20 tests, each isolated", Suite(at, 20), PEER_ISOLATED, [ISOLATE], 3),
    "crashes": lambda at: compare(
        "20 crashes in 40 tests", Suite(at, 40, 20), XDIST, [GUARD, FRESH, ISOLATE, FORKED], 5
    ),
    "restarts": restarts,
    "workers": workers,
    "checks": checks.cheap_checks,
    "valgrind": checks.valgrind_checks,
    "latency": lambda at: latency.fault_to_record(at, 5),
    "run": lambda at: programs.empty_script(at, 21),
}
GROWTH: dict[str, Benchmark] = {
    "scale-tenth": lambda at: scale.crashes(at, 2000),
    "scale": lambda at: scale.crashes(at, 20_000),
    "memory": lambda at: scale.memory_by_module(at, 20_000),
    "tree": programs.stuck_tree,
    "output": scale.output,
    "explain": lambda at: scale.explain(at, 100),
    "explain-tenfold": lambda at: scale.explain(at, 1000),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join([*RATIOS, *GROWTH])}")
    names = parser.parse_args().names or [*RATIOS, *GROWTH]
    if unknown := set(names) - RATIOS.keys() - GROWTH.keys():
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    packages = ("pytest", "pytest-xdist", "pytest-forked", "pytest-isolate", "pytest-isolated", "pystack")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}", end=", ")
    print(", ".join(f"{name} {version(name)}" for name in packages))
    with tempfile.TemporaryDirectory() as folder:
        for header, benchmarks in ((ratios.HEADER, RATIOS), (scale.HEADER, GROWTH)):
            if chosen := [name for name in benchmarks if name in names]:
                print("\n" + header)
            for name in chosen:
                for row in benchmarks[name](Path(folder, name).resolve()):
                    print(row, flush=True)


main()
