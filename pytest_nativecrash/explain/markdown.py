"""Writes a crash as a bug report in Markdown, to be pasted into another project's tracker.

All text of the record stands in code spans and code blocks, where it can make no link, mention or markup.
"""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..analysis.masking import MASK, masked, secrets_in_environment, secrets_in_words
from ..model import Crash, Frame
from ..report import summary, text
from ..report.headline import headline
from ..report.lines import clip, counted, printable
from .sources import Function, functions_of, root_of, strings_in

_FUNCTIONS_SHOWN = 20
_LINES_OF_A_FUNCTION = 80
_WIDEST_SOURCE = 400
#: A path starts here. A `file://` before it and a compiler's `-I` or `-L` count as such a start.
_PATH_START = r"(?:(?<![\w.~-])|(?<=-[IL])|(?<=\\[nt]))"
_NAME = r"""[^/\\\s'"`:;,()<>\[\]]+"""
#: The report may come from another machine, so every system's usual home folders are taken out, and not only ours.
_HOMES = re.compile(
    rf"{_PATH_START}(?:(?:/mnt/[a-z]|/var|/usr|/export)?/(?:home|Users)/{_NAME}|/root(?![\w.-])"
    rf"|[A-Za-z]:[/\\]+(?i:Users)[/\\]+{_NAME}(?:(?: {_NAME}){{1,3}}(?=[/\\]))?)"
)
_USERS_TEMPORARY_FOLDER = re.compile(rf"(?<=pytest-of-){_NAME}")


def bug_report(crashes: Sequence[Crash], verbose: bool, folders: Sequence[Path]) -> str:
    """Write the report for crashes that share a stack. The test's files are looked for at and above `folders`."""
    crash = max(crashes, key=lambda crash: len(crash.frames))
    root = root_of(crash, folders)
    functions = functions_of(crash.nodeid, root) if crash.nodeid and root else []
    secrets = secrets_in_environment(os.environ) | {secret for one in functions for secret in _secrets_of(one)}
    # Paths are shortened as they are laid out, which could leave a user's name without the `/home` before it.
    crash = Crash.from_json(_without_homes(masked(crash, secrets).to_json()))
    report = text.body([replace(crash, advice=(), environment=None)], verbose, _without_homes(root and str(root)))
    parts = [f"## {_span(headline(crash))}", _block(report, "text"), *_reproduction(crash, crashes, functions, secrets)]
    if facts := [f"- {name}: {_span(value)}" for name, value in _environment(crash) if value]:
        parts += ["### Environment", "\n".join(facts)]
    return "\n\n".join(parts)


def _reproduction(
    crash: Crash, crashes: Sequence[Crash], functions: Sequence[Function], secrets: set[str]
) -> Iterator[str]:
    commands = [advice.command for advice in crash.advice if advice.id == "rerun" and advice.command]
    if commands or crash.nodeid:
        yield "### To reproduce"
    yield from (_block(command, "sh") for command in commands[:1])
    if crash.nodeid:
        yield "It happened in " + ", ".join(_span(_without_homes(name)) for name in summary.tests_of([*crashes])) + "."
    if "::" in (crash.nodeid or "") and not functions:
        yield "The test's source was not found. Run this command in the project's folder to include it."
    for function in functions[:_FUNCTIONS_SHOWN]:
        yield _block(f"# {function.file}:{function.first_line}\n{_source(function, secrets)}", "python")
    if len(functions) > _FUNCTIONS_SHOWN:
        yield f"The test uses {counted(len(functions) - _FUNCTIONS_SHOWN, 'more fixture')}."


def _secrets_of(function: Function) -> set[str]:
    """Take the strings that a function such as `api_token` returns for secrets."""
    results = (node for node in ast.walk(function.node) if isinstance(node, ast.Return | ast.Yield))
    values = [value for node in results if isinstance(node.value, ast.Constant) for value in strings_in(node)]
    return secrets_in_words([f"{function.node.name}={value}" for value in values])


def _source(function: Function, secrets: set[str]) -> str:
    # A record's source lines have rules of their own, by which `token=token` is an expression and stays.
    holder = masked(Crash("unknown", culprit=Frame(source=function.text)), secrets).culprit
    source = holder.source if holder and holder.source else ""
    for secret in _secrets_of(function):  # A short one is masked only where it is known to be the secret.
        source = re.sub(rf"""(?<=['"]){re.escape(secret)}(?=['"])""", MASK, source)
    lines = [clip(line, _WIDEST_SOURCE) for line in _without_homes(source).split("\n")]
    if len(lines) > _LINES_OF_A_FUNCTION:
        lines[_LINES_OF_A_FUNCTION:] = [f"# … {counted(len(lines) - _LINES_OF_A_FUNCTION, 'more line')}"]
    return "\n".join(lines)


def _environment(crash: Crash) -> Iterator[tuple[str, str | None]]:
    if environment := crash.environment:
        for name, version in environment.packages.items():
            yield "Package, installed as editable" if name in environment.editable else "Package", f"{name} {version}"
        yield "Python", environment.python
        yield "System", environment.platform
        yield "C library", environment.c_library
        yield "Processor", environment.processor


def _without_homes(value: Any) -> Any:
    """Put `~` for each home folder in a text, or in all the texts of a record's JSON."""
    if isinstance(value, dict):
        return {key: _without_homes(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_without_homes, value)]
    if not isinstance(value, str):
        return value
    home = os.path.expanduser("~")
    for folder in {home, os.path.realpath(home), home.replace("\\", "/"), home.replace("\\", "\\\\")}:
        if len(Path(home).parts) > 1:  # A container's user may have `/` for a home.
            value = re.sub(rf"{_PATH_START}{re.escape(folder.rstrip('/'))}(?![\w.-])", "~", value)
    return _USERS_TEMPORARY_FOLDER.sub("user", _HOMES.sub("~", value))


def _backticks(content: str, fewest: int) -> str:
    """Return more backticks than stand in a row anywhere in the content, so that it cannot end its own quoting."""
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", content))])


def _span(content: str) -> str:
    content = printable(" ".join(content.split()))
    ticks, space = _backticks(content, 1), " " if "`" in content else ""
    return f"{ticks}{space}{content}{space}{ticks}"


def _block(content: str, language: str) -> str:
    fence = _backticks(content, 3)
    return f"{fence}{language}\n{printable(content)}\n{fence}"
