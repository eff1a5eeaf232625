"""Refuses, before any test runs, a release that lacks some of the private API that this package uses."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import pytest

from .adapters.coverage import current_measurement
from .adapters.reporters import teamcity_reporter


def _module(name: str, _: pytest.Config) -> Any:
    return sys.modules.get(name)


def _plugin(name: str, config: pytest.Config) -> Any:
    return config.pluginmanager.get_plugin(name)


def _test_function(config: pytest.Config) -> Any:
    """Find a test function that has fixtures."""
    items = getattr(_plugin("session", config), "items", ())
    return next((item for item in items if isinstance(item, pytest.Function) and item.fixturenames), None)


def _fixture(config: pytest.Config) -> Any:
    item = _test_function(config)
    return item and next((definitions[0] for definitions in item._fixtureinfo.name2fixturedefs.values()), None)


def _captured_output(config: pytest.Config) -> Any:
    manager = _plugin("capturemanager", config)
    return manager._global_capturing.out if manager and manager._method == "fd" and manager._global_capturing else None


def _each_scheduler(config: pytest.Config) -> Any:
    if _plugin("dsession", config) and config.option.dist == "each":
        return sys.modules["xdist.scheduler"].EachScheduling(config)
    return None


#: The distribution, how to find an object of it, and the attributes that we use. What is not there is not needed.
_USED: tuple[tuple[str, Callable[[pytest.Config], Any], str], ...] = (
    ("pluggy", attrgetter("pluginmanager.hook.pytest_runtest_protocol"), "_hookexec"),
    ("pytest", lambda config: config, "_inicache"),
    # pytest 8 makes this parser only once the conftests have added their options.
    ("pytest", partial(_plugin, "session"), "config._parser.optparser._option_string_actions"),
    ("pytest", partial(_module, "_pytest.runner"), "pytest_runtest_protocol check_interactive_exception"),
    ("pytest", partial(_module, "_pytest.skipping"), "evaluate_xfail_marks xfailed_key"),
    ("pytest", partial(_module, "_pytest.junitxml"), "LogXML.node_reporter xml_key"),
    ("pytest", partial(_module, "_pytest._code.code"), "ReprEntryNative ReprExceptionInfo ReprFileLocation"),
    ("pytest", _test_function, "session._setupstate.stack session._setupstate.teardown_exact session._fixturemanager"),
    ("pytest", _test_function, "_fixtureinfo.name2fixturedefs _request _initrequest _report_sections"),
    ("pytest", _fixture, "_finalizers cached_result"),
    ("pytest", partial(_plugin, "capturemanager"), "_method _global_capturing item_capture"),
    ("pytest", _captured_output, "_state tmpfile targetfd EMPTY_BUFFER"),
    ("pytest", partial(_plugin, "logging-plugin"), "report_handler log_file_handler"),
    ("pytest", partial(_plugin, "terminalreporter"), "_tw._file"),
    ("pytest", lambda config: getattr(config, "_tmp_path_factory", None), "_basetemp"),
    ("pytest-xdist", partial(_plugin, "dsession"), "_max_worker_restart handle_crashitem queue worker_testreport"),
    ("pytest-xdist", partial(_plugin, "dsession"), "worker_collectionfinish worker_logstart worker_logfinish"),
    ("pytest-xdist", partial(_plugin, "dsession"), "worker_runtest_protocol_complete"),
    ("pytest-xdist", _each_scheduler, "_started _removed2pending"),
    ("pytest-timeout", partial(_module, "pytest_timeout"), "is_debugging timeout_sigalrm timeout_timer"),
    ("pytest-cov", partial(_plugin, "_cov"), "cov_controller options"),
    ("coverage", lambda _: current_measurement(), "_collector.flush_data _data._reset _data._start_using _data._pid"),
    (
        "allure-pytest",
        partial(_plugin, "allure_listener"),
        "_cache.get _cache.pop allure_logger.close_test allure_logger.get_test",
    ),
    ("pytest-benchmark", lambda config: getattr(config, "_benchmarksession", None), "benchmarks disabled"),
    ("teamcity-messages", teamcity_reporter, "teamcity.output"),
    ("syrupy", lambda config: getattr(config, "_syrupy", None), "_selected_items flush_snapshot_write_queue"),
)


def check_private_api(config: pytest.Config) -> None:
    """Raise a usage error if something is missing. Once the session has started there is more to look at."""
    for distribution, find, names in _USED:
        owner = find(config)
        for name in names.split() if owner is not None else ():
            try:
                attrgetter(name)(owner)
            except AttributeError:
                from importlib.metadata import version

                raise pytest.UsageError(
                    f"pytest-nativecrash does not work with {distribution} {version(distribution)}, which has no "
                    f"{getattr(owner, '__name__', type(owner).__name__)}.{name}. "
                    f"Upgrade pytest-nativecrash, or install an earlier {distribution}."
                ) from None
