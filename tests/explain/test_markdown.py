"""The bug report: what it holds, and what it must not."""

import json
from dataclasses import replace

import pytest

from pytest_nativecrash import Advice, Crash, Frame, Thread, cli
from pytest_nativecrash.model import Environment
from pytest_nativecrash.outcome.environment import environment_of
from pytest_nativecrash.report import files

TESTS = """\
import pytest
pytestmark = pytest.mark.usefixtures("by_mark")
@pytest.fixture
def rows(rows, api_token): return "````"
@pytest.fixture
def size(): return "overridden by the parameter"
class TestGrid:
    @pytest.mark.parametrize("size", [1])
    def test_load(self, rows, size, db, tmp_path):
        connect(password="hunter2-Secret", token=token)
    def test_other(self): pass
"""
CONFTEST = """\
import pytest
@pytest.fixture
def rows(): return "outer rows"
@pytest.fixture
def api_token(): return "t0k3n"
@pytest.fixture(name="db")
def make_db(): return "/Users/alice/db"
@pytest.fixture(autouse=True)
def always(): pass
@pytest.fixture
def by_mark(): pass
@pytest.fixture
def unused(): pass
"""
CULPRIT = Frame(function="grid::load", file=f"/home/alice/{'x' * 28}/grid.cpp", line=7, library="/root/libgrid.so")
CRASH = Crash(
    "abort",
    "tests/test_grid.py::TestGrid::test_load[1]",
    message="`@team` <img src=x>\n```\nC:\\Users\\Alice Smith\\a /tmp/pytest-of-alice/b /srv/me/c /data/home/d",
    culprit=CULPRIT,
    threads=(Thread(crashed=True, frames=(CULPRIT,)),),
    advice=(Advice("rerun", "To run it again:", "/home/alice/venv/bin/python -m pytest"),),
    environment=Environment("3.12.1", "linux", {"grid": "2.0"}, ("grid",), "glibc 2.36", "x86_64"),
)


@pytest.fixture
def markdown(tmp_path, capsys, monkeypatch):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_grid.py").write_text(TESTS)
    (tmp_path / "conftest.py").write_text(CONFTEST)
    monkeypatch.setenv("HOME", "/srv/me")

    def run(crash):
        files.write(tmp_path / "reports/crashes.json", [crash])
        assert cli.main(["explain", "--markdown", str(tmp_path / "reports/crashes.json")]) == 0
        return capsys.readouterr().out

    return run


def test_it_has_the_test_its_fixtures_and_the_environment(markdown):
    text = markdown(CRASH)
    functions = [line.split()[1].partition("(")[0] for line in text.splitlines() if line.startswith("def ")]
    assert sorted(functions) == ["always", "api_token", "by_mark", "make_db", "rows", "rows", "test_load"]
    assert "- Package, installed as editable: `grid 2.0`\n" in text
    assert "- C library: `glibc 2.36`\n" in text
    assert "```sh\n~/venv/bin/python -m pytest\n```" in text


def test_it_has_no_secret_and_no_home_folder(markdown):
    text = markdown(CRASH)
    assert not [word for word in ("hunter2", "t0k3n", "alice", "smith", "/root", "/srv/me") if word in text.lower()]
    assert "token=token" in text
    assert "/data/home/d" in text


def test_text_stays_text(markdown):
    text = markdown(CRASH)
    assert text.startswith("## `` Abort in grid::load (libgrid.so): `@team` <img src=x> ``\n\n````text\n")
    assert (
        '`````python\n# tests/test_grid.py:3\n@pytest.fixture\ndef rows(rows, api_token): return "````"\n`````' in text
    )


@pytest.mark.parametrize(
    "nodeid", ["tests/test_gone.py::test_it", "../conftest.py::unused", "tests/test_grid.py::A::b"]
)
def test_missing_source_is_said(markdown, nodeid):
    assert "source was not found" in markdown(replace(CRASH, nodeid=nodeid))


def test_editable_installs_own_the_files_in_their_folder(tmp_path, monkeypatch):
    site = tmp_path / "my grid" / ".venv" / "site-packages"
    for name, folder in (("grid", tmp_path / "my grid"), ("bystander", tmp_path / "my")):
        (info := site / f"{name}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.dev0\n")
        (info / "direct_url.json").write_text(json.dumps({"url": folder.as_uri(), "dir_info": {"editable": True}}))
    monkeypatch.syspath_prepend(site)

    def environment(library):
        return environment_of(Crash("abort", threads=(Thread(crashed=True, frames=(Frame(library=str(library)),)),)))

    found = environment(tmp_path / "my grid" / "build" / "libgrid.so")
    assert (found.packages, found.editable) == ({"grid": "1.dev0"}, ("grid",))
    assert environment(site / "libother.so").packages == {}
    assert environment(tmp_path / "my grid" / "\ud800\0.so").packages == {}
