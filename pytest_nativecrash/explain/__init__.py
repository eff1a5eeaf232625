"""Reads the crashes in saved logs, JSON reports and JUnit XML, which it tells apart by their content."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

from ..model import Crash
from .logs import BadInput, decoded, read_log
from .reports import read_junit, read_report

__all__ = ["BadInput", "read_saved"]

# A tool may have indented the report and sorted its keys.
_REPORT = re.compile(
    r'\s*\{(?:\s*(?:"complete"\s*:\s*\w+,\s*)?"(?:version|crashes)"\s*:|[^\n]*"crashes"\s*:\s*\[)'
    r'|\s*\{\s*(?:"complete"\s*:\s*\w+,\s*)?"running"\s*:\s*\['
)
# Read as a log, this would give the messages without their stacks.
_WRAPPED_REPORT = re.compile(r'\s*(?:(?:```|//|/\*|#).*\n\s*){1,5}\{\s*"version"\s*: *\d+,\s*"c(?:rashes|omplete)"')
# A bug report in Markdown may start with a comment too.
_XML = re.compile(r"\s*(?:<!--[^>]*-->\s*)*<(?:\?xml|!DOCTYPE (?!html)|testsuite|testcase)")


def read_saved(stream: BinaryIO, on_unfinished: Callable[[], None] = lambda: None) -> Iterator[Crash]:
    """Yield a file's crashes, or raise BadInput. `on_unfinished` is called for the report of a run that was cut off."""
    try:
        head, text = decoded(stream)
        if _REPORT.match(head):
            yield from read_report(text, on_unfinished)
        elif _WRAPPED_REPORT.match(head):
            raise BadInput("a JSON report after a comment or a code fence; remove those lines")
        elif _XML.match(head):
            yield from read_junit(text, on_unfinished)
        else:
            yield from read_log(text)
    except (EOFError, zlib.error) as error:
        raise BadInput(f"the gzip file is cut short or damaged ({error})") from None
    except OSError as error:
        raise BadInput(error.strerror or str(error)) from None
