"""Takes secrets out of a record before anything prints, saves or passes it on.

A secret is a value whose parameter, key, option or environment variable has a secret's name, or a password in a URL.
Once it has been seen in such a place, it is masked wherever else it stands, even if it was escaped or cut short.
"""

from __future__ import annotations

import contextlib
import functools
import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from ..evidence import Evidence
from ..model import Crash, Frame
from .command import quoted_for_powershell
from .signature import generalised

MASK = "***"
#: A shorter value is masked only beside its name, since it would match too much else.
_SHORTEST_SECRET = 6
#: This much of a secret's start gives it away, where a text was cut in the middle of it.
_SHORTEST_START = 4
#: These fields identify a test or a piece of code, and are compared as well as shown. Every other text is masked.
_IDENTIFIERS = {
    *("kind", "nodeid", "phase", "process", "signal", "stack_source", "verdict", "id", "tests", "environment"),
    *("libraries", "clashes", "language", "function", "file", "library", "offset", "build_id"),
}
#: Python's locals are read only when the user asks to see them, so a local's own name does not hide its value.
_REQUESTED_LOCALS = "requested locals"

# Names are split into words, so that `tokenizer`, `max_tokens` and `author` do not match.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"(?:password|passwd|passphrase|secret|token)s?(?<!tokens)\b|\b(?:credentials?|creds|authorization)\b"
    r"|\b(?:pass|pwd|pw|auth|cookies?|jwt)$"
    r"|(?:api|access|secret|private|signing|encryption|license|master|account|auth|ssh) ?keys?\b"
)
_ABOUT_A_SECRET = re.compile(
    r"^(?:max|min|num|n|use|is|has|no|ask|with|without|eos|bos|pad|unk|sep|cls|mask)\b|\btoken (?:type )?(?:ids?|url)$"
    r"|\b(?:file|path|dir|count|len|length|size|type|kind|name|ttl|timeout|limit|index|idx|pos|stdin|env|mode)$"
)
_HARMLESS_VALUE = re.compile(r"(?i)|none|null|nil|true|false|yes|no|on|off|-?\d{1,3}|0x0|<.*>|\*+|[\[({][\])}]")
_LOOKS_RANDOM = re.compile(r"(?=\D{0,80}\d)(?=[^A-Za-z]{0,80}[A-Za-z])\S{8,}")
_LINE_END = re.compile(r"""['"]?\r?$""", re.MULTILINE)
_ABSOLUTE_PATH = re.compile(r"/|[A-Za-z]:[\\/]")

_NAME = r"[A-Za-z_][\w-]{0,79}"
# These labels may stand before a value in free text. The group that holds the name says which form it is.
_LABEL = re.compile(
    rf"""(?<![\w-])(?:
        -{{0,2}}(?P<assigned>{_NAME})(?:\\?['"]\]?)?(?:=|[ ]=[ ])(?![=\s])
      | (?P<key>{_NAME})\\?['"][ ]?:[ ]*
      | (?P<heading>{_NAME}):[ ]+
      | --?(?P<option>{_NAME})(?:[ ]+|['"],[ ]b?(?=['"]))(?!['"]?-)
      | (?:(?<=\(['"])|(?<=\(b['"]))(?P<pair>{_NAME})['"],[ ](?=b?['"])
    )""",
    re.VERBOSE,
)
# This is a string as Python, JSON or gdb writes it. One that was cut short has no closing quote.
_STRING = re.compile(
    r"""(?:0x[0-9a-f]+[ ](?:<[^<>]*>[ ])?|bytearray\(|[bLu])?(?P<quote>\\?['"])"""
    r"""(?P<text>(?:(?!(?P=quote))(?:\\.|.))*?)(?:(?P=quote)|(?=…[ ]\(\d)|$)""",
    re.MULTILINE,
)
# A value without quotes ends at a space, or at the next setting of a query or a connection string.
_BARE_VALUE = re.compile(
    r"(?:(?:Bearer|Basic|Token) )?(?P<text><[^<>\n]*>|[^\s&;]+(?:[&;](?!\w{1,80}=)[^\s&;]*)*)",
)
_UNLABELLED = re.compile(
    r"""://[^\s/:@'"]{0,200}:(?!\d+(?:[/?\s'",]|$))(?P<password>[^\s/'"]{1,500}(?=@)|[^\s@'"]{1,500}?(?=@|…))"""
    r"|://(?P<token>[\w-]{20,500})@|\bBearer (?=[\w.~+/-]*\d)(?P<bearer>[\w.~+/=-]{8,})"
)
_CUT = re.compile(r'\\?(?:…|"?\.\.\.)')
_ASSIGNMENT = re.compile(rf"(-{{0,2}}({_NAME})=)(.*)", re.DOTALL)
_OPTION = re.compile(rf"--?({_NAME})")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s|&;<>()])+""", re.DOTALL)
_NODE_ID = re.compile(r"[^-=][^=]*\.\w+::")

_Record = TypeVar("_Record", Crash, Evidence)
_Span = tuple[int, int]


def secrets_in_environment(environment: Mapping[str, str]) -> set[str]:
    return secrets_in_words([f"{name}={value}" for name, value in environment.items()])


def secrets_in_words(words: Sequence[str]) -> set[str]:
    """Return the secrets in a list of arguments."""
    return {word[start:end] for word, spans in zip(words, _in_words(words), strict=True) for start, end in spans}


def secrets_in_record(record: Crash | Evidence) -> set[str]:
    found: set[str] = set()

    def collect(text: str, spans: Iterable[_Span]) -> str:
        for start, end in spans:
            value = text[start:end]
            found.update([string["text"] for string in _STRING.finditer(value)] if value[0] in "[({" else [value])
        return text

    _rewritten(record, collect)
    return found


def masked(record: _Record, secrets: Iterable[str] = ()) -> _Record:
    """Return the record without `secrets`, and without those that it shows to be secrets itself."""
    frames = (frame for thread in record.threads for frame in thread.frames)
    code = "\n".join({f"{frame.function} {frame.file} {frame.library}" for frame in frames})
    # A password such as "postgres" is in the stack anyway, and masking it would change the signature.
    mask = _Mask(value for value in {*secrets, *secrets_in_record(record)} if value not in code)
    result: _Record = _rewritten(record, mask)
    if isinstance(record, Crash) and record.message and result.message != record.message:
        # A signature quotes the message without its numbers, and so may hold most of a secret.
        signature = record.signature.replace(generalised(record.message), generalised(result.message or ""))
        return replace(result, signature=mask(signature, _in_text(signature)))
    return result


def masked_text(text: str, secrets: Iterable[str] = ()) -> str:
    spans = list(_in_text(text))
    return _Mask([*secrets, *(text[start:end] for start, end in spans)])(text, spans)


def without_values(evidence: Evidence) -> Evidence:
    """Return the evidence without the arguments and locals of its frames."""

    def bare(frame: Frame) -> Frame:
        return replace(frame, arguments=None, locals=None) if frame.arguments or frame.locals else frame

    threads = (replace(thread, frames=tuple(map(bare, thread.frames))) for thread in evidence.threads)
    return replace(evidence, threads=tuple(threads))


class _Mask:
    """Replaces the given spans of a text, and each known secret in it."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._spellings = {spelling for secret in secrets for spelling in _spellings(secret)}

    def __call__(self, text: str, spans: Iterable[_Span]) -> str:
        parts: list[str] = []
        done = 0
        for start, end in sorted([*spans, *self._known(text)]):
            if start > done or not parts:
                parts += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def _known(self, text: str) -> Iterator[_Span]:
        for spelling in self._spellings:
            yield from ((start, start + len(spelling)) for start in _occurrences(spelling, text, 0, len(text)))
        for end in (cut.start() for cut in _CUT.finditer(text)):
            for spelling in self._spellings:
                starts = _occurrences(spelling[:_SHORTEST_START], text, max(end - len(spelling), 0), end)
                yield from ((start, end) for start in starts if spelling.startswith(text[start:end]))


def _occurrences(part: str, text: str, start: int, end: int) -> Iterator[int]:
    while (start := text.find(part, start, end)) >= 0:
        yield start
        start += 1


@functools.lru_cache(maxsize=256)
def _spellings(secret: str) -> frozenset[str]:
    """Return the ways in which Python, JSON, gdb and URLs write a secret, and each of its longer lines."""
    secret = secret.strip().removesuffix("…")
    if len(secret) < _SHORTEST_SECRET or _HARMLESS_VALUE.fullmatch(secret):
        return frozenset()
    data = secret.encode(errors="backslashreplace")
    in_json = json.dumps(secret, ensure_ascii=False)[1:-1]
    spellings = {secret, unquote(secret), quote(data, safe=""), json.dumps(secret)[1:-1], in_json}
    spellings.add(re.sub(rb"[\x80-\xff]", lambda byte: b"\\%o" % byte[0][0], in_json.encode(errors="replace")).decode())
    # Whether `repr` escapes a single quote depends on the rest of the string.
    for escaped in (repr(secret + '"')[1:-2], repr(data + b'"')[2:-2]):
        spellings |= {escaped, escaped.replace("\\'", "'")}
    spellings.update(line.strip() for line in secret.splitlines() if len(line.strip()) >= 2 * _SHORTEST_SECRET)
    return frozenset(spelling for spelling in spellings if len(spelling) >= _SHORTEST_SECRET)


def _rewritten(value: Any, edit: Callable[[str, Iterable[_Span]], str], field: str = "") -> Any:
    """Pass each text of a record through `edit`, with the places where that text shows a secret."""
    if not value or field in _IDENTIFIERS:
        return value
    if field == "command" and isinstance(value, str):
        return _rewritten_shell_line(value, edit)
    if field == "command":
        return tuple(map(edit, value, _in_words(value)))
    if isinstance(value, str):
        if field in ("arguments", "locals", "subtest_parameters"):
            return edit(value, _in_variable(value))
        if field == _REQUESTED_LOCALS:
            name, equals, shown = value.partition("=")
            return name + equals + edit(shown, _in_text(shown))
        return edit(value, _in_text(value, only_strings=field == "source"))
    if type(value) is tuple:
        return tuple(_rewritten(member, edit, field) for member in value)
    if is_dataclass(value) and not isinstance(value, type):
        fields = ((name, old) for name, old in vars(value).items() if old and name not in _IDENTIFIERS)
        roles = {"locals": _REQUESTED_LOCALS} if isinstance(value, Frame) and value.language == "python" else {}
        changes = {name: new for name, old in fields if (new := _rewritten(old, edit, roles.get(name, name))) != old}
        return replace(value, **changes) if changes else value
    return value


def _rewritten_shell_line(line: str, edit: Callable[[str, Iterable[_Span]], str]) -> str:
    """Quote each changed word anew, so that a shell reads the same words and operators as before."""
    written = _SHELL_WORD.findall(line)
    words = [_unquoted(word) for word in written]
    replacements = []
    for original, word, spans in zip(written, words, _in_words(words), strict=True):
        new = word if _NODE_ID.match(word) else edit(word, spans)
        if new == word:
            replacements.append(original)
        elif original.startswith('"') and not re.search(r"[$`]", new):  # Both PowerShell and a POSIX shell read this.
            replacements.append(quoted_for_powershell(new))
        else:
            # The name of an assignment must stay outside the quotes.
            name = match[1] if (match := _ASSIGNMENT.match(original)) and new.startswith(match[1]) else ""
            replacements.append(name + shlex.quote(new.removeprefix(name)))
    remaining = iter(replacements)
    return _SHELL_WORD.sub(lambda _: next(remaining), line)


def _unquoted(word: str) -> str:
    with contextlib.suppress(ValueError):
        return "".join(shlex.split(word)) if "'" in word or '"' in word else word
    return word


def _in_words(words: Sequence[str]) -> Iterator[tuple[_Span, ...]]:
    """Yield the spans of the secrets in each word. A word may be a whole script, as after `sh -c`."""
    options = (_OPTION.fullmatch(before) for before in ("", *words))
    return (_in_word(word, option and option[1]) for word, option in zip(words, options, strict=False))


@functools.lru_cache(maxsize=1024)  # The environment is searched several times for each crash.
def _in_word(word: str, option: str | None) -> tuple[_Span, ...]:
    if option and not word.startswith("--") and _is_secret(option, word):
        return ((0, len(word)),)
    if (assignment := _ASSIGNMENT.match(word)) and _is_secret(assignment[2], assignment[3]):
        return assignment.span(3), *_in_text(word)
    return tuple(_in_text(word))


def _in_variable(text: str) -> Iterable[_Span]:
    """Find the secrets in one `name=value` of a frame, where a value of any form reaches to the end."""
    name, _, value = text.partition("=")
    if not name.isidentifier() or _STRING.match(value) or not _is_secret(name, value):
        return _in_text(text)
    return [(len(name) + 1, len(text))]


def _in_text(text: str, only_strings: bool = False) -> Iterator[_Span]:
    """Find the secrets in free text. For source code, `only_strings` passes over values that are expressions."""
    for match in _UNLABELLED.finditer(text):
        yield match.span(match.lastgroup or 0)
    done = 0
    for label in _LABEL.finditer(text):
        name, start = label[label.lastgroup or 0], label.end()
        if start < done or not (_is_secret_name(name) or name.lower().endswith("key")):
            continue
        if string := _STRING.match(text, start):
            span = string.span("text")
        elif only_strings:
            continue
        elif text.startswith(("[", "(", "{"), start):
            span = start, _end_of_brackets(text, start)
        elif bare := _BARE_VALUE.match(text, start):
            span = bare.start("text"), bare.start("text") + len(bare["text"].rstrip(",;'\")]}"))
        else:
            continue
        value = text[slice(*span)]
        # Prose has this form too, as in "unexpected token: comma" and "read_token: Assertion failed".
        if label.lastgroup == "heading" and not _LOOKS_RANDOM.match(value):
            is_header = name.lower().endswith("authorization")
            if not is_header and not ("pass" in name.lower() and _LINE_END.match(text, span[1])):
                continue
        if _is_secret(name, value):
            done = span[1]
            yield span


def _end_of_brackets(text: str, position: int) -> int:
    """Return where a bracketed value ends, or the end of the line if it was cut short."""
    depth = 0
    while position < len(text) and text[position] != "\n":
        depth += (text[position] in "[({") - (text[position] in "])}")
        string = _STRING.match(text, position)
        position = string.end() if string else position + 1
        if not depth:
            break
    return position


def _is_secret(name: str, value: str) -> bool:
    if _HARMLESS_VALUE.fullmatch(value) or (name.lower() == "pwd" and _ABSOLUTE_PATH.match(value)):
        return False
    # Most keys are those of a table, so here the value decides.
    is_key = name.lower().endswith("key") and len(value) >= 20 and bool(_LOOKS_RANDOM.fullmatch(value))
    return is_key or _is_secret_name(name)


@functools.lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    words = " ".join(_WORD.findall(name)).lower()
    return bool(_SECRET_NAME.search(words) or name.endswith("_KEY")) and not _ABOUT_A_SECRET.search(words)
