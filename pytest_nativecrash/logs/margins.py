"""Line prefixes: timestamps, service names, ranks, quote marks.

There is no list of them. What stands before the first line of a trace is its margin, and each later
line loses the leading words that look like that margin's.
"""

from __future__ import annotations

import functools
import re

_LONGEST = 300
_WORD = re.compile(r"\s*([^\s:|>\]]*[:|>\]]|[^\s:|>\]]+)")
# The last two are the stream marks of container runtimes and GitLab, which change within a trace.
_VARYING = re.compile(r"std(?:out|err)|^\d\d[OE]\+?$|\d+")
_WRITER = re.compile(
    r"\[(?:rank|default|gw)\d+\]"  # torchrun, xdist
    r"|\[\d+,\d+\](?=<std)"  # mpirun --tag-output
    r"|\[[\w.-]{1,64}:\d{3,8}\](?= )"  # Open MPI's handler
    r"|\[pod/[^\]\s]{1,100}\]"  # kubectl --prefix
    r"|\bpid=\d+(?=[,)])"  # Ray
    r"|^[A-Za-z][\w.-]{0,64}[-_]\d+(?= +\|)"  # docker compose
    r"|^ {0,3}\d{1,4}:(?= )"  # srun --label
    r"|==\d+=="  # valgrind
)
_STAMP = re.compile(r"\d\d:\d\d:\d\d")


def writer(text: str) -> str | None:
    """The tag of the process that wrote a line, where a launcher added one."""
    match = _WRITER.search(text, 0, 160)
    return match[0].strip() if match else None


@functools.lru_cache(maxsize=1024)
def _shape(word: str) -> str:
    return _VARYING.sub("0", word)


def _shapes(text: str) -> list[str]:
    return [_shape(word) for word in _WORD.findall(text[:_LONGEST].rstrip())]


def _agreement(shapes: list[str], line: str, end: int) -> tuple[int, int]:
    """How many words of the line, from `end` on, have these shapes, and where they end."""
    for count, shape in enumerate(shapes):
        word = _WORD.match(line, end)
        if not word or _shape(word[1][:_LONGEST]) != shape:
            return count, end
        end = word.end()
    return len(shapes), end


class Margin:
    def __init__(self, text: str) -> None:
        self.text = text
        self._shapes = _shapes(text)
        # A handler starts its first line wherever the program left off, so its tag may stand after other text.
        tag = next(reversed(list(_WRITER.finditer(text, max(len(text) - _LONGEST, 0)))), None)
        self._tag_shapes = _shapes(text[tag.start() :]) if tag else []
        self.writer = writer(text) or (tag[0].strip() if tag else None)

    def remove(self, line: str) -> str:
        """The line without margin or indentation, which pasting into a web form loses anyway."""
        count, end = _agreement(self._shapes, line, 0)
        if self._tag_shapes and count < len(self._shapes):
            count, tag_end = _agreement(self._tag_shapes, line, end)
            end = tag_end if count == len(self._tag_shapes) else end
        return line[end:].strip()

    def is_prefix(self, neighbours: list[str]) -> bool:
        """Whether this is only a line prefix, and not the start of a sentence."""
        last = self.text.split()[-1:]
        if not last or not self.text.strip("> \t") or _STAMP.search(last[0]) or writer(last[0]):
            return True
        return any(_agreement(self._shapes, line, 0)[0] == len(self._shapes) for line in neighbours)
