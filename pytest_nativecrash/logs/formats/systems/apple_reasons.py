"""The last words that libraries leave in a macOS crash report, in either of its forms."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from ....evidence import Evidence

_SAYS_NOTHING = re.compile(r"abort\(\) called|dyld\d? ?(?:mode|config|: in dlopen|: launch)|\(terminated at launch")
_NOT_LOADED = re.compile(r"Library not loaded|Symbol not found")
_MOST = 6


def with_reasons(evidence: Evidence, reasons: Iterable[str]) -> Evidence:
    message = "\n".join([reason for reason in reasons if not _SAYS_NOTHING.match(reason)][:_MOST])
    return replace(evidence, message=message or None, kind="load-error" if _NOT_LOADED.search(message) else None)
