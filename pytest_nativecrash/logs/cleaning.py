"""What terminals, log collectors and trackers add to a log, taken out again."""

from __future__ import annotations

import re

_LANGUAGE = r"(?:[a-z][a-z+-]{0,20}[ \t]*$)?"
# a text that every match holds, pattern, replacement
_RULES = (
    # Colour and cursor codes, also as they look once the escape byte was spelled out or replaced.
    ("\x1b", r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\([A-Z])", ""),
    *((start, re.escape(start) + r"[\d;]{0,40}[mK]", "") for start in ("^[[", "#x1B[", "#033[", "\ufffd[", "\u241b[")),
    # The marks of code in Markdown, HTML and Jira, which people put on the first and last line of a trace.
    ("```", rf"```+{_LANGUAGE}", ""),
    ("~~~", rf"~~~(?<![^\n]~~~)(?![~^]){_LANGUAGE}", ""),
    ("<pre>", r"<pre>(?:<code>)?", ""),
    ("</pre>", r"(?:</code>)?</pre>", ""),
    ("{code", r"\{code(?::\w{1,20})?\}", ""),
    ("{noformat}", r"\{noformat\}", ""),
    # rsyslog writes a message of many lines as one.
    ("#012", r"#012(?=#\d|Stack trace|Module |Found module|ELF object)", "\n"),
)
_COMPILED = [(mark, re.compile(pattern, re.MULTILINE), replacement) for mark, pattern, replacement in _RULES]


def cleaned(text: str) -> str:
    if "\r" in text:
        # A progress bar ends its lines with CR alone.
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    for mark, pattern, replacement in _COMPILED:
        # One character is found many times faster than several.
        if mark[0] in text and mark in text:
            text = pattern.sub(replacement, text)
    return text.replace("\xa0", " ").replace("\ufeff", "").replace("\0", "")
