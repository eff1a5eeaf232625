"""A pseudo-terminal that stands in for the one behind our standard error. Windows has none."""

from __future__ import annotations

import termios
from typing import Any

from ...process.debug_log import ignoring
from ...process.stdlib import fcntl, os

_OUTPUT_MODES = 1


class Terminal:
    def __init__(self) -> None:
        #: The first descriptor is ours, and the second is the program's.
        self.ends = os.openpty()
        modes = termios.tcgetattr(2)
        self._post_processing = modes[_OUTPUT_MODES] & termios.OPOST
        modes[_OUTPUT_MODES] &= ~termios.OPOST  # The real terminal adds the carriage returns.
        termios.tcsetattr(self.ends[1], termios.TCSANOW, modes)
        self._modes: list[Any] = termios.tcgetattr(self.ends[1])
        self.copy_size()

    def copy_size(self) -> None:
        with ignoring(OSError):
            fcntl.ioctl(self.ends[0], termios.TIOCSWINSZ, fcntl.ioctl(2, termios.TIOCGWINSZ, bytes(8)))

    def copy_modes(self) -> None:
        """Pass changed modes on to the real terminal, since curses sets the keyboard's modes through its output."""
        with ignoring(termios.error):
            if (modes := termios.tcgetattr(self.ends[0])) != self._modes:
                self._modes = list(modes)
                modes[_OUTPUT_MODES] |= self._post_processing
                termios.tcsetattr(2, termios.TCSANOW, modes)
