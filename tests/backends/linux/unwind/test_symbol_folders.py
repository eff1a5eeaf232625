"""`explain --symbols` names the frames of a stripped library afterwards."""

import json
import shutil
import subprocess

import pytest

from pytest_nativecrash import Crash
from pytest_nativecrash.cli import main

from ....support import GUARD, blamed, by_id, native_line, need


@pytest.fixture(scope="module")
def unstripped(build, tmp_path_factory):
    exports = tmp_path_factory.mktemp("exports") / "exports"
    exports.write_text("{ global: null_pointer; aborts; local: *; };")
    return build("-g", "-O1", "-Wl,--build-id", f"-Wl,--version-script={exports}")


@pytest.fixture(scope="module")
def run(unstripped, new_project):
    stripped = unstripped.with_name("libstripped.so")
    subprocess.run([need("strip"), unstripped, "-o", stripped], check=True)
    tests = "from faults import lib\ndef test_read(): lib.null_pointer()\ndef test_abort(): lib.aborts()"
    return new_project(stripped).write(tests).run(GUARD)


@pytest.fixture
def explain(run, tmp_path, capsys):
    def explain():
        main(["explain", "--json", "--symbols", str(tmp_path), str(run.folder / "crashes.json")])
        return [Crash.from_json(crash) for crash in json.loads(capsys.readouterr().out)["crashes"]]

    return explain


def test_the_report_says_how_to_get_names(run):
    assert "explain --symbols" in by_id(run.crash("test_read").advice)["symbols"].text


def test_a_debug_file_under_any_name_gives_function_and_line(unstripped, tmp_path, explain):
    (tmp_path / "deep").mkdir()
    (tmp_path / "README").write_text("no ELF file")
    shutil.copy(unstripped.with_name("libstripped.so"), tmp_path)
    subprocess.run([need("objcopy"), "--only-keep-debug", unstripped, tmp_path / "deep" / "x"], check=True)
    crash = explain()[0]
    assert (blamed(crash), crash.culprit.line) == ("paint::blue_of", native_line("return pixel->blue"))


def test_a_call_that_never_returns_is_not_named_after_the_next_function(unstripped, tmp_path, explain):
    shutil.copy(unstripped, tmp_path)
    assert explain()[1].signature == "abort | paint::unsupported_depth"


def test_another_build_is_never_used(library, tmp_path, explain):
    shutil.copy(library, tmp_path / "libstripped.so")
    assert explain()[0].culprit.function is None


def test_a_missing_file_is_asked_for_by_its_build_id(run, explain):
    assert run.crash("test_read").culprit.build_id in explain()[0].notes[-1]


def test_a_folder_that_is_not_there(run, capsys):
    status = main(["explain", "--symbols", "nowhere", str(run.folder / "crashes.json")])
    assert (status, capsys.readouterr().err) == (2, "pytest-nativecrash: nowhere: No such file or directory\n")


@pytest.mark.parametrize(
    ("right", "wrong", "field"),
    [('"offset": "0x', '"offset": "zz', "offset"), ('"packages": {}', '"packages": []', "environment.packages")],
)
def test_a_malformed_field_is_named(run, tmp_path, capsys, right, wrong, field):
    (tmp_path / "edited.json").write_text((run.folder / "crashes.json").read_text().replace(right, wrong))
    main(["explain", "--symbols", str(tmp_path), str(tmp_path / "edited.json")])
    assert f'{field}"' in capsys.readouterr().err
