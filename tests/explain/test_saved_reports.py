"""Reports that are opened again: records in JUnit XML, earlier releases' files, and two runs side by side.

The files in `earlier_releases` were written by the commits that they are named after, with their paths shortened.
"""

import base64
import io
import json
import random
import zlib
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_nativecrash import Crash, Frame, Thread, cli
from pytest_nativecrash.analysis.known import parse_list
from pytest_nativecrash.explain import read_saved
from pytest_nativecrash.report import files, packing
from pytest_nativecrash.report.text import plain

from .test_explain import CRASH, case, junit

EARLIER = sorted((Path(__file__).parent / "earlier_releases").iterdir())
each_earlier = pytest.mark.parametrize("path", EARLIER, ids=lambda path: path.name)
EARLIER_SUITE = """
    import os, pytest
    from faults import lib
    @pytest.fixture
    def image(): lib.fails_assert()
    def test_read(): lib.null_pointer()
    def test_setup(image): pass
    def test_python(): os.abort()
    def test_exit(): os._exit(3)
"""


def read(text):
    return list(read_saved(io.BytesIO(text.encode())))


def properties(pairs):
    return "<properties>" + "".join(f'<property name="{n}" value="{v}"/>' for n, v in pairs) + "</properties>"


def crash_at(function, line, nodeid="test_a.py::test_b"):
    frame = Frame(function=function, file="grid.cpp", line=line, library="/w/libgrid.so", offset=hex(line))
    threads = (Thread(crashed=True, frames=(frame,)),)
    return Crash("segfault", nodeid, culprit=frame, threads=threads, signature=f"segfault | {function}")


@each_earlier
def test_an_earlier_releases_report_opens_whole(path):
    read_, setup, python, exited = crashes = read(path.read_text(encoding="utf-8"))
    assert [(crash.nodeid.partition("::")[2], crash.kind) for crash in crashes] == [
        ("test_read", "segfault"),
        ("test_setup", "check-failed"),
        ("test_python", "abort"),
        ("test_exit", "exit"),
    ]
    assert read_.signature == "segfault | paint::blue_of | null_pointer"
    assert (read_.signal, read_.phase, read_.python_location.line) == ("SIGSEGV", "call", 5)
    assert [frame.function.partition("(")[0] for frame in read_.frames[:2]] == ["paint::blue_of", "null_pointer"]
    assert (setup.phase, setup.message.count("alpha <= 255"), setup.culprit.line) == ("setup", 1, 36)
    assert (python.signal, exited.exit_status) == ("SIGABRT", 3)


@pytest.fixture(scope="module")
def today(new_project):
    return new_project().write(EARLIER_SUITE).run("--native-crash")


@each_earlier
def test_an_earlier_releases_crashes_are_the_same_as_todays(path, today, capsys):
    assert cli.main(["explain", "--baseline", str(path), str(today.folder / "junit.xml")]) == 1
    assert "Unchanged: 4 signatures" in capsys.readouterr().out
    assert cli.main(["known", str(path)]) == 0
    entries = parse_list(capsys.readouterr().out.encode())
    assert [sum(entry.matches(crash) for entry in entries) for crash in today.crashes] == [1] * 4


def test_a_terminal_log_has_each_crash_once(today):
    assert sorted(crash.signature for crash in read(today.output)) == sorted(one.signature for one in today.crashes)


def test_a_packed_record_takes_the_place_of_its_printed_report():
    crash = replace(CRASH, nodeid="tests/test_a.py::TestA::test_b[1.5]", verdict="flaky")
    cases = case(plain(crash), output="Bus error"), case("Bus error", name="test_other")
    first, second = read(junit(properties(packing.Packer().properties([crash])), *cases))
    assert (first, second.kind) == (crash, "bus-error")


@pytest.mark.parametrize("data", [b"", b"[]", b'{"kind": 5}', b"[" * 10**5, b" " * 10**7], ids=len)
def test_a_damaged_record_gives_way_to_the_printed_report(data):
    values = ["cut…", base64.b64encode(zlib.compress(data)).decode()]
    (crash,) = read(junit(properties(("pytest-nativecrash.record", value) for value in values), case(plain(CRASH))))
    assert crash.signature == CRASH.signature


def test_packed_records_are_of_a_bounded_size(monkeypatch):
    noise = random.Random(0).randbytes
    frames = [tuple(Frame(function=noise(40).hex()) for _ in range(60)) for _ in range(30)]
    large = replace(CRASH, threads=(*CRASH.threads, *(Thread(frames=each) for each in frames)))
    monkeypatch.setattr(packing, "ROOM_FOR_REPEATS", 100)
    crashes = [large, CRASH, crash_at("grid::other", 1), replace(CRASH, message=noise(10**5).hex())]
    values = [value for _, value in packing.Packer().properties(crashes)]
    assert max(map(len, values)) <= packing.LONGEST_VALUE
    unpacked = [*map(packing.unpack, values)]
    assert [crash.frames for crash in unpacked] == [CRASH.frames, (), crashes[2].frames, ()]
    assert "shortened" in unpacked[0].notes[-1]


@pytest.fixture
def saved(tmp_path):
    def save(name, *crashes):
        files.write(tmp_path / name, crashes)
        return str(tmp_path / name)

    return save


def test_new_gone_and_unchanged(saved, capsys):
    old = saved("old", crash_at("grid::same", 1), crash_at("grid::fixed", 2))
    new = saved("new", crash_at("grid::same", 5), crash_at("grid::fresh", 3))
    assert cli.main(["explain", "--baseline", old, new]) == 0
    out = capsys.readouterr().out
    places = [out.index(word) for word in ("New", "> grid::fresh", "Gone", "grid::fixed", "Unchanged", "grid::same")]
    assert places == sorted(places)
    cli.main(["explain", "--json", "--baseline", old, new])
    assert [crash["signature"] for crash in json.loads(capsys.readouterr().out)["crashes"]] == [
        "segfault | grid::fresh"
    ]
    assert (cli.main(["explain", "--baseline", old + "-missing", new]), capsys.readouterr().out) == (2, "")
    Path(new).write_text("")
    assert (cli.main(["explain", "--baseline", old, new]), capsys.readouterr().out) == (2, "")


def test_each_line_of_a_signature_shows_its_stack(saved, capsys):
    cli.main(["explain", saved("report", *(crash_at("grid::load", line) for line in (7, 7, 9)))])
    assert [line.split()[2] for line in capsys.readouterr().out.splitlines() if line.startswith("> ")] == [
        "grid.cpp:7",
        "grid.cpp:9",
    ]
