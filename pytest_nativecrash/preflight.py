"""Refuses, before any test runs, what would otherwise fail after the last one."""

from __future__ import annotations

import pytest

from .settings import SETTINGS, junit_path
from .system import CAN_HOLD
from .system.files import why_not_writable
from .system.stdlib import os, shutil


def check_settings(config: pytest.Config) -> None:
    settings, flags = config.stash[SETTINGS], config.known_args_namespace
    if settings.json_path:
        _check_writable("--native-crash-json", settings.json_path)
    if settings.guard and (junit := junit_path(config)):
        _check_writable("--junitxml", junit)
    if settings.cores:
        _check_writable("--native-crash-cores", os.path.join(settings.cores, f".probe{os.getpid()}"))
    needs_gdb = "--native-crash-cores" if settings.cores else None
    if settings.gdb_mode in ("attach", "prompt"):
        needs_gdb = f"--native-crash-gdb={settings.gdb_mode}"
    if needs_gdb and not CAN_HOLD:
        raise pytest.UsageError(f"{needs_gdb} works on Linux (x86-64, AArch64) only")
    if needs_gdb and not shutil.which(settings.gdb_program):
        raise pytest.UsageError(
            f"{needs_gdb} needs gdb, and {settings.gdb_program!r} was not found. "
            "Install it, or give its path in the ini key native_crash_gdb_path."
        )
    if settings.gdb_mode == "prompt":
        if getattr(flags, "numprocesses", None) or getattr(flags, "tx", None):
            raise pytest.UsageError(f"{needs_gdb} cannot be used with xdist; pass -n0")
        if not (os.isatty(0) and os.isatty(1)):
            raise pytest.UsageError(f"{needs_gdb} needs a terminal")


def _check_writable(option: str, path: str) -> None:
    if reason := why_not_writable(path):
        raise pytest.UsageError(f"{option}: {reason}")
