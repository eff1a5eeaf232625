"""What pytest-xdist says of a worker that died. `records.workers` finds what the worker printed itself."""

from __future__ import annotations

import re

from ....evidence import Evidence
from ...log import Block
from ...pieces import Piece, Role, opens


@opens("properly", r"\[(gw\d{1,6})\] node down: Not properly terminated")
def _down(match: re.Match[str], block: Block) -> Piece:
    # Under -v the test is named at once, which is all there is if the run then hangs.
    failed = block.take_if(re.compile(rf"\[{match[1]}\] (?:\[[ \d%/]+\] )?FAILED (\S.*)"), 2)
    return Piece(Role.LOST, Evidence(nodeid=failed[1] if failed else None), worker=match[1])


@opens("crashed", r"FAILED (\S.{0,1000}?) - (?i:worker|slave) '(gw\d{1,6})' crashed")
def _summary(match: re.Match[str], block: Block) -> Piece:
    return Piece(Role.OBITUARY, Evidence(nodeid=match[1]), worker=match[2])


@opens("crashed", r"""(?i:worker|slave) '(gw\d{1,6})' crashed while running (['"])(.{1,1000})\2""")
def _failure(match: re.Match[str], block: Block) -> Piece:
    # The test's name is printed as Python's repr.
    nodeid = re.sub(r"""\\([\\'"])""", r"\1", match[3])
    return Piece(Role.OBITUARY, Evidence(nodeid=nodeid), worker=match[1])


OPENERS = (_down, _summary, _failure)
