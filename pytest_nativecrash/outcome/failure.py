"""Puts crashes into a pytest report: as records in `native_crashes`, and as text for people."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pytest

from ..analysis.masking import masked
from ..integration.options import invocation_of
from ..integration.reporting import plain_longrepr, prepend_to_longrepr
from ..model import Advice, Crash
from ..process.journal import Death
from ..report import text
from ..report.headline import headline
from ..report.lines import SECTION, is_own_death, printable
from .context import with_context
from .known import apply_to_report, excuses, xfail_reason
from .records import secrets_of_run

#: This is set where crashes are to be diagnosed before they are reported.
DIAGNOSE = pytest.StashKey[Callable[[Crash, Death | None], Crash]]()


def attach(config: pytest.Config, report: Any, crashes: Sequence[Crash], death: Death | None = None) -> None:
    """Add crashes to a report, which becomes an xfail if they are known. A death comes first in `crashes`."""
    # This process has loaded the conftests, so it may know secrets that the one which made the records did not.
    secrets = secrets_of_run(invocation_of(config), death.isolation if death else None)
    if not report.passed:
        crashes = [with_context(config, crash, death) for crash in crashes]
    crashes = [_with_added_advice(config, masked(crash, secrets), secrets) for crash in crashes]
    crashes = apply_to_report(config, report, crashes)
    if report.passed and is_own_death(crashes[0]):
        crashes[0] = replace(crashes[0], known="the test expects it")
    if report.failed and DIAGNOSE in config.stash:
        crashes = [crash if crash.known else config.stash[DIAGNOSE](crash, death) for crash in crashes]
    skips_file = isinstance(report, pytest.CollectReport) and excuses(config, report, crashes)
    report.native_crashes = [*getattr(report, "native_crashes", ()), *(crash.to_json() for crash in crashes)]
    root = str(config.invocation_params.dir)
    body = text.body(crashes, config.getoption("verbose", 0) >= 2, root)
    first = crashes[0]
    if skips_file:  # pytest has no xfail for a collection.
        report.outcome, report.longrepr = "skipped", (report.nodeid, 1, xfail_reason(first))
    elif isinstance(report, pytest.CollectReport):
        # This is a plain string, by which xdist sees that its workers mean the same error.
        report.longrepr = body if is_own_death(first) else f"{report.longrepr}\n\n{body}"
    elif is_own_death(first) and not report.passed:
        where = first.python_location
        path, line = (where.file, where.line) if where else (report.location[0], (report.location[1] or 0) + 1)
        report.longrepr = plain_longrepr(body, path or "", line or 0, headline(first))
    elif report.failed and hasattr(report.longrepr, "addsection"):
        if findings := "\n".join(line.text for line in text.findings(first, root)):
            prepend_to_longrepr(report.longrepr, printable(findings))
        report.longrepr.addsection(SECTION, body)
    elif report.failed:
        report.longrepr = f"{report.longrepr}\n\n{body}"
    else:
        report.sections.append((SECTION, body))


def _with_added_advice(config: pytest.Config, crash: Crash, secrets: set[str]) -> Crash:
    try:
        added = []
        for answer in config.hook.pytest_nativecrash_advice(crash=crash, config=config):
            added += [answer] if isinstance(answer, Advice) else list(answer)
        for advice in added:
            if not isinstance(advice, Advice) or not isinstance(advice.text, str):
                raise TypeError(f"expected a pytest_nativecrash.Advice with a text, got {advice!r}")
    except Exception as error:
        note = f"A pytest_nativecrash_advice hook failed: {error!r}"
        return masked(replace(crash, notes=(*crash.notes, note)), secrets)
    return masked(replace(crash, advice=(*added, *crash.advice)), secrets) if added else crash
