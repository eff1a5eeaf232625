"""Recognises a library's own way to die: the helpers that print its last words and abort, and those words.

Two signs tell a helper from the function that found the fault. The words that were printed are a string constant in the
code of the one that had something to say. And where that cannot be seen, a helper's name says what it is for.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from ..evidence import Evidence, Quote
from ..model import Frame
from .blame import logging_depth, native_call
from .frames import short_name
from .roles import Role, role_of

# These words mark a helper. The first do so wherever they stand in its name. The next must end it, as in `tile_abort`
# but not in `abort_upload`. "error" and its kin need one of the verbs too.
_FATAL = {"fatal", "fatalf", "fatalv", "panic", "panicf"}
_DEATH = {"abort", "die", "terminate", "unreachable", "bail", "assertion"}
_FILLERS = {"out", "now", "with", "message", "msg", "fmt", "impl", "internal", "helper", "v", "va", "f"}
_TROUBLE = {"error", "errorf", "errorv", "err", "fail", "failed", "failure", "assert", "bug"}
_VERBS = {"report", "raise", "handle", "handler", "throw", "log", "print", "emit", "exit", "signal", "on", "assert"}
# These may die without a word.
_SILENT = {"abort", "terminate", "exit"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These end a process at once. With any other function between, such as `__assert_fail`, the caller is at fault.
_END = re.compile(r"_*(?:GI_+)?(?:abort|raise|gsignal|\w*kill\w*|_?exit|_Exit|run_exit_handlers)$")
_DELIBERATE = (None, "SIGABRT", "SIGTRAP", "SIGILL")
_NAMELESS_HELPERS = 3
_PLACEHOLDER = re.compile(r"%[-+ #0-9.*$]*[hlLqzjt]*[a-zA-Z%]|\{[^{}]{0,20}\}|\n")
_FILE_NAME = re.compile(r"\w\.(?:c|cc|cpp|cxx|h|hpp|f90|rs)$")
_TELLING = re.compile(rf"\w\S* +\S*\w|{_FILE_NAME.pattern}")
_SHORTEST_QUOTE = 6
_LINES = 4
_LONGEST_MESSAGE = 2000


def helper_depth(evidence: Evidence) -> int:
    """Count the innermost frames that only carry out a death that their caller has decided on."""
    frames = _dying_frames(evidence)
    depth = _depth_by_name(frames)
    for quote in _own_quotes(evidence, frames):
        index = frames.index(quote.frame)
        was_handed_on = quote.is_argument or any(_uses_stderr(evidence, frame) for frame in frames[:index])
        was_handed_on = was_handed_on or (_is_file_name(quote) and not frames[max(index - 1, 0)].function)
        if was_handed_on and _position(quote.text, evidence.message or "") is not None:
            depth = max(depth, index)
    return evidence.frames.index(frames[depth]) if depth else 0


def last_words(evidence: Evidence, stderr: str, is_shared: bool = False) -> str | None:
    """Return the end of `stderr`, if there is a sign that the dying code wrote it.

    If the stream `is_shared` with pytest, other text may stand in front of the words on their line.
    """
    tail = "\n".join([line for line in stderr[-_LINES * _LONGEST_MESSAGE :].splitlines() if line.strip()][-_LINES:])
    frames = _dying_frames(evidence)
    quotes = _own_quotes(evidence, frames)
    if (start := _start_of_words(quotes, tail, is_shared)) is not None:
        return tail[start:].strip()[:_LONGEST_MESSAGE]
    depth = _depth_by_name(frames)
    # A helper that was handed other words has printed them elsewhere, if at all.
    has_other_words = any(quote.is_argument and _pieces(quote.text) for quote in quotes)
    speaks = any(map(_may_speak, frames[:depth])) and not has_other_words
    # Its words may be put together at run time, or belong to a frame that a tail call has replaced.
    prints = any(_uses_stderr(evidence, frame) for frame in frames[: depth + 1])
    if prints or (evidence.signal == "SIGABRT" and (speaks or logging_depth(evidence.frames))):
        return tail.rpartition("\n")[2].strip()[:_LONGEST_MESSAGE] or None
    return None


def dying_quotes(evidence: Evidence, with_callers: bool) -> list[Quote]:
    """Return the constants of the code that ended the process, and if asked also those of the code that called it."""
    frames = _dying_frames(evidence)
    return (
        [quote for quote in evidence.quotes if quote.frame in frames] if with_callers else _own_quotes(evidence, frames)
    )


def matching_line(quotes: Sequence[Quote], text: str) -> str | None:
    """Return the line of a text that these constants have given, if there is just one such line."""
    formats = {quote.text.strip() for quote in quotes if quote.text and _PLACEHOLDER.search(quote.text.strip())}
    lines = (line for line in text.splitlines() if line.strip() not in formats)
    starts = ((line, _start_of_words(quotes, line, is_shared=True)) for line in lines)
    found = {line[start:].strip() for line, start in starts if start is not None}
    return found.pop() if len(found) == 1 else None


def quoted_text(quotes: Sequence[Quote]) -> str | None:
    """Return the sentence or format that was loaded last, if the code that loaded it also used standard error."""
    sentences = [quote.text for quote in quotes if quote.text and " " in " ".join(_pieces(quote.text))]
    # A format says more than a condition or a name that is filled into it.
    text = next(filter(_PLACEHOLDER.search, map(str.strip, sentences)), None) or next(iter(sentences), None)
    return text.strip() if text and any(quote.text is None for quote in quotes) else None


def _start_of_words(quotes: Sequence[Quote], text: str, is_shared: bool) -> int | None:
    """Return where the output of these constants begins in a text, which is normally the start of a line."""
    found = [(start, quote.text or "") for quote in quotes if (start := _position(quote.text, text)) is not None]
    if not found:
        return None
    start, constant = min(found)
    opens_line = is_shared and not _PLACEHOLDER.match(constant.lstrip()) and " " in constant
    return start if opens_line else text.rfind("\n", 0, start) + 1


def _dying_frames(evidence: Evidence) -> list[Frame]:
    """Return the extension's frames that lead straight to a deliberate end, innermost first."""
    if evidence.signal not in _DELIBERATE or evidence.kind in ("timeout", "killed", "sanitizer"):
        return []
    call = native_call(evidence.frames)
    logging = logging_depth(call)
    runtime = list(itertools.takewhile(lambda frame: role_of(frame) is Role.RUNTIME, call[logging:]))
    names = [short_name(frame.function) for frame in runtime if frame.function]
    is_trap = evidence.signal in ("SIGTRAP", "SIGILL")
    if not all(map(_END.match, names)) or not (names or logging or is_trap):
        return []
    return [frame for frame in call[logging + len(runtime) :] if role_of(frame) is Role.EXTENSION]


def _depth_by_name(frames: Sequence[Frame]) -> int:
    """Count the helpers by their names. The outermost frame is never one, since nothing would be left to blame."""
    depth = 0
    for index, frame in enumerate(frames[:-1]):
        if _is_helper(_words(frame), calls_helper=bool(depth)):
            depth = index + 1
        elif frame.function or index - depth >= _NAMELESS_HELPERS:
            break
    return depth


def _is_helper(words: list[str], calls_helper: bool) -> bool:
    # What follows the word, if anything, must be of the same kind, and not the thing that the function works on.
    ending = set(itertools.takewhile((_DEATH | _TROUBLE | _VERBS | _FILLERS).__contains__, reversed(words)))
    has_verb = bool(ending & _VERBS) and len(ending) > 1
    return bool(_FATAL.intersection(words) or ending & _DEATH or (ending & _TROUBLE and (calls_helper or has_verb)))


def _words(frame: Frame) -> list[str]:
    """Return the words of a function's own name. A destructor's name is that of its class."""
    name = short_name(frame.function).partition("<")[0] if frame.function else ""
    return [word.lower() for word in _WORD.findall(name.rpartition("::")[2])]


def _may_speak(frame: Frame) -> bool:
    takes_nothing = (frame.function or "").endswith("()") and "~" not in (frame.function or "")
    return not ((_FATAL | _DEATH | _TROUBLE) - _SILENT).isdisjoint(_words(frame)) and not takes_nothing


def _uses_stderr(evidence: Evidence, frame: Frame) -> bool:
    return any(quote.text is None and quote.frame == frame for quote in evidence.quotes)


def _own_quotes(evidence: Evidence, frames: Sequence[Frame]) -> list[Quote]:
    """Return the constants of the death. What a frame printed before it called no helper has nothing to do with it."""
    depth = _depth_by_name(frames)
    # One that prints, and has no words of its own, has its caller's.
    if frames and _uses_stderr(evidence, frames[depth]):
        depth += not any(_pieces(quote.text) for quote in evidence.quotes if quote.frame == frames[depth])
    # In a stripped library the helper has no name, but an assertion's macro shows by the file name that it prints.
    elif frames[depth + 1 :] and not frames[depth].function:
        depth += any(_is_file_name(quote) for quote in evidence.quotes if quote.frame == frames[depth + 1])
    inner = frames[: depth + 1]
    return [quote for quote in evidence.quotes if quote.frame in (frames if quote.is_argument else inner)]


def _is_file_name(quote: Quote) -> bool:
    return bool(_FILE_NAME.search(quote.text or ""))


def _pieces(constant: str | None) -> list[str]:
    """Return the fixed parts of a format, or none if they are too slight to be recognised, as a bare name is."""
    pieces = [piece.strip() for piece in _PLACEHOLDER.split(constant or "") if piece.strip()]
    fixed = " ".join(pieces)
    return pieces if len(fixed) >= _SHORTEST_QUOTE and _TELLING.search(fixed) else []


def _position(constant: str | None, text: str) -> int | None:
    """Return where the last text begins that this constant or format has given."""
    position = len(text)
    pieces = _pieces(constant)
    for piece in reversed(pieces):
        if (position := text.rfind(piece, 0, position)) < 0:
            return None
    return position if pieces else None
