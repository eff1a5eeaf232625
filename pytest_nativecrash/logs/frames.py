"""Reads one printed line as a frame, whichever program printed it.

Nearly every format builds its frames from the same parts: a label with an index, an address, a library, a symbol, a
distance from that symbol, and a source file. The parts are peeled off both ends of the line by the tables below, and
what remains is the symbol.
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from ..demangle import demangle
from ..model import Frame

_HEX = r"[0-9a-fA-F]{1,16}"
_BINARY = r"(?:\.(?:so[\d.]{0,20}|dylib|(?i:dll|exe|pyd))|\bpython[\d.]{0,10})"
_SOURCE = r"\.(?:c|cc|cpp|cxx|cu|h|hpp|inc|m|mm|rs|go|zig|S|[fF]\d{0,2})"

# The frames of one stack all have the same kind of label. Abseil's raw logger puts its own prefix before that.
_LABELS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?:[*-] )?(?:frame )?#(?P<number>\d{1,7}):?\s+",
        r"\[bt\] \((?P<number>\d{1,6})\)\s*",
        r"[\[(] {0,3}(?P<number>\d{1,6})[\])]:?\s*",
        r"(?:=>)?(?P<number>\d{1,6})(?:[:#]|\.(?=.{1,2000} (?:@ |\[)0x))?\s+",
        r"(?:\[[\w.]{1,60} ?: ?\d{1,6}\] RAW: *)?(?P<counter>PC: )?@\s+",
        r"(?:(?P<first>at)|by) (?=0x)",
        r"--- (?=[./]|\w+::)",
        # The Java VM marks native code, Java methods and its own stubs with a letter each.
        r"[CV] +(?=\[|0x)|v +(?:~|blob ).*"
        r"|[jJA] +(?:\d{1,9}[% ]{1,5})?(?:(?:[cC][12]|jvmci) +)?(?P<symbol>[\w$./<>]+)\(.*",
    )
)
_GLOG_LABEL = 4
# Each part is tried once, in this order. `where` is a library or a source file, whichever it looks like.
_LEADING_PARTS = tuple(
    re.compile(pattern)
    for pattern in (
        # 1   libgrid.dylib   0x0000000104001190 load + 4
        r"(?:\d{1,4} +)?(?!0x|pc )(?P<library>[\w+.?-]{1,200}(?: [A-Z][\w.]{0,40}){0,3})\s+"
        r"(?=0x[0-9a-f]{8}|0x0 |0x[0-9a-f]{1,7} \?)",
        # libgrid.so   00002B36FF53295A  load_   17  grid.f90
        r"(?P<library>[\w+.-]{1,40}) +[0-9A-F]{16} +(?P<symbol>\S+)"
        r" +(?:Unknown +Unknown|(?P<line>\d{1,9}) +(?P<file>\S+))$",
        # grid.zig:17:5: 0x7f0001 in load, and grid.cpp:17: load() @ 0x7f0001
        r"(?:(?P<file>(?:[A-Z]:)?[^\s:]{1,1000}):(?P<line>\d{1,9})(?::\d{1,9})?|\?\?\?:\?:\?): "
        rf"(?=0x{_HEX} in |.{{1,2000}} @ 0x)",
        # [0x7f0001] load
        rf"\[(?P<address>0x{_HEX})\] +(?=\w)",
        # 0x7f0001 in load, and the size of the frame that Abseil adds
        rf"(?P<address>0x{_HEX}|(?:pc )?[0-9a-fA-F]{{12,32}}|pc {_HEX}|\(nil\))"
        r"(?:$|:?\s+(?:in |[-:] |(?:\d{1,9}|\(unknown\)) +(?=[^\s+]))?)",
        # Binary file "/a/libgrid.so", at load+0x4
        r"""(?:Binary file|Object) (?:"(?P<library>[^"]{0,1000})"|'<unknown>')(?:,? at (?:0x\w+, in ?)?)?""",
        rf'(?:Source|File(?= "(?:<unknown>|[^"]{{1,1000}}{_SOURCE})")) "(?P<file>[^"]{{1,1000}})", '
        r"line (?P<line>\d{1,9}), in ",
        # /a/libgrid.so(load+0x4) [0x7f0001]
        r"(?P<library>[/.][^()]{0,500}|[^\s():]{1,300})\((?P<symbol>.*?)"
        rf"(?:(?:\+ ?(?P<exact>(?:0x)?{_HEX})|-0x{_HEX}) ?\)(?: ?\[0x{_HEX}\])?|\) ?\[0x{_HEX}\])(?: +|$)",
        # python [0x4c1c39] and /a/libgrid.so : load
        rf"(?P<library>[^\s():]{{1,500}})(?: ?(?=\[0x{_HEX}\]$)| :(?: |$))",
        # /a/libgrid.so: grid::load(int)
        rf"(?P<library>/[^\s():]{{1,500}}{_BINARY}): (?=\w+$|[\w<> ]{{1,200}}::)",
        # grid.so`load and grid.dll!load
        r"(?P<library>[^\s`!(:]{1,200})[`!](?![=(])",
        # [libgrid.so+0x1148]  load+0x1f
        rf"\[(?P<library>[^\]]{{1,500}})\+0x(?P<offset>{_HEX})\] *",
    )
)
_TRAILING_PARTS = tuple(
    re.compile(f"(?:{pattern})$")
    for pattern in (
        r"(?: \((?:BuildId: \w+|discriminator \d+|unknown line|<unknown module>|inlined|ip: \w+)\)"
        r"| \[(?:opt|inlined?|artificial|<unknown file> @ <unknown line number>)\]){1,3}",
        rf" \[(?P<address>0x{_HEX})\]",
        # load + 0x42 (0x7f0001 in /a/libgrid.so)
        rf" \((?P<address>0x{_HEX}) in (?:(?P<library>[^()]+)\)?)?",
        # load (libgrid.so + 0x1148)
        rf" \((?P<library>[^()=]+?(?: \(deleted\))?)(?::\w{{1,10}})? ?\+ ?0x(?P<offset>{_HEX})\)",
        r" \(in (?P<library>[^()]+)\)",
        # Zig names the unit of compilation where it has line tables, and the library where it has none.
        rf" \((?:[^\s()=]+{_SOURCE}|\?\?\?)\)",
        rf" \((?P<where>[^\s()=]*(?:{_BINARY}|:[\d?]{{1,9}})|n/a)\)",
        r" \[(?P<where>[^\s\[\]]+)\]",
        r" \[(?P<file>[^\[\]@]+) @ (?P<line>\d{1,9})\]",
        r" (?:at|from|in|-) (?P<where>(?=[^\s()]{0,200}[/\\.?:])(?:[^()]|\(\w{1,20}\))+)",
        rf" (?P<where>(?:[^\s()/]*/[^\s()]*|[^\s()/]*(?::\d{{1,9}}|{_SOURCE}))|<null>)",
        rf" @ (?P<address>0x{_HEX})",
        rf"\+ ?(?P<distance>0x{_HEX}|\d{{1,20}})",
    )
)
_LONGEST_TAIL = 600
_HAS_PARTS = re.compile(r"0x| at | 0000|^/\S+: |^File ")
_ARGUMENTS = re.compile(r" ?\( ?(?:[\w#.$]{0,200}|\(null\))(?:@entry)?=| \((?:\.\.\.)?\)$")
# The start or the end of a second frame in the middle of a line shows that two processes printed at once.
_MIXED = re.compile(r"\[bt\]|\[0x[0-9a-f]{4}|0x0000[0-9a-f]{12}|Stack trace|@ +0x|\*\*\* [A-Z]|frame #")
_LOOKS_LIKE_SYMBOL = re.compile(
    r"[\w<?~$][\w<>?~$.@]*(?:\(.*)?$|[^/].{0,300}?::|operator\b|<signal handler called>|\w+ [\w<>, *]{1,300}\("
)
_NO_NAME = re.compile(
    r"\?*$|[<(]?[Uu]nknown(?:$|[ >)])|<?-?0x[0-9a-f]+>?$|(?:0|n/a|<null>|<redacted>)$"
    r"|_*lldb_unnamed_sym|GCC_except_table"
)
# These stand for the start of the library, so that the distance from it is the offset.
_LIBRARY_BASE = re.compile(r"$|0x[0-9a-f]+$|<unknown")
_PLACE = re.compile(r":(\d{1,9})(?::\d{1,9})?$")
_IS_BINARY = re.compile(rf"{_BINARY}(?::(\d{{1,20}}))?$")
# Some handlers put the distance from the symbol after the library.
_DISTANCE = re.compile(rf"\+0x{_HEX}$")
_IS_SOURCE = re.compile(rf"(?::[\d?]{{1,9}}|{_SOURCE})$")
_C_FUNCTION = re.compile(r"(?!operator)\w+\(\)$")
_CRATE_HASH = re.compile(r"\[[0-9a-f]{8,16}\]")
# A stripped library's frames are named after the nearest exported symbol. Few real functions are this long.
_FAR = 16 * 1024
_KNOWN_TO_BE_LONG = ("_PyEval_EvalFrame", "PyEval_EvalFrame")

_PYTHON_FRAMES = (
    re.compile(r'File "(?P<file>[^"]{1,1000})", line (?P<line>\d{1,9}|\?\?\?),? in (?P<function>\S+)$'),
    re.compile(r"(?P<file>\S{1,1000}\.py):(?P<line>\d{1,9}):(?: in (?P<function>\S+))?$"),
    re.compile(r"File (?P<file>\S{1,1000}):(?P<line>\d{1,9}), in (?P<function>[\w.<>]+)"),
)


class FrameLine(NamedTuple):
    """A line that has a frame's label, or a frame's parts, or both."""

    #: This is None if the text after the label is no frame.
    frame: Frame | None
    #: This tells the kinds of label apart, and is None for a line without one.
    label: int | None = None
    number: int | None = None
    address: int | None = None
    #: The address is that of the function's first instruction.
    is_at_entry: bool = False
    #: The line has nothing but a label and a name, as a numbered list has too.
    is_name_only: bool = False
    #: The line gives the program counter at the fault, apart from the stack.
    is_counter: bool = False


def native(
    symbol: str | None = None,
    *,
    library: str | None = None,
    offset: int | None = None,
    place: str | None = None,
    distance: int = 0,
) -> Frame:
    """Build a native frame. `place` is `file[:line[:column]]`, and `distance` is how far past `symbol` it lies."""
    symbol = (symbol or "").strip()
    if _NO_NAME.match(symbol) or (distance > _FAR and not place and not symbol.startswith(_KNOWN_TO_BE_LONG)):
        symbol = ""
    file, line = place or "", None
    if match := _PLACE.search(file):
        file, line = file[: match.start()], int(match[1]) or None
    file = file.removesuffix(":?")
    if _NO_NAME.match(library or ""):
        library = offset = None
    return Frame(
        function=demangle(symbol) or None,
        file=None if _NO_NAME.match(file) else file,
        line=line,
        library=library,
        offset=None if offset is None else hex(offset),
    )


def python_frame(line: str) -> Frame | None:
    """Read a frame as Python, faulthandler, pytest or IPython prints it."""
    for pattern in _PYTHON_FRAMES:
        if match := pattern.match(line):
            return Frame("python", match["function"], match["file"], int(match["line"].replace("?", "0")) or None)
    return None


@functools.lru_cache(maxsize=256)
def frame_line(line: str) -> FrameLine | None:
    """Read a line as a native frame. Return None if it has neither the label nor the parts of one."""
    label, labelled = next(((at, m) for at, pattern in enumerate(_LABELS) if (m := pattern.match(line))), (None, None))
    if not labelled and not _HAS_PARTS.search(line):
        return None
    parts = _groups(labelled) if labelled else {}
    rest = _peel(line[labelled.end() :] if labelled else line, parts)
    # lldb writes "outer [inlined] inner", and the place is the inner function's.
    symbol = (parts.get("symbol") or rest).rpartition(" [inlined] ")[2]
    arguments = _ARGUMENTS.search(symbol)
    symbol = _CRATE_HASH.sub("", symbol[: arguments.start()] if arguments else symbol).strip()
    # glog and UCX print "()" after every name, whatever the parameters are.
    if label == _GLOG_LABEL or _C_FUNCTION.match(symbol):
        symbol = symbol.removesuffix("()")
    is_located = not parts.keys().isdisjoint(("address", "library", "where", "file", "symbol"))
    looks_right = bool(_LOOKS_LIKE_SYMBOL.match(symbol)) or not symbol
    if labelled:
        is_frame = looks_right or "address" in parts or "library" in parts or bool(arguments)
    else:
        # "Failing at address: 0x10" has the words of a frame, but names no file.
        is_located &= " " not in (where := parts.get("where", "")) or bool(_IS_SOURCE.search(where))
        is_frame = (
            is_located and (looks_right or "library" in parts) and bool(symbol or "0x" in line or "library" in parts)
        )
    number = int(parts["number"]) if "number" in parts else 0 if "first" in parts else None
    if not is_frame or _MIXED.search(symbol) or ("symbol" in parts and _MIXED.search(rest)):
        return FrameLine(None, label, number) if labelled else None
    address = re.fullmatch(rf"0x{_HEX}", parts.get("address", ""))
    return FrameLine(
        _frame(symbol, parts),
        label,
        number,
        address=int(address[0], 16) if address else None,
        is_at_entry=(parts.get("exact") or parts.get("distance")) in ("0", "0x0"),
        is_name_only=not is_located and not arguments,
        is_counter="counter" in parts,
    )


def _groups(match: re.Match[str]) -> dict[str, str]:
    return {name: text.strip() for name, text in match.groupdict().items() if text is not None}


def _peel(text: str, parts: dict[str, str]) -> str:
    """Move the parts at both ends of `text` into `parts`, and return what is left between them."""
    for pattern in _LEADING_PARTS:
        is_known = "library" in pattern.groupindex and ("library" in parts or "file" in parts)
        if not is_known and (match := pattern.match(text)):
            parts.update(_groups(match))
            text = text[match.end() :]
    text = " " + text
    for pattern in _TRAILING_PARTS:
        is_known = "where" in pattern.groupindex and ("where" in parts or "file" in parts)
        if not is_known and (match := pattern.search(text, max(len(text) - _LONGEST_TAIL, 0))):
            parts.update(_groups(match))
            text = text[: match.start()].rstrip()
    return text.strip()


def _frame(symbol: str, parts: dict[str, str]) -> Frame:
    library, where = parts.get("library"), _DISTANCE.sub("", parts.get("where", ""))
    place = f"{parts['file']}:{parts['line']}" if "file" in parts else None
    offset = int(parts["offset"], 16) if "offset" in parts else None
    if binary := _IS_BINARY.search(where):
        # Without line tables, PyTorch prints the offset in the library where the line would be.
        library, offset = (where.rpartition(":")[0], int(binary[1])) if binary[1] else (where, offset)
    elif _IS_SOURCE.search(where):
        place = where
    elif where and not library:
        library = where
    # glibc names a symbol only if its size covers the address, so its `exact` distance is never too far.
    amount = parts.get("distance", "0")
    distance = int(amount, 16 if "x" in amount else 10)
    if library and offset is None and (_LIBRARY_BASE.match(symbol) or symbol == library):
        symbol, offset = "", int(parts["exact"], 16) if "exact" in parts else distance or None
    return native(symbol, library=library, offset=offset, place=place, distance=distance)
