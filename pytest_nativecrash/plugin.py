"""The hooks that pytest loads in every run. The rest is imported only when a flag, a marker or a crash calls for it."""

from __future__ import annotations

import random
from collections.abc import Callable, Generator

import pytest

from . import hookspecs
from .integration.early import UNSEEDED_RANDOM, do_not_rewrite_us
from .settings import SETTINGS, add_options, resolve

_MARKER = (
    "isolate(timeout=None, mem_limit=None, cpu_limit=None, *, start='auto', env=None, expect=None, match=None, "
    "scope='function', inherit=None): "
    "run this test in a process of its own, so that a native crash fails only this test"
)
_ON_CAPTURE = pytest.StashKey[Callable[[], None]]()


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)
    do_not_rewrite_us(pluginmanager)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None]:
    """Start the guard here, so that it forks before capture, coverage and any conftest are loaded."""
    early_config.stash[UNSEEDED_RANDOM] = random.getstate()
    settings = early_config.stash[SETTINGS] = resolve(early_config, early_config.known_args_namespace)
    if settings.guard or settings.json_path or early_config.pluginmanager.has_plugin("nativecrash-spec"):
        from .startup import start

        if recorder := start(early_config, args):
            early_config.stash[_ON_CAPTURE] = recorder.keep_output
    return (yield)


@pytest.hookimpl(specname="pytest_load_initial_conftests", tryfirst=True)
def pytest_load_initial_conftests_under_capture(early_config: pytest.Config) -> None:
    if _ON_CAPTURE in early_config.stash:
        early_config.stash[_ON_CAPTURE]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)
    if SETTINGS not in config.stash:
        config.stash[UNSEEDED_RANDOM] = random.getstate()
        settings = config.stash[SETTINGS] = resolve(config, config.option)
        if settings.guard:
            raise pytest.UsageError(
                "--native-crash must start before any conftest, so a conftest cannot load it. "
                "Install pytest-nativecrash, or pass -p pytest_nativecrash."
            )
        if settings.json_path:
            from .startup import start

            start(config, [])


@pytest.hookimpl(trylast=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    # A guarded run has its dispatcher already.
    if not session.config.stash[SETTINGS].guard and any(item.get_closest_marker("isolate") for item in session.items):
        from .runners.dispatch import dispatcher_of

        dispatcher_of(session.config)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config) -> None:
    """Gather the workers' records even without a flag, since the controller cannot know whether a test is marked."""
    from .outcome.results import results_of

    results_of(config)
    if config.stash[SETTINGS].guard:
        from .startup import control_workers

        control_workers(config)
