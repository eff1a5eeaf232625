"""Finds the source of a test and of the fixtures that it uses, by parsing its file and conftests. It runs nothing."""

from __future__ import annotations

import ast
import textwrap
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..model import Crash

_LARGEST_FILE = 4 << 20
_SETUP_NAMES = {
    f"{verb}_{scope}" for verb in ("setup", "teardown") for scope in ("module", "class", "function", "method")
} | {f"{verb}{scope}" for verb in ("setUp", "tearDown") for scope in ("", "Class", "Module")}


class Function(NamedTuple):
    #: The file's path below pytest's root folder.
    file: str
    node: ast.FunctionDef | ast.AsyncFunctionDef
    lines: list[str]

    @property
    def first_line(self) -> int:
        return min(node.lineno for node in (self.node, *self.node.decorator_list))

    @property
    def text(self) -> str:
        return textwrap.dedent("\n".join(self.lines[self.first_line - 1 : self.node.end_lineno]))


class _Scope(NamedTuple):
    """A module or a class."""

    file: str
    node: ast.Module | ast.ClassDef
    lines: list[str]

    def functions(self) -> list[Function]:
        """List the functions, the last first, since a later definition replaces an earlier one."""
        nodes = (node for node in self.node.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
        return [Function(self.file, node, self.lines) for node in nodes][::-1]


def root_of(crash: Crash, folders: Sequence[Path]) -> Path | None:
    """Find pytest's root folder: where the crash happened if that is on this machine, or else at or above `folders`."""
    file = Path((crash.nodeid or "").partition("::")[0])
    if file.suffix != ".py" or file.is_absolute() or ".." in file.parts:
        return None
    paths = (Path(frame.file) for thread in crash.threads for frame in thread.frames if frame.file)
    recorded = [path.parents[len(file.parts) - 1] for path in paths if path.parts[1:][-len(file.parts) :] == file.parts]
    nearby = [above for folder in folders for above in (folder, *folder.parents)]
    return next((root for root in (*recorded, *nearby) if _is_readable(root / file)), None)


def functions_of(nodeid: str, root: Path) -> list[Function]:
    """Return the test's function and then its fixtures, as far as its own file and the conftests define them."""
    file, *names = nodeid.partition("[")[0].split("::")
    scopes = list(_parsed(root, file))
    for name in names[:-1]:
        body = scopes[0].node.body if scopes else []
        classes = [node for node in body if isinstance(node, ast.ClassDef) and node.name == name]
        scopes = [scopes[0]._replace(node=classes[-1]), *scopes] if classes else []
    tests = [one for scope in scopes[:1] for one in scope.functions() if [one.node.name] == names[-1:]]
    if not tests:
        return []
    setups = [one for scope in scopes for one in scope.functions() if one.node.name in _SETUP_NAMES]
    wanted = [name for node in (tests[0].node, *(scope.node for scope in scopes)) for name in _used_by_marks(node)]
    parameters = {name.strip() for names in _parametrized(tests[0].node) for name in names.split(",")}
    scopes += [scope for above in Path(file).parents for scope in _parsed(root, (above / "conftest.py").as_posix())]
    fixtures = [(*fixture, one) for scope in scopes for one in scope.functions() if (fixture := _as_fixture(one))]
    wanted += [name for name, is_automatic, _ in fixtures if is_automatic]
    found = [tests[0]]
    requests = [(name, tests[0]) for name in (*_arguments(tests[0]), *wanted) if name not in parameters]
    for name, requester in requests:  # This list grows on the way.
        candidates = [one for its_name, _, one in fixtures if its_name == name]
        # A fixture that asks for its own name gets the one that it overrides.
        candidates = candidates[candidates.index(requester) + 1 :] if requester in candidates else candidates
        if candidates and candidates[0] not in found:
            found.append(candidates[0])
            requests += [(argument, candidates[0]) for argument in _arguments(candidates[0])]
    return found + setups


def _is_readable(path: Path) -> bool:
    try:
        return path.is_file() and path.stat().st_size <= _LARGEST_FILE
    except (OSError, ValueError):
        return False


def _parsed(root: Path, file: str) -> list[_Scope]:
    if not _is_readable(root / file):
        return []
    try:
        with tokenize.open(root / file) as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            text = stream.read()
            return [_Scope(file, ast.parse(text), text.split("\n"))]
    except (OSError, SyntaxError, ValueError, RecursionError):
        return []


def _arguments(function: Function) -> list[str]:
    return [argument.arg for argument in (*function.node.args.args, *function.node.args.kwonlyargs)]


def _as_fixture(function: Function) -> tuple[str, bool] | None:
    """Return a fixture's name, and whether it is used automatically."""
    for decorator in function.node.decorator_list:
        callee, keywords = (decorator.func, decorator.keywords) if isinstance(decorator, ast.Call) else (decorator, [])
        if _name(callee) == "fixture":
            options = {keyword.arg: getattr(keyword.value, "value", None) for keyword in keywords}
            return str(options.get("name") or function.node.name), options.get("autouse") is True
    return None


def _marks(node: ast.AST, name: str) -> Iterator[ast.Call]:
    """Yield the marks of that name among the decorators of a function or class, or in a `pytestmark`."""
    assignments = (each for each in getattr(node, "body", ()) if isinstance(each, ast.Assign))
    places = [
        *getattr(node, "decorator_list", ()),
        *(one for one in assignments if _name(one.targets[0]) == "pytestmark"),
    ]
    calls = (each for place in places for each in ast.walk(place) if isinstance(each, ast.Call))
    return (call for call in calls if _name(call.func) == name)


def _used_by_marks(node: ast.AST) -> list[str]:
    return [text for mark in _marks(node, "usefixtures") for argument in mark.args for text in strings_in(argument)]


def _parametrized(node: ast.AST) -> list[str]:
    """List the arguments that get their values from a mark, and so not from a fixture."""
    direct = (mark for mark in _marks(node, "parametrize") if all(one.arg != "indirect" for one in mark.keywords))
    return [text for mark in direct for argument in mark.args[:1] for text in strings_in(argument)]


def strings_in(node: ast.AST) -> list[str]:
    return [each.value for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str)]


def _name(node: ast.expr) -> str | None:
    return getattr(node, "attr", None) or getattr(node, "id", None)
