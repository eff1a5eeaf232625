"""Keeps text from tests and libraries from acting on a terminal, an XML parser or a CI runner."""

from __future__ import annotations

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,32}m")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
# GitHub obeys `::name` at the start of a line. It, Azure and TeamCity obey `##name[` anywhere.
_LINE_COMMAND = re.compile(r"^([^\S\n]*):(?=:)", re.MULTILINE)
_INLINE_COMMAND = re.compile(r"#(?=#[a-z]{0,16}\[)")


def printable(text: str) -> str:
    text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], _COLOUR.sub("", text.replace("\r\n", "\n")))
    return _INLINE_COMMAND.sub("# ", _LINE_COMMAND.sub(r"\1: ", text))


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
