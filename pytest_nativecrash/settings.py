"""Declares the options and ini keys, and resolves them once into one `Settings` record."""

from __future__ import annotations

import argparse
import os
import re
from typing import Any, NamedTuple

import pytest

GDB_MODES = ("auto", "off", "attach", "prompt")
CHECKS = ("heap", "gc", "memory", "threads")
SCOPES = ("function", "class", "module")


class Settings(NamedTuple):
    guard: bool
    isolate_all: bool
    #: The limit in seconds, or 0 for none.
    timeout: float
    gdb_mode: str
    gdb_program: str
    diagnose: bool
    diagnose_budget: float
    json_path: str | None
    cores: str | None
    core_limit: int
    tool_timeout: float
    exit_crash_fails: bool
    #: Which of the tests that `isolate_all` isolates share a child.
    scope: str
    inherit: tuple[str, ...]
    restarts_by_fork: bool
    restart_on: tuple[re.Pattern[str], ...]
    #: What a sanitizer's report that ends no process counts as: "warn", "fail" or "off".
    sanitizers: str
    show_locals: bool
    no_replay: tuple[str, ...]
    checks: tuple[str, ...]
    #: These are the paths of valgrind's suppression files.
    suppressions: tuple[str, ...]
    diagnose_from: str | None
    trace: bool
    #: The limit in bytes of resident memory, or 0 for none.
    memory_limit: int
    known_path: str | None
    #: The unwinder and gdb may ask the servers in DEBUGINFOD_URLS.
    debuginfod: bool


SETTINGS = pytest.StashKey[Settings]()


class _Option(NamedTuple):
    #: The name of the ini key. The flag has dashes for its underscores.
    name: str
    #: The value's name in the help. It is None for a switch, and the ini type for a list.
    metavar: str | None
    help: str
    default: Any = None
    has_flag: bool = True


_OPTIONS = (
    _Option("native_crash", None, "run the tests in a watched child process; a native crash fails one test"),
    _Option("native_crash_isolate", None, "as --native-crash, and give each test a process of its own"),
    _Option("native_crash_scope", "SCOPE", "as --native-crash-isolate, with one process for each class or module"),
    _Option(
        "native_crash_inherit", "args", "fixtures that are set up once, in the parent of isolated tests", [], False
    ),
    _Option(
        "native_crash_restart",
        "MODE",
        "auto (default): after a crash, restart by fork where that is safe; fresh: import everything again",
        "auto",
        False,
    ),
    _Option(
        "native_crash_restart_on",
        "linelist",
        "regular expressions: after an exception that matches one, the next test gets a new process",
        [],
        False,
    ),
    _Option(
        "native_crash_timeout",
        "SECONDS",
        "after this long in one test, import or shutdown: take all stacks, kill, go on (default: off)",
        0.0,
    ),
    _Option(
        "native_crash_gdb",
        "MODE",
        "auto (default): gdb steps in where the unwinder falls short; off; "
        "attach: gdb watches from the start; prompt: open gdb at each crash",
        "auto",
    ),
    _Option("native_crash_diagnose", None, "rerun crashed tests in experiments that look for the cause"),
    _Option("native_crash_diagnose_budget", "SECONDS", "time for all experiments of a run (default: 300)", 300.0),
    _Option("native_crash_diagnose_from", "PATH", "diagnose the crashes in an earlier run's JSON report"),
    _Option(
        "native_crash_check",
        "LIST",
        "make hidden mistakes fail their test: heap, gc, memory or threads, with commas between them",
    ),
    _Option("native_crash_suppressions", "paths", "valgrind's suppression files, for the checks", [], False),
    _Option("native_crash_trace", None, "trace the tests and their programs, so that every death has a stack"),
    _Option("native_crash_memory", "SIZE", "when a test's process grows past this (400M, 4G): take all stacks, kill"),
    _Option("native_crash_known", "PATH", "a TOML list of known crashes, which count as xfails"),
    _Option("native_crash_json", "PATH", "write a record of each crash to this JSON file"),
    _Option("native_crash_cores", "DIR", "save a core of each distinct crash in this folder (needs gdb)"),
    _Option("native_crash_core_limit", "MIB", "the largest core to save, in MiB (default: 4096)", 4096.0, False),
    _Option("native_crash_gdb_path", "PATH", "the gdb to use (default: gdb on PATH)", "gdb", False),
    _Option(
        "native_crash_tool_timeout",
        "SECONDS",
        "when to give up on gdb or the unwinder (default: 60)",
        60.0,
        False,
    ),
    _Option("native_crash_at_exit", "MODE", "error (default) or warn: what a crash at shutdown is", "error", False),
    _Option(
        "native_crash_sanitizers",
        "MODE",
        "warn (default), fail or off: what a sanitizer's report that ends no process is",
        "warn",
        False,
    ),
    _Option("native_crash_no_replay", "args", "plugins that do not hear the earlier tests after a crash", [], False),
    _Option(
        "native_crash_debuginfod", None, "let the unwinder and gdb ask the servers in DEBUGINFOD_URLS", False, False
    ),
)
_IMPLYING_THE_GUARD = (
    *("native_crash", "isolate", "scope", "timeout", "cores", "trace", "memory", "known"),
    *("diagnose", "diagnose_from", "check"),
)
_CHOICES = {
    "native_crash_gdb": GDB_MODES,
    "native_crash_at_exit": ("error", "warn"),
    "native_crash_scope": SCOPES,
    "native_crash_restart": ("auto", "fresh"),
    "native_crash_sanitizers": ("warn", "fail", "off"),
}


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("nativecrash", "native crashes")
    for option in _OPTIONS:
        ini_type: Any = "bool" if option.metavar is None else "string"
        if isinstance(option.default, list):
            ini_type = option.metavar
        elif isinstance(option.default, float) and pytest.version_tuple >= (8, 4):
            ini_type = "float"  # This lets a TOML file hold a number.
        parser.addini(option.name, option.help, ini_type, default=option.default)
        if option.has_flag:
            value: dict[str, Any] = {"metavar": option.metavar} if option.metavar else {"action": "store_true"}
            group.addoption(_flag(option), dest=option.name, default=None, help=option.help, **value)


def resolve(config: pytest.Config, flags: argparse.Namespace) -> Settings:
    value = {option.name.removeprefix("native_crash_"): _read(option, config, flags) for option in _OPTIONS}
    implying = (value[name] for name in _IMPLYING_THE_GUARD)
    return Settings(
        guard=any(implying) or value["gdb"] in ("attach", "prompt"),
        isolate_all=bool(value["isolate"] or value["scope"]),
        timeout=value["timeout"],
        gdb_mode=value["gdb"],
        gdb_program=value["gdb_path"],
        diagnose=bool(value["diagnose"]),
        diagnose_budget=value["diagnose_budget"],
        json_path=value["json"],
        cores=value["cores"],
        core_limit=int(value["core_limit"] * 2**20),
        tool_timeout=value["tool_timeout"] or 60,
        exit_crash_fails=value["at_exit"] == "error",
        scope=value["scope"] or "function",
        inherit=_names(value["inherit"]),
        restarts_by_fork=value["restart"] == "auto",
        restart_on=tuple(map(_pattern, value["restart_on"])),
        sanitizers=value["sanitizers"],
        show_locals=bool(getattr(flags, "showlocals", False)),
        no_replay=_names(value["no_replay"]),
        checks=_checks(value["check"] or ""),
        suppressions=tuple(map(str, value["suppressions"])),
        diagnose_from=value["diagnose_from"],
        trace=bool(value["trace"]),
        memory_limit=_bytes(value["memory"]) if value["memory"] else 0,
        known_path=value["known"],
        debuginfod=bool(value["debuginfod"]),
    )


def _names(words: list[str]) -> tuple[str, ...]:
    return tuple(name for word in words for name in word.split(",") if name)


def _checks(text: str) -> tuple[str, ...]:
    names = _names(text.split())
    for name in names:
        if name not in CHECKS:
            raise pytest.UsageError(f"--native-crash-check: {name!r} is not one of {', '.join(CHECKS)}")
    return tuple(name for name in CHECKS if name in names)


def _bytes(text: str) -> int:
    """Read a size as Docker and ulimit do, in powers of 1024. A bare number is refused, since its unit is a guess."""
    size = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([KMGT])(?:I?B|I)?", text.strip().upper())
    if not size or not float(size[1]):
        raise pytest.UsageError(f"--native-crash-memory: {text!r} is not a size such as 400M or 4G")
    return int(float(size[1]) * 1024 ** ("KMGT".index(size[2]) + 1))


def _pattern(line: str) -> re.Pattern[str]:
    try:
        return re.compile(line)
    except re.error as error:
        raise pytest.UsageError(f"native_crash_restart_on: {line!r} is not a regular expression: {error}") from None


def junit_path(config: pytest.Config) -> str | None:
    path = getattr(config.known_args_namespace, "xmlpath", None)
    return str(config.invocation_params.dir / os.path.expanduser(os.path.expandvars(path))) if path else None


def _flag(option: _Option) -> str:
    return "--" + option.name.replace("_", "-")


def _read(option: _Option, config: pytest.Config, flags: argparse.Namespace) -> Any:
    value: Any = getattr(flags, option.name, None)
    source, base = _flag(option), config.invocation_params.dir
    try:
        if value is None:
            source, base = option.name, config.inipath.parent if config.inipath else base
            value = config.getini(option.name)
        if isinstance(option.default, float):
            value = float(value)
            if not 0 <= value < 1e9:
                raise ValueError(f"{value:g} is not a number from 0 to a billion")
    except (TypeError, ValueError) as error:
        raise pytest.UsageError(f"{source}: {error}") from None
    if value is not None and value not in _CHOICES.get(option.name, (value,)):
        raise pytest.UsageError(f"{source}: {value!r} is not one of {', '.join(_CHOICES[option.name])}")
    is_path = option.metavar in ("PATH", "DIR") and value
    path = str(value)
    if is_path and (option.name != "native_crash_gdb_path" or os.path.dirname(path)):
        return os.path.normpath(base / os.path.expanduser(os.path.expandvars(path)))
    return value
