"""The list of known crashes as people type it, and as `known` writes it."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_nativecrash import Crash, Frame
from pytest_nativecrash.analysis.known import fits, marked, new_entry, parse_list
from pytest_nativecrash.outcome.known import possibly_fixed

CULPRIT = Frame(function="double grid::invert<double>(Matrix&)", library="/work/shop/lib/libgrid.so")
CRASH = Crash(
    "check-failed",
    "tests/test_grid.py::test_invert[0-a]",
    "call",
    "test",
    message="the matrix\n  is singular",
    culprit=CULPRIT,
    signature="check-failed | grid::invert",
)
quick = settings(derandomize=True, deadline=None, database=None, max_examples=100)


def entries(*texts):
    return parse_list("".join(f"[[crash]]\n{text}\n" for text in texts).encode())


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ('signature = " check-failed |  grid::invert"', True),
        ('signature = "check-failed | grid::inv"', False),
        ('signature = "check-failed | grid::***"', True),
        ('signature = "check-failed | ***"', False),
        ('culprit = "grid::inv"', True),
        ('culprit = "libgrid"', True),
        ('culprit = "shop"', False),
        (r"culprit = 'lib\libgrid'", True),
        ('message = "matrix is singular"', True),
        ('message = "singular"\nculprit = "grid::solve"', False),
        ('culprit = "grid"\ntests = "tests/test_grid.py::test_invert[0-a]"', True),
        ('culprit = "grid"\ntests = ["other", "*::test_inv*"]', True),
        ("culprit = \"grid\"\ntests = ['.\\tests\\test_grid.py::*']", True),
        ('culprit = "grid"\ntests = ["*test_invert[0-9]*"]', False),
        ('culprit = "grid"\ntests = ["*test_inver?*"]', False),
    ],
)
def test_matching(text, matches):
    assert entries(text)[0].matches(CRASH) == matches


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_list_saved_on_windows(encoding):
    text = '[[crash]]\r\nculprit = "grid"\r\nreason = "Größe"\r\n'
    assert marked(CRASH, parse_list((text * 2).encode(encoding)), "known.toml").known == "Größe"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (b'[[crash]]\nculprit = "a"\nculprit = "b"\n', "line 3"),
        (b'[[crash]]\nculprit = "a"\nreason = "Gr\xf6\xdfe"', "line 3 is not UTF-8"),
        (b'[[crash]]\nculprit = "a"\ntests = ["src\\grid.py::*"]', "single quotes"),
        (b'[[crash]]\nculprit = "a"\ntests = ["tests\\test_a.py::*"]', "write the path with /"),
        (b'[crash]\nculprit = "a"', "double brackets"),
        (b'[[crashes]]\nculprit = "a"', "unknown key 'crashes'"),
        (b'[[crash]]\nculprit = "a"\n[[crash]]\nculprit = "b"\nTest = "c"', "entry 2: unknown key 'Test'; did you"),
        (b'[[crash]]\ntests = ["*"]', "would match every crash"),
        (b'[[crash]]\nmessage = " "', "'message' is empty"),
        (b'[[crash]]\nculprit = "a"\ntests = []', "'tests' is empty"),
        (b'[[crash]]\nculprit = ["a"]', "'culprit' must be a text"),
        (b'[[crash]]\nculprit = "a"\nreason = 41', "'reason' must be a text"),
    ],
)
def test_wrong_list(text, named):
    with pytest.raises(ValueError, match=re.escape(named)):
        parse_list(text)


def test_an_entry_for_other_tests_leaves_a_note():
    crash = marked(CRASH, entries('culprit = "grid"\ntests = "tests/test_grid.py::test_invert"'), "known.toml")
    assert crash.known is None
    assert f"`tests` do not match {CRASH.nodeid}" in crash.notes[0]


@pytest.mark.parametrize("phase", ["startup", "collect", None])
def test_a_crash_that_stops_all_tests_is_never_known(phase):
    assert marked(replace(CRASH, nodeid=None, phase=phase), entries('culprit = "grid"'), "list").known is None


@quick
@given(*[st.text(st.characters() | st.sampled_from("\"'\\\n*#[]\x7f\udc80"), max_size=30)] * 2)
def test_a_new_entry_matches_its_crash_whatever_the_text(message, parameter):
    crash = replace(CRASH, signature=f"abort | {message}", nodeid=f"test_a.py::test_b[{parameter}]")
    text = new_entry([crash])
    assert "##" not in text
    _, entry = parse_list(f'[[crash]]\nculprit = "no last newline"{text}'.encode("ascii"))
    assert entry.matches(crash)
    assert not entry.matches(replace(crash, nodeid="test_a.py::test_c"))


def test_many_cases_of_one_function_are_named_together():
    crashes = [replace(CRASH, nodeid=f"test_a.py::test_b[{n}]") for n in range(50)]
    assert parse_list(new_entry(crashes).encode())[0].tests == ("test_a.py::test_b[*]",)


@quick
@given(st.text("ab*[?", max_size=7), st.text("ab[?", max_size=7))
def test_the_star_is_the_only_wildcard(pattern, nodeid):
    assert fits(pattern, nodeid) == bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*"), nodeid))


@pytest.mark.parametrize(
    ("tests", "passed", "is_whole_suite", "is_named"),
    [
        ('tests = "a.py::b*"', {"a.py::b1": True, "a.py::c": False}, False, True),
        ('tests = "a.py::b*"', {"a.py::b1": True, "a.py::b2": False}, True, False),
        ('tests = "a.py::b*"', {"a.py::c": True}, True, False),
        ('tests = ["a.py::b", "a.py::removed"]', {"a.py::b": True}, True, True),
        ('tests = ["a.py::b", "a.py::not_chosen"]', {"a.py::b": True}, False, False),
        ('tests = "a.py"', {"a.py::b": True}, False, True),
        ("", {"a.py::b": True}, True, True),
        ("", {"a.py::b": True}, False, False),
    ],
)
def test_possibly_fixed(tests, passed, is_whole_suite, is_named):
    listed = entries(f'culprit = "tile"\n{tests}', 'culprit = "grid"', 'culprit = "grid"')
    assert possibly_fixed(listed, [CRASH], passed, is_whole_suite) == listed[:is_named]
