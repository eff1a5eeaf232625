"""Keeps in a record what a later run needs to bring the crash back: the earlier tests, the seeds and the checks."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import pytest

from ..integration.options import invocation_of
from ..process.journal import Death

if TYPE_CHECKING:
    from ..model import Context, Crash

# A record may come from anywhere, so it can set nothing that loads code or writes a file.
_OPTION = re.compile(r"--(?:randomly-seed|hypothesis-seed|native-crash-check|native-crash-timeout)=[\w.,+-]+")
_VARIABLE = re.compile(r"(?:PYTHONHASHSEED|PYTHONMALLOC|PYTHONDEVMODE|MALLOC_CHECK_|MALLOC_PERTURB_)=\w+")
#: A process survives any number of findings, and each would otherwise list nearly all tests.
_TESTS_BEFORE_A_FINDING = 200


class Past:
    """Lists the tests that this process has begun itself, and the test files that it has imported."""

    def __init__(self) -> None:
        self.tests: list[str] = []
        self.files: dict[str, None] = {}


PAST = pytest.StashKey[Past]()


def with_context(config: pytest.Config, crash: Crash, death: Death | None) -> Crash:
    """Add the context to a crash of `death`, or without one to a crash that this process has survived."""
    from ..model import Context  # A run without a crash does not pay for this import.

    if crash.context:
        return crash
    past = config.stash.get(PAST, Past())
    if death is None:
        tests = [nodeid for nodeid in past.tests[-_TESTS_BEFORE_A_FINDING:] if nodeid != crash.nodeid]
    else:  # An isolated test's child may have begun as a copy of this process.
        tests = [*(past.tests if death.isolation else ()), *death.earlier]
    files = death.files if death and death.files and not death.isolation else tuple(past.files)
    invocation = (death and death.invocation) or invocation_of(config)
    variables = tuple(f"{name}={value}" for name, value in invocation.variables)
    return replace(
        crash, context=harmless(Context(tuple(tests), files, invocation.options_for(crash.nodeid), variables))
    )


def harmless(context: Context) -> Context:
    """Keep only the options and variables that are safe to take from a file."""
    options, variables = filter(_OPTION.fullmatch, context.options), filter(_VARIABLE.fullmatch, context.variables)
    return replace(context, options=tuple(options), variables=tuple(variables))
