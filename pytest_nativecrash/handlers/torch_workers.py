"""PyTorch's DataLoader workers install fault handlers that end the process without calling the earlier ones."""

from __future__ import annotations

import importlib
from typing import Any

from ..system.stdlib import faulthandler
from ..system.threads import callers


def is_starting_worker() -> bool:
    return any(frame.f_globals.get("__name__") == "torch.utils.data.dataloader" for frame in callers())


def stay_on_top(descriptor: int) -> None:
    """In a worker. faulthandler does call the earlier handler, so PyTorch's still has its say."""
    try:
        module: Any = importlib.import_module("torch.utils.data._utils.signal_handling")
        install = module._set_worker_signal_handlers
    except (ImportError, AttributeError):
        return

    def install_beneath() -> None:
        faulthandler.disable()
        install()
        faulthandler.enable(descriptor)

    module._set_worker_signal_handlers = install_beneath
