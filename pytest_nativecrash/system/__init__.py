"""The operating system, out of reach of a test's mocks."""

import os
import sys

#: Whether a dying process can be held and read from outside. The variable lets Linux run the other path.
CAN_HOLD = (
    sys.platform == "linux"
    and os.uname().machine in ("x86_64", "aarch64")
    and sys.maxsize > 2**32
    and not os.environ.get("PYTEST_NATIVECRASH_PORTABLE")
)
