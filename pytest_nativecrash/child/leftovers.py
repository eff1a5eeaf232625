"""What a test has left running, in a child that is about to end."""

from __future__ import annotations

import threading

_THREAD_SECONDS = 2


def wait_for_threads() -> bool:
    """As Python does before it exits, but not for ever: a later test may be meant to stop them. True if they end."""
    current = threading.current_thread()
    threads = [thread for thread in threading.enumerate() if not thread.daemon and thread is not current]
    if not threads:
        return True

    def wind_up() -> None:
        for stop_executors in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
            stop_executors()
        for thread in threads:
            thread.join()

    waiter = threading.Thread(target=wind_up, daemon=True)
    waiter.start()
    waiter.join(_THREAD_SECONDS)
    return not waiter.is_alive()
