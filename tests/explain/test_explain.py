"""The `explain` command: files of each kind, its output and its exit status."""

import gzip
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.sax.saxutils import escape

import pytest

from pytest_nativecrash import cli
from pytest_nativecrash.explain import read_saved
from pytest_nativecrash.explain import reports as json_report
from pytest_nativecrash.report import files as document
from pytest_nativecrash.report import summary
from pytest_nativecrash.report.headline import headline
from pytest_nativecrash.report.text import plain

SAMPLES = Path(__file__).parents[1] / "samples"
LOG = (SAMPLES / "gdb_paged.log").read_text(encoding="utf-8")


def crash_of(path):
    with open(path, "rb") as stream:
        (crash,) = read_saved(stream)
    return crash


CRASH = crash_of(SAMPLES / "gdb_paged.log")


def junit(*cases):
    return f'<?xml version="1.0"?><testsuites><testsuite>{"".join(cases)}</testsuite></testsuites>'


def case(body, output="", name="test_b[1.5]"):
    return (
        f'<testcase classname="tests.test_a.TestA" name="{name}">'
        f"<failure>{escape(body)}</failure><system-err>{escape(output)}</system-err></testcase>"
    )


@pytest.fixture
def explain(tmp_path, capsys):
    def run(*contents, options=()):
        paths = [tmp_path / f"file{n}" for n in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli.main(["explain", *options, *map(str, paths)]), *capsys.readouterr()

    return run


@pytest.fixture
def crashes(explain):
    return lambda *contents: document.loads(explain(*contents, options=["--json"])[1])


def test_report_of_one_log(explain):
    status, out, err = explain(LOG)
    assert status == 0
    assert out == plain(CRASH) + "\n"
    assert err == ""


def test_standard_input_through_the_module():
    command = [sys.executable, "-m", "pytest_nativecrash", "explain", "--json", "-"]
    done = subprocess.run(command, input=gzip.compress(LOG.encode()), capture_output=True, check=True)
    assert document.loads(done.stdout.decode()) == [CRASH]


@pytest.mark.parametrize("content", ["", "12 passed\n", "{'loss': 0.1}\n", junit(), document.dumps([])])
def test_no_crash(explain, content):
    status, out, _ = explain(content, options=["--json"])
    assert status == 1
    assert json.loads(out)["crashes"] == []


SAVED_AS = {
    "CRLF": LOG.replace("\n", "\r\n"),
    "CR": LOG.replace("\n", "\r"),
    "BOM": LOG.encode("utf-8-sig"),
    "UTF-16": LOG.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without BOM": LOG.encode("utf-16-le"),
    "UTF-16, big-endian": LOG.encode("utf-16-be"),
    "after one NUL": "\0" + LOG,
    "after a hole of NULs": "\0" * 4000 + LOG,
    "Latin-1": ("Größe\n" + LOG).encode("latin-1"),
    "gzip of UTF-16": gzip.compress(LOG.encode("utf-16")),
    "Docker's JSON lines": "".join(json.dumps({"log": line}) + "\n" for line in LOG.splitlines(True)),
    "after a long progress bar": "50%\r" * 50_000 + LOG,
    "in a bug report": f"<!-- Describe the bug -->\n```\n{LOG}```\n",
    "with a stray NUL": LOG.replace("failed.\n\n", "failed.\0\n\n"),
    "after an endless line": "." * 200_000 + "\n" + LOG,
    "across two chunks": ("\n" * 32_400 + LOG).replace("\n", "\r\n"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_log_as_people_save_it(crashes, form):
    assert crashes(SAVED_AS[form]) == [CRASH]


BAD = {
    "a binary file": b"\x7fELF\x02\x01\x01" + bytes(99),
    "binary": bytes(range(256)),
    "not a log": b"\x93\0\x94\0" + b"\x93\xe1" * 200,
    "unpack it first": b"PK\x03\x04 and so on",
    "cut short": gzip.compress(LOG.encode())[:-20],
    "version 2": '{"version": 2, "crashes": []}',
    "not valid JSON": '{"version": 1, "crashes": [',
    'malformed "kind"': '{"version": 1, "crashes": [{"kind": 5}]}',
    'malformed "culprit.line"': '{"version": 1, "crashes": [{"kind": "abort", "culprit": {"line": "7"}}]}',
    'malformed "fault_address"': '{"version": 1, "crashes": [{"kind": "abort", "fault_address": "null"}]}',
    "code fence": f"```json\n{document.dumps([CRASH])}```\n",
    "not valid XML": "<testsuite><testcase></testsuite>",
    "not JUnit XML": '<?xml version="1.0"?><coverage/>',
    "at most 100 elements deep": "<testsuite>" * 101,
    "at most 16 MB": f'<testsuite><testcase name="{"x" * (17 << 20)}',
    "DOCTYPE": '<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "c">]><testsuite>&b;</testsuite>',
}


@pytest.mark.parametrize("reason", BAD)
def test_bad_input(explain, reason):
    status, out, err = explain(BAD[reason])
    assert status == 2
    assert out == ""
    assert err.count("\n") == 1
    assert reason in err
    assert "file0" in err


@pytest.mark.parametrize("name", ["gone.log", "."])
def test_unreadable_file_does_not_hide_the_others(tmp_path, capsys, name):
    assert cli.main(["explain", str(tmp_path / name), str(SAMPLES / "gdb_paged.log")]) == 2
    out, err = capsys.readouterr()
    assert "grid::check" in out
    assert err.count("\n") == 1


def test_json_report_is_passed_on_unchanged(crashes):
    crash = replace(CRASH, nodeid="test_a.py::test_b", phase="call", verdict="flaky")
    indented = json.dumps(json.loads(document.dumps([crash])), indent=2, sort_keys=True)
    assert crashes(document.dumps([crash]), indented.encode("utf-16")) == [crash, crash]


@pytest.mark.parametrize("path", sorted(SAMPLES.rglob("*.log")), ids=lambda path: path.stem)
def test_own_report_in_junit(crashes, path):
    crash = replace(crash_of(path), output="Segmentation fault (core dumped)")
    (found,) = crashes(junit(case(plain(crash), output=path.read_text(encoding="utf-8"))))
    assert found.nodeid == "tests/test_a.py::TestA::test_b[1.5]"
    assert headline(found) == headline(crash)
    for field in ("kind", "signature", "signal", "fatal", "message"):
        assert getattr(found, field) == getattr(crash, field)
    assert (found.culprit and found.culprit.line) == (crash.culprit and crash.culprit.line)


def test_own_report_in_a_terminal_log(crashes):
    lines = [
        "_________ test_b _________",
        *plain(CRASH).splitlines(),
        *summary.table([replace(CRASH, signature="heap-corruption | double free or corruption (out)")]),
        f"::error file=test_a.py,line=3::{headline(CRASH)}",
        f"FAILED test_a.py::test_b - {headline(CRASH)}",
    ]
    (found,) = crashes("".join(f"2026-03-01T10:15:42.1234567Z {line}\n" for line in lines))
    assert found.nodeid == "test_b"
    assert found.signature == CRASH.signature


def test_other_junit_text_is_read_as_a_log(crashes):
    found = crashes(junit(case(LOG, output=LOG), case("assert 1 == 2", output=LOG, name="test_c")))
    assert [crash.nodeid.rpartition("::")[2] for crash in found] == ["test_b[1.5]", "test_c"]
    assert {crash.signature for crash in found} == {CRASH.signature}


def test_junit_with_a_long_message_and_a_longer_output(crashes):
    failure = f'<failure message="{"x" * (5 << 20)}">{escape(LOG)}</failure>'
    output = f"<other>{'y' * (17 << 20)}</other>"
    assert len(crashes(junit(f'<testcase name="a">{failure}{output}</testcase>'))) == 1


ENCODINGS = {
    "UTF-16 with CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "BOM with CR": lambda text: text.replace("\n", "\r").encode("utf-8-sig"),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("path", sorted(SAMPLES.rglob("*.log")), ids=lambda path: path.stem)
def test_each_format_in_other_encodings(crashes, path, encoding):
    assert crashes(ENCODINGS[encoding](path.read_text(encoding="utf-8"))) == [crash_of(path)]


def test_shards_are_grouped_by_signature(explain):
    report = document.dumps([replace(CRASH, nodeid="test_z.py::test_y")])
    status, out, _ = explain(report, junit(case(plain(CRASH))), LOG, "Bus error\n")
    assert status == 0
    assert out.count("Signature: ") == 2
    assert out.splitlines()[-4:] == [
        f"    3  {CRASH.signature}",
        "         test_z.py::test_y",
        "         tests/test_a.py::TestA::test_b[1.5]",
        "    1  bus-error | SIGBUS",
    ]


def test_log_cannot_act_on_the_terminal_or_the_runner(explain):
    _, out, _ = explain("thread 'main' panicked at a.rs:1:1:\n::set-output \x07 ##[group]\n")
    assert "set-output" in out
    assert "\x07" not in out
    assert "##[" not in out
    assert not any(line.lstrip().startswith("::") for line in out.splitlines())


def test_limit_on_crashes_is_said(explain, monkeypatch):
    monkeypatch.setattr("pytest_nativecrash.explain.command.MOST_CRASHES", 3)
    status, out, err = explain("Bus error\n" * 5, options=["--json"])
    assert status == 0
    assert len(document.loads(out)) == 3
    assert "limit of 3 crashes" in err


def test_repeated_stacks_give_way_with_a_note(crashes, monkeypatch):
    monkeypatch.setattr("pytest_nativecrash.explain.command.MOST_FRAMES", 7)
    first, second = crashes(LOG, LOG)
    assert first.frames
    assert not second.frames
    assert second.culprit == first.culprit
    assert "left out" in second.notes[-1]


def test_limit_on_the_size_of_a_json_report(explain, monkeypatch):
    monkeypatch.setattr(json_report, "LARGEST", 10)
    status, _, err = explain(document.dumps([CRASH]))
    assert status == 2
    assert "at most" in err
