"""No pattern backtracks without bound.

The lines here are so long that a pattern which is quadratic in their length needs minutes, where the others need a
fraction of a second. They are read in a process that the system ends if one line uses up its allowance of CPU time.
"""

import json
import random
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from .test_messages import ENDINGS, EXCEPTIONS, MESSAGES

pytest.importorskip("resource")

READER = """
import json, resource, sys, time
from pytest_nativecrash.logs import limits, read_traces
from pytest_nativecrash.logs.pieces import Opener

limits.LINE_LENGTH = 400_000
cases, seconds, planted = json.load(sys.stdin)
openers = [Opener("grid", pattern, lambda match, block: None) for pattern in planted]
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
_, hard_limit = resource.getrlimit(resource.RLIMIT_CPU)
for before, repeated, after in cases:
    print(repr(before[-60:]), repr(repeated), flush=True)
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + seconds, hard_limit))
    list(read_traces([before + repeated * (390_000 // len(repeated)) + after], openers, saved=True))
"""


def read(cases, seconds, planted=()):
    work = json.dumps([cases, seconds, planted])
    return subprocess.run([sys.executable, "-c", READER], input=work, capture_output=True, text=True, timeout=900)


def stuttering_logs(count):
    """Repeat a few words of a line that a format knows, so that its patterns nearly match over and over."""
    samples = sorted((Path(__file__).parents[1] / "samples").rglob("*.log"))
    logs = ["".join(path.read_text(encoding="utf-8").splitlines(keepends=True)[:8]) for path in samples]
    logs += [case[0] for case in MESSAGES + EXCEPTIONS + ENDINGS]
    draw = random.Random(1)
    for log in (logs * count)[:count]:
        words = re.findall(r"\w+|\W", log)
        start = draw.choice([at for at, word in enumerate(words) if word != "\n"])
        repeated = "".join(words[start : start + draw.choice([1, 1, 2, 3])]).partition("\n")[0]
        yield "".join(words[:start]), repeated, draw.choice(["", "".join(words[start:])])


def test_stuttering_lines_are_read_in_linear_time():
    done = read(list(stuttering_logs(140)), seconds=20)
    assert done.returncode == 0, f"{done.stdout.splitlines()[-1:]}\n{done.stderr}"


def test_quadratic_pattern_would_be_caught():
    assert read([("grid ", "ab", "")], seconds=2, planted=[r"\w+!"]).returncode == -signal.SIGXCPU
