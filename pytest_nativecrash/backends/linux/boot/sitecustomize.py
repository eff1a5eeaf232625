"""Makes faulthandler write to the watcher, and gives the program its own environment, path and modules back.

This runs in any Python that a test starts. So it uses nothing of our package, and no syntax that an old one lacks.
"""

import os
import sys


def _arm(address):  # type: (bytes) -> None
    import _socket
    import faulthandler
    import fcntl

    # A program that has asked for faulthandler is to find the dump on its standard error.
    if not faulthandler.is_enabled():
        sender = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        try:
            # With the smallest buffer, faulthandler blocks after a few writes, until the watcher has read the stacks.
            sender.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, 1)
            sender.connect(address)
            # A high number is not reused by a program that closes its descriptors and opens a file.
            descriptor = fcntl.fcntl(sender.fileno(), fcntl.F_DUPFD_CLOEXEC, 500)
        finally:
            sender.close()
        try:
            _hold_other_threads(descriptor)
        finally:
            faulthandler.enable(descriptor)


def _hold_other_threads(descriptor):  # type: (int) -> None
    """Give faulthandler a handler to restore, without which a second thread's fault would end the program unread."""
    import _signal  # type: ignore[import-not-found]

    import nativecrash_machine_code as machine_code  # type: ignore[import-not-found]

    handler = machine_code.waiting_handler(descriptor)
    for name in ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGTRAP", "SIGSYS", "SIGXCPU"):
        if _signal.getsignal(getattr(_signal, name)) == _signal.SIG_DFL:
            machine_code.set_handler(getattr(_signal, name), handler)


def _start():  # type: () -> None
    here, loaded = os.path.dirname(__file__), set(sys.modules)
    address, has_own_path, own_path = os.environ.pop("PYTEST_NATIVECRASH_PROGRAM").partition(":")
    if has_own_path:
        os.environ["PYTHONPATH"] = own_path
    else:
        del os.environ["PYTHONPATH"]
    try:
        _arm(bytes.fromhex(address))
    except Exception:  # The program must run all the same. Its death is then recorded without a stack.
        return
    finally:
        sys.path.remove(here)
        sys.path_importer_cache.pop(here, None)
        for name in set(sys.modules) - loaded:
            del sys.modules[name]


if __name__ == "sitecustomize":
    _start()
    # This loads the one that we have hidden. If there is none, `site` expects just this ImportError.
    _this_module = sys.modules.pop(__name__)
    __import__(__name__)
