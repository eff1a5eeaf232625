"""No text makes a reader raise, or give back what the report cannot show."""

import io
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_nativecrash.explain import BadInput, read_saved
from pytest_nativecrash.logs import limits
from pytest_nativecrash.model import KINDS
from pytest_nativecrash.report import files as document
from pytest_nativecrash.report.text import plain

from ..logs.test_messages import ENDINGS, EXCEPTIONS, MESSAGES

LOGS = [
    path.read_text(encoding="utf-8").splitlines()
    for path in sorted((Path(__file__).parents[1] / "samples").rglob("*.log"))
]
LINES = [line for log in LOGS for line in log] + [case[0] for case in MESSAGES + EXCEPTIONS + ENDINGS]
quick = settings(derandomize=True, deadline=None, database=None, max_examples=150)


@st.composite
def damaged_logs(draw):
    """Random text seldom gets past the first line of a format; a real log with a few wounds does."""
    lines = list(draw(st.sampled_from(LOGS)))
    scraps = st.sampled_from(LINES) | st.text(max_size=20) | st.sampled_from(["9" * 5000, "²", "\n", ""])
    for _ in range(draw(st.integers(1, 8))):
        at = draw(st.integers(0, len(lines) - 1))
        start, end = sorted(draw(st.integers(0, len(lines[at]))) for _ in range(2))
        lines[at] = lines[at][:start] + draw(scraps) + lines[at][end:]
    return lines


def check(data):
    try:
        crashes = list(read_saved(io.BytesIO(data)))
    except BadInput as error:
        assert str(error)
        assert "\n" not in str(error)
        return
    for crash in crashes:
        assert crash.kind in KINDS
        assert "Signature: " in plain(crash)
        assert len(crash.message or "") <= limits.MESSAGE_LENGTH
        assert sum(thread.crashed for thread in crash.threads) <= 1
    assert document.loads(document.dumps(crashes)) == crashes


@quick
@given(damaged_logs())
def test_damaged_log(lines):
    check("\n".join(lines).encode())


@quick
@given(st.lists(st.sampled_from(LINES) | st.text(), max_size=40))
def test_shuffled_lines(lines):
    check("\n".join(lines).encode())


@quick
@given(st.sampled_from([b"", b"\x1f\x8b\x08", b"\xff\xfe", b'{"crashes": [', b"<testsuite>"]), st.binary())
def test_any_bytes(start, rest):
    check(start + rest)
