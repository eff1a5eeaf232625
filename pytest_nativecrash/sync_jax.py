"""`pytest -p pytest_nativecrash.sync_jax` makes JAX run each computation on the line that asks for it.

JAX reads this setting from no environment variable.
"""

from __future__ import annotations

import importlib

import pytest


# After the conftests, which may prepare JAX's import, and before the test modules, which may start its backend.
@pytest.hookimpl(tryfirst=True)
def pytest_collection() -> None:
    importlib.import_module("jax").config.update("jax_cpu_enable_async_dispatch", False)
