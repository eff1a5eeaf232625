"""`.ci/platform` runs these checks where there is no compiler, and names a library that it has built."""

import os
from pathlib import Path

import pytest

if "NATIVECRASH_PLATFORM" in os.environ:

    @pytest.fixture(scope="session")
    def library():
        return Path(os.environ.get("NATIVECRASH_LIBRARY", "none"))
