"""The options of pytest and other plugins that a second pytest of the run, or a rerun by hand, must not share.

They are listed by the module that defines them, since a project may have an option of the same name.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import NamedTuple

import pytest

from ..system.stdlib import os
from .hooks import outermost


class Options(NamedTuple):
    """Each field names argparse destinations."""

    #: Left out of a rerun command: they pick tests, spread them, or say how to report them.
    not_in_rerun: str = ""
    #: Values for a process that goes on with a run that another has begun.
    continuing: dict[str, object] = {}  # noqa: RUF012
    #: For an xdist worker, which may replace another.
    worker: dict[str, object] = {}  # noqa: RUF012
    #: For a process that runs no worker.
    alone: dict[str, object] = {}  # noqa: RUF012
    #: For a new interpreter that runs the tests that it is told, and writes none of the user's reports.
    selected: dict[str, object] = {}  # noqa: RUF012
    #: For an experiment.
    trial: dict[str, object] = {}  # noqa: RUF012
    #: Chosen anew in each process, while the run has printed the first.
    seeds: str = ""


_BY_PLUGIN = {
    "_pytest.main": Options(
        "deselect ignore ignore_glob pyargs maxfail continue_on_collection_errors basetemp",
        selected={"pyargs": False, "continue_on_collection_errors": True, "maxfail": 0},
    ),
    "_pytest.mark": Options("keyword markexpr"),
    "_pytest.runner": Options("durations durations_min"),
    "_pytest.terminal": Options("verbose quiet tbstyle color reportchars"),
    "_pytest.cacheprovider": Options(
        "lf failedfirst newfirst cacheclear last_failed_no_failures",
        continuing={"cacheclear": False},
        selected=dict.fromkeys(("lf", "failedfirst", "newfirst", "cacheclear"), False),
    ),
    "_pytest.stepwise": Options(
        "stepwise stepwise_skip stepwise_reset",
        selected=dict.fromkeys(("stepwise", "stepwise_skip", "stepwise_reset"), False),
    ),
    "_pytest.junitxml": Options("xmlpath junitprefix", selected={"xmlpath": None}),
    "_pytest.logging": Options(
        "log_file log_file_mode log_file_level log_file_format log_file_date_format",
        continuing={"log_file": os.devnull},
        trial={"log_file": os.devnull},
    ),
    "_pytest.pastebin": Options(selected={"pastebin": None}),
    "_pytest.helpconfig": Options(selected={"debug": None}),
    "_pytest.debugging": Options(trial={"usepdb": False, "trace": False}),
    "_pytest.capture": Options(trial={"capture": "fd"}),
    "pytest_nativecrash.plugin": Options(
        "native_crash native_crash_isolate native_crash_diagnose native_crash_diagnose_budget "
        "native_crash_json native_crash_cores native_crash_scope"
    ),
    "xdist.plugin": Options(
        "numprocesses maxprocesses maxworkerrestart dist distload tx px",
        alone={"numprocesses": 0, "dist": "no", "distload": False, "tx": []},
    ),
    "pytest_cov.plugin": Options(
        "cov_source cov_report cov_config no_cov_on_fail no_cov cov_fail_under cov_append cov_branch cov_precision "
        "cov_context",
        continuing={"cov_append": True},
        worker={"cov_append": True},
        trial={"cov_source": []},
    ),
    "pytest_rerunfailures": Options("reruns reruns_delay reruns_delay_backoff_factor reruns_mode", trial={"reruns": 0}),
    # valgrind would always run into the limit.
    "pytest_timeout": Options(trial={"timeout": 0}),
    "pytest_randomly": Options(seeds="randomly_seed"),
    "random_order.plugin": Options(seeds="random_order_seed"),
    "syrupy": Options("update_snapshots", trial={"update_snapshots": False, "update_new_snapshots_only": False}),
    "pytest_html.plugin": Options("htmlpath", selected={"htmlpath": None}),
    "pytest_reportlog.plugin": Options(
        "report_log report_log_exclude_logs_on_passed_tests", selected={"report_log": None}
    ),
    "pytest_jsonreport.plugin": Options(
        "json_report json_report_file json_report_omit json_report_summary json_report_indent json_report_verbosity",
        trial={"json_report": False},
    ),
    # Each process writes the results of its own tests.
    "allure_pytest.plugin": Options(
        "allure_report_dir clean_alluredir",
        continuing={"clean_alluredir": False},
        worker={"clean_alluredir": False},
        selected={"clean_alluredir": False},
        trial={"allure_report_dir": None},
    ),
    "pytest_benchmark.plugin": Options(
        "benchmark_json benchmark_save benchmark_autosave benchmark_save_data benchmark_compare "
        "benchmark_compare_fail benchmark_histogram",
        selected={
            **dict.fromkeys(("benchmark_json", "benchmark_save", "benchmark_autosave", "benchmark_compare_fail")),
            "benchmark_compare": [],
            "benchmark_histogram": [],
        },
        trial={"benchmark_cprofile_dump": []},
    ),
    "teamcity.pytest_plugin": Options("teamcity no_teamcity swapdiff"),
}


def _of_loaded_plugins(config: pytest.Config) -> Iterator[Options]:
    loaded = {getattr(plugin, "__name__", None) for plugin in config.pluginmanager.get_plugins()}
    return (options for module, options in _BY_PLUGIN.items() if module in loaded)


class _Override:
    def __init__(self, config: pytest.Config, roles: tuple[str, ...], values: dict[str, object]) -> None:
        self._config, self._roles, self._values = config, roles, values

    def apply(self, namespace: object) -> None:
        tables = [getattr(options, role) for role in self._roles for options in _of_loaded_plugins(self._config)]
        for table in (*tables, self._values):
            vars(namespace).update({name: value for name, value in table.items() if hasattr(namespace, name)})

    @outermost
    def pytest_cmdline_main(self) -> Generator[None, object, object]:
        self.apply(self._config.option)
        return (yield)


def override(config: pytest.Config, *roles: str, **values: object) -> None:
    """Sets those fields of `Options`, then `values`, before and after the command line is parsed for good."""
    plugin = _Override(config, roles, values)
    plugin.apply(config.known_args_namespace)
    config.pluginmanager.register(plugin)


def not_in_rerun(config: pytest.Config) -> set[str]:
    return {name for options in _of_loaded_plugins(config) for name in options.not_in_rerun.split()}


def pinned_options(config: pytest.Config) -> tuple[tuple[str, object], ...]:
    names = (name for options in _of_loaded_plugins(config) for name in options.seeds.split())
    return tuple((name, getattr(config.option, name)) for name in names)
