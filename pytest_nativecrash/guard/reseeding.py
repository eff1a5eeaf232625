"""Each child inherits the guard's state of `random`, so that ids drawn at import stay the same after a crash.

Its tests must not draw the dead child's numbers again, unless the suite has asked for that with a seed.
"""

from __future__ import annotations

import random

#: The generator renews its words, all at once, each time that it has given out this many bits.
_BITS_IN_A_ROUND = 624 * 32
_MOST_ROUNDS = 100


class Reseeder:
    def __init__(self) -> None:
        """Before any conftest."""
        self._inherited = random.getstate()

    def reseed_unless_seeded(self) -> None:
        words, replica = random.getstate()[1][:-1], random.Random()
        replica.setstate(self._inherited)
        for _ in range(_MOST_ROUNDS):
            if replica.getstate()[1][:-1] == words:
                random.seed()
                return
            replica.getrandbits(_BITS_IN_A_ROUND)
