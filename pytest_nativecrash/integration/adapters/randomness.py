"""The global generators of `random` and NumPy go on from one process to the next, as they would within one.

A seeded suite then draws what it draws under plain pytest, and an unseeded one never draws the same twice.
"""

from __future__ import annotations

import importlib
import random
import sys
from collections.abc import Generator
from typing import Any, NamedTuple

import pytest

from ..early import UNSEEDED_RANDOM
from .base import Adapter

__tracebackhide__ = True

#: The Mersenne Twister renews its words, all at once, each time that it has given out this many bits.
_BITS_IN_A_ROUND = 624 * 32
_MOST_ROUNDS = 100
# A test may replace the module's functions, but not the methods of the generator behind them.
_PYTHON: random.Random = random._inst


class _State(NamedTuple):
    python: Any
    #: The words as bytes, the rest of NumPy's state, and whether it was seeded. None if NumPy's is not imported.
    numpy: tuple[bytes, tuple[Any, ...], bool] | None


class Randomness(Adapter):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        #: False where no other process needs the state. Reading it costs a tenth of what a short test does.
        self._is_followed = False
        self._shared: _State | None = None
        self._python_is_seeded = False
        #: NumPy's state, while this process has yet to import NumPy.
        self._waiting: Any = None
        #: For each wider fixture that has touched a generator, the state that its first setup left.
        self._left_by: dict[str, _State] = {}
        self._unshared: dict[str, _State] = {}

    def is_needed(self) -> bool:
        if self.config.pluginmanager.has_plugin("randomly") and self.config.option.randomly_reset_seed:
            return False  # It seeds each test by itself.
        self._is_followed = any(self._seeded())
        self.config.pluginmanager.register(self)
        return True

    def after_fork(self) -> None:
        self._is_followed, self._shared, self._unshared = True, _state(), {}

    def leave_reporting_to_parent(self) -> None:
        self._is_followed = True

    def hand_over(self) -> Any:
        state = _state()
        return state._replace(numpy=state.numpy or self._waiting), self._seeded()[0], self._left_by

    def save(self, item: pytest.Item, report: pytest.TestReport) -> Any:
        # Also after the setup, since the call may crash once a fixture has seeded.
        if not self._is_followed or not (self._unshared or report.when == "teardown"):
            return None
        state = _state()
        if state == self._shared and not self._unshared:
            return None
        self._shared, fixtures, self._unshared = state, self._unshared, {}
        return state, self._seeded()[0], fixtures

    def restore(self, state: Any) -> None:
        generators, self._python_is_seeded, fixtures = state
        self.config.stash[UNSEEDED_RANDOM] = generators.python
        self._is_followed = True
        self._left_by.update(fixtures)
        if generators.numpy and generators.numpy[2] and "numpy" in sys.modules:
            importlib.import_module("numpy.random")  # NumPy 2 imports it on first use, which would lose the seed.
        _set_state(generators)
        self._waiting = None if _numpy_generator() else generators.numpy or self._waiting

    def after_death(self) -> None:
        """What the dead test drew is unknown. Without a seed, the next test must not draw it again."""
        python_is_seeded, numpy_is_seeded = self._seeded()
        if not python_is_seeded:
            _PYTHON.seed()
            self.config.stash[UNSEEDED_RANDOM] = _PYTHON.getstate()
        if (generator := _numpy_generator()) and not numpy_is_seeded:
            generator.set_state(type(generator)().get_state())

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, object, object]:
        """Each process sets a wider fixture up again. If it seeds, that must not set the sequence back."""
        if fixturedef.scope == "function":
            return (yield)
        before = _state()
        result = yield
        after = _state()
        if after != before:
            key = f"{fixturedef.argname} {request.node.nodeid} {request.param_index}"
            self._is_followed = self._is_followed or any(self._seeded())
            if key not in self._left_by:
                self._unshared[key] = after
            else:
                first = self._left_by[key]
                numpy = before.numpy or self._waiting
                _set_state(
                    _State(
                        before.python if after.python == first.python else after.python,
                        numpy if after.numpy == first.numpy else after.numpy,
                    )
                )
        return result

    def _seeded(self) -> tuple[bool, bool]:
        """Tell which of the two are seeded. Python's is not if mere drawing leads to its state from an unseeded one."""
        if not self._python_is_seeded:
            now, replica = _PYTHON.getstate(), random.Random()
            replica.setstate(self.config.stash[UNSEEDED_RANDOM])
            rounds = ((replica.getstate(), replica.getrandbits(_BITS_IN_A_ROUND)) for _ in range(_MOST_ROUNDS))
            self._python_is_seeded = all(state[1][:-1] != now[1][:-1] for state, _ in rounds)
            self.config.stash[UNSEEDED_RANDOM] = now
        numpy = _state().numpy
        return self._python_is_seeded, bool(numpy and numpy[2])


def _numpy_generator() -> Any:
    """None also when the suite has replaced the Mersenne Twister, whose state is the only one that is known here."""
    generator = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    return generator if type(getattr(generator, "_bit_generator", None)).__name__ == "MT19937" else None


def _state() -> _State:
    if not (generator := _numpy_generator()):
        return _State(_PYTHON.getstate(), None)
    _, words, *rest = generator.get_state()
    # `numpy.random.seed` drops the sequence that the system's entropy was put into.
    return _State(_PYTHON.getstate(), (words.tobytes(), tuple(rest), generator._bit_generator._seed_seq is None))


def _set_state(state: _State) -> None:
    _PYTHON.setstate(state.python)
    if state.numpy and (generator := _numpy_generator()):
        words, rest, is_seeded = state.numpy
        if is_seeded:
            generator.seed(0)
        generator.set_state(("MT19937", sys.modules["numpy"].frombuffer(words, "uint32"), *rest))
