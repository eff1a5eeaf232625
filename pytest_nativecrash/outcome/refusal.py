"""Fails a test in its setup, through pytest's ordinary protocol, when it cannot be run as it asks."""

from __future__ import annotations

from functools import partial
from typing import Any

import pytest

from ..integration.fixtures import tear_down_for
from ..integration.hooks import (
    Proceed,
    implementations_of,
    intercept,
    is_wrapper,
    run_protocol_plainly,
    through,
    wrappers_of_others,
)

__tracebackhide__ = True


def fail_next_setup(item: pytest.Item, error: BaseException) -> None:
    """Make the test's next setup end with the error or the skip that its parent has met. A rerun tries anew."""

    def raise_it() -> None:
        raise error

    def set_up(proceed: Proceed, arguments: dict[str, Any]) -> None:
        restore()
        through([*filter(is_wrapper, implementations_of(proceed))], arguments, raise_it)

    restore = intercept(item.config, {"pytest_runtest_setup": set_up})


def fail_in_setup(item: pytest.Item, nextitem: pytest.Item | None, message: str) -> None:
    def set_up(proceed: Proceed, arguments: dict[str, Any]) -> None:
        through(wrappers_of_others(proceed), arguments, partial(pytest.fail, message, pytrace=False))

    def tear_down(proceed: Proceed, arguments: dict[str, Any]) -> None:
        through(wrappers_of_others(proceed), arguments, partial(tear_down_for, item, nextitem))

    restore = intercept(item.config, {"pytest_runtest_setup": set_up, "pytest_runtest_teardown": tear_down})
    try:
        run_protocol_plainly(item, nextitem)
    finally:
        restore()
