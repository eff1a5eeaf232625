"""A pytest plugin with only the forks and writes of each kind of protection, to show what those alone cost.

With `--floor=run` it forks once and writes each report to a file. With `module` or `test` it forks for each of these,
and the child reports nothing back. None of them survives a crash.
"""

from __future__ import annotations

import itertools
import os
import pickle
import sys
import tempfile

import pytest


class Journal:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        fields = report.nodeid, report.location, list(report.keywords), report.when, report.start, report.stop
        os.write(self._descriptor, pickle.dumps(fields))


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--floor", choices=("run", "module", "test"))


def pytest_configure(config: pytest.Config) -> None:
    if config.option.floor == "run":
        descriptor, path = tempfile.mkstemp()
        os.remove(path)
        config.pluginmanager.register(Journal(descriptor))
        if pid := os.fork():
            os._exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def pytest_runtestloop(session: pytest.Session) -> bool | None:
    floor = session.config.option.floor
    if floor == "run":
        return None
    for _, group in itertools.groupby(session.items, lambda item: item.path if floor == "module" else item):
        items = list(group)
        if pid := os.fork():
            os.waitpid(pid, 0)
            continue
        for item, nextitem in itertools.zip_longest(items, items[1:]):
            session.config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
        sys.stdout.flush()
        os._exit(0)
    return True
