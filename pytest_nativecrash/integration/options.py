"""Knows which options of pytest and other plugins a second pytest of the run, or a rerun by hand, must not share.

They are listed by the module that defines them, since a project may have an option of the same name.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import NamedTuple

import pytest

from ..process.debug_log import ignoring
from ..process.invocation import Invocation, decisive_variables
from ..process.stdlib import os
from ..settings import SETTINGS
from .hooks import outermost

_INVOCATION = pytest.StashKey[Invocation]()
#: Advice replaces these options, or a record keeps them.
_KEPT_AS_ONE_WORD = ("native_crash_gdb", "native_crash_timeout", "hypothesis_seed")


class Options(NamedTuple):
    """Each field names argparse destinations."""

    #: These are left out of a rerun command: they pick tests, spread them, or say how to report them.
    not_in_rerun: str = ""
    #: A process that goes on with a run that another has begun gets these values.
    continuing: dict[str, object] = {}  # noqa: RUF012
    #: An xdist worker, which may replace another, gets these.
    worker: dict[str, object] = {}  # noqa: RUF012
    #: A process that is to start no worker gets these.
    alone: dict[str, object] = {}  # noqa: RUF012
    #: A new interpreter that runs only the tests that it is told, and writes none of the user's reports, gets these.
    selected: dict[str, object] = {}  # noqa: RUF012
    #: An experiment gets these.
    trial: dict[str, object] = {}  # noqa: RUF012
    #: The plugin would choose these anew in each process, while the run has printed the first.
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
        "native_crash_json native_crash_cores native_crash_scope native_crash_diagnose_from native_crash_check"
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
    "pytest_randomly": Options("randomly_seed", seeds="randomly_seed"),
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
    """Set those fields of `Options`, then `values`, before and after the command line is parsed for good."""
    plugin = _Override(config, roles, values)
    plugin.apply(config.known_args_namespace)
    config.pluginmanager.register(plugin)


def not_in_rerun(config: pytest.Config) -> set[str]:
    return {name for options in _of_loaded_plugins(config) for name in options.not_in_rerun.split()}


def pinned_options(config: pytest.Config) -> tuple[tuple[str, object], ...]:
    names = (name for options in _of_loaded_plugins(config) for name in options.seeds.split())
    return tuple((name, getattr(config.option, name)) for name in names)


def invocation_of(config: pytest.Config) -> Invocation:
    if _INVOCATION not in config.stash:
        targets = tuple(map(str, config.option.file_or_dir or ()))
        pyargs = ("--pyargs",) if config.option.pyargs else ()
        options = tuple(_kept_options(config, [str(word) for word in config.invocation_params.args], targets))
        if checks := config.stash[SETTINGS].checks:
            options += (f"--native-crash-check={','.join(checks)}",)
        if (seed := getattr(config.option, "randomly_seed", None)) is not None:
            options += (f"--randomly-seed={seed}",)
        config.stash[_INVOCATION] = early_invocation(config)._replace(
            options=options, targets=pyargs + targets, shows_values=_shows_values(config.option)
        )
    return config.stash[_INVOCATION]


def note_test_seed(config: pytest.Config, nodeid: str, option: str) -> Invocation:
    config.stash[_INVOCATION] = invocation_of(config)._replace(test_seed=(nodeid, option))
    return config.stash[_INVOCATION]


def is_known_option(config: pytest.Config, word: str) -> bool:
    """Tell whether a loaded plugin takes an option of the form `--name=value`."""
    return hasattr(config.known_args_namespace, word.partition("=")[0].lstrip("-").replace("-", "_"))


def early_invocation(config: pytest.Config) -> Invocation:
    """Describe the run before the conftests have added their options, when a value cannot be told from a path."""
    words = tuple(str(word) for word in config.invocation_params.args if word != "--native-crash")
    folder = str(config.invocation_params.dir)
    return Invocation(
        options=(),
        targets=words,
        root=str(config.rootpath),
        folder=folder,
        variables=decisive_variables(config.stash[SETTINGS].checks),
        shows_values=_shows_values(config.known_args_namespace),
        imports_from_folder=folder in sys.path and not os.path.exists(os.path.join(folder, "conftest.py")),
    )


def _shows_values(options: argparse.Namespace) -> bool:
    """Tell whether pytest prints values: it does in long tracebacks, and with `-l` in short ones too."""
    style = "long" if getattr(options, "fulltrace", False) else getattr(options, "tbstyle", "auto")
    return style in ("auto", "long") or (style == "short" and getattr(options, "showlocals", False))


def _kept_options(config: pytest.Config, words: list[str], targets: Sequence[str]) -> Iterator[str]:
    parser = config._parser.optparser
    if parser.fromfile_prefix_chars:
        with ignoring(pytest.UsageError):  # The file may be gone, or its path may be relative to another folder.
            words = parser._read_args_from_files(words)
    left_out = not_in_rerun(config)
    for action, spelled in _options(words, parser._option_string_actions, targets):
        if action.dest in _KEPT_AS_ONE_WORD:
            yield "=".join(spelled)
        elif action.dest not in left_out:
            yield from spelled


def _options(
    words: list[str], actions: Mapping[str, argparse.Action], targets: Sequence[str]
) -> Iterator[tuple[argparse.Action, list[str]]]:
    """Yield each option with the words that spell it. A bundle such as `-xvp NAME` is taken apart."""
    rest = words[::-1]
    while rest and (word := rest.pop()) != "--":
        action = actions.get(word.partition("=")[0])
        if action is None and (action := actions.get(word[:2])) and action.nargs == 0:
            rest.append("-" + word[2:])
            word = word[:2]
        if action is None:
            continue
        spelled = [word]
        if word in actions and isinstance(count := 1 if action.nargs is None else action.nargs, int):
            spelled += [rest.pop() for _ in range(min(count, len(rest)))]
        elif word in actions:
            while rest and not rest[-1].startswith("-") and rest[-1] not in targets:
                spelled.append(rest.pop())
        yield action, spelled
