"""Carries out `--native-crash-diagnose-from`: diagnoses an earlier run's crashes, in place of running the tests."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from dataclasses import replace

import pytest

from ..diagnose.session import diagnose_in_session
from ..diagnose.trials import file_of
from ..integration.hooks import outermost
from ..integration.options import override
from ..model import Context, Crash
from ..outcome.failure import DIAGNOSE
from ..outcome.stand_ins import log_error, log_reports, stand_in_reports
from ..process.journal import Death
from ..process.spec import Isolation
from ..process.stdlib import open, os
from ..report.files import loads
from ..report.headline import headline
from ..settings import SETTINGS
from .isolate.plan import isolation_of

_OPTION = "--native-crash-diagnose-from"


def earlier_crashes(config: pytest.Config) -> list[Crash]:
    """Read the earlier run's report. Raise a usage error if it is none."""
    settings = config.stash[SETTINGS]
    path = settings.diagnose_from or ""
    if settings.json_path and os.path.realpath(settings.json_path) == os.path.realpath(path):
        raise pytest.UsageError(f"{_OPTION}: this run would overwrite {path}; give --native-crash-json another path")
    try:
        with open(path, encoding="utf-8") as file:
            return loads(file.read())
    except OSError as error:
        raise pytest.UsageError(f"{_OPTION}: cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise pytest.UsageError(f"{_OPTION}: {path}: {error}") from None


class FromReport:
    """Reports each of those crashes as a failure again, which diagnoses it."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._name = os.path.basename(config.stash[SETTINGS].diagnose_from or "")
        # A subprocess's crash, or an error at shutdown, may stand in the report once for each process.
        distinct = {(crash.nodeid, crash.signature): crash for crash in earlier_crashes(config) if not crash.known}
        self._crashes = list(distinct.values())
        self._collected: dict[str, pytest.Item] = {}
        #: These files failed or were skipped as they were imported.
        self._uncollected: set[str] = set()
        config.stash[DIAGNOSE] = lambda crash, death: diagnose_in_session(config, crash, death)
        override(config, "alone")

    @outermost
    def pytest_collection(self) -> Generator[None, object, object]:
        """Collect only the files with those tests, unless the user has named some. The earlier run may have, too."""
        config = self._config
        if not config.option.file_or_dir:
            files = self._existing(file_of(crash.nodeid or "") for crash in self._crashes if Death(crash).in_test)
            config.args = [str(config.rootpath / file) for file in dict.fromkeys(files)] or config.args
        return (yield)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._uncollected.add(report.nodeid)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected[item.nodeid] = item

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if self._config.option.collectonly:
            return None
        selected = {item.nodeid for item in session.items}
        crashes = [crash for crash in self._crashes if not self._is_left_out(crash, selected)]
        session.testscollected = len(crashes)
        if reporter := self._config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(f"Crashes to diagnose from {self._name}: {len(crashes)}")
        for crash in crashes:
            if session.shouldfail or session.shouldstop:
                break
            self._report(crash)
        return True

    def _is_left_out(self, crash: Crash, selected: set[str]) -> bool:
        """Tell whether the user's paths or `-k` exclude a crash whose test may well exist."""
        if not Death(crash).in_test or crash.nodeid in selected:
            return False
        has_file = bool(self._existing([file_of(crash.nodeid or "")]))
        was_searched = any(file_of(nodeid) == file_of(crash.nodeid or "") for nodeid in self._collected)
        targets = self._config.option.file_or_dir
        is_beside_targets = targets and has_file and (not was_searched or any("::" in target for target in targets))
        return crash.nodeid in self._collected or bool(is_beside_targets)

    def _report(self, crash: Crash) -> None:
        config, item, in_test = self._config, self._collected.get(crash.nodeid or ""), Death(crash).in_test
        if crash.phase is None and crash.process is None:
            problem = "This crash was read from a log, so its test cannot be run again in the same way."
        elif crash.command and not crash.nodeid and crash.process != "subprocess":
            problem = "This crash is that of a program. Give it to: pytest-nativecrash run --check=LIST"
        elif in_test and item is None and file_of(crash.nodeid or "") in self._uncollected:
            problem = f"The file of {crash.nodeid} could not be collected here, so the test cannot be diagnosed."
        elif (in_test and item is None) or (crash.nodeid and not self._existing([file_of(crash.nodeid)])):
            problem = f"The test {crash.nodeid} no longer exists under {config.rootpath}, so it cannot be diagnosed."
        else:
            log_reports(config, stand_in_reports(config, self._death(crash, item)))
            return
        name = crash.nodeid or "pytest-nativecrash::record"
        log_error(config, name, f"{problem}\nIn {self._name} it is: {headline(crash)}")

    def _death(self, crash: Crash, item: pytest.Item | None) -> Death:
        context = crash.context or Context()
        files = set(self._existing({*map(file_of, context.earlier_tests), *context.imported_files}))
        context = replace(
            context,
            earlier_tests=tuple(nodeid for nodeid in context.earlier_tests if file_of(nodeid) in files),
            imported_files=tuple(file for file in context.imported_files if file in files),
        )
        notes = [f"This crash is from {self._name}. Only its diagnosis is from this run."]
        notes += [] if crash.context else ["That report does not list the tests that ran before it."]
        crash = replace(crash, context=context, verdict=None, experiments=(), notes=(*crash.notes, *notes))
        try:
            return Death(crash, isolation=isolation_of(item) if item else Isolation())
        except ValueError:  # The marker has become wrong, which an ordinary run reports.
            return Death(crash)

    def _existing(self, files: Iterable[str]) -> list[str]:
        """Keep the files that exist under the root folder. A report must not make us import any others."""
        is_inside = (file for file in files if not os.path.isabs(file) and ".." not in file.split("/"))
        return [file for file in is_inside if os.path.isfile(self._config.rootpath / file)]
