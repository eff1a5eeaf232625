"""Runs advised commands in each PowerShell that is installed. Version 7 runs on every system."""

import base64
import json
import shutil
import subprocess
import sys

import pytest

from pytest_nativecrash.analysis.command import Rerun

WORDS = (
    *("t.py::t[a b&c]", 't.py::t[say "hi" there]', 't.py::t["]', "t.py::t[$HOME `n %PATH% !x!]", "t.py::t[it's ‘so’]"),
    *("my tests\\", "tests\\", 'a\\"b', "-Wignore::x.Y", "--log-file=a.log", "a,b", "a;b", "@args", "0x10", "#1", ""),
)


@pytest.mark.parametrize("shell", ["pwsh", "powershell"])
def test_words_and_variables_reach_the_program(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    program = tmp_path / "show it.py"
    program.write_text("import json, os, sys; print(json.dumps([os.environ.get('SWITCH'), *sys.argv[2:]]))")
    launcher = (sys.executable, str(program))
    lines = [Rerun(targets=WORDS, launcher=launcher, on_windows=True).command(env={"SWITCH": "it's $on"})]
    simple = tuple(word for word in WORDS if word and '"' not in word and word != "my tests\\")
    lines.append(Rerun(targets=simple, launcher=launcher, on_windows=True).command())
    script = base64.b64encode("\n".join(lines).encode("utf-16-le")).decode()
    command = [shell, "-NoProfile", "-NonInteractive", "-EncodedCommand", script]
    output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=120, check=True).stdout
    assert [json.loads(line) for line in output.splitlines()] == [["it's $on", *WORDS], [None, *simple]]
