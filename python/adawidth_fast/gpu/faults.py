"""The flag that kernels set when they meet a bad id or a value that is not finite."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch


class Flag:
    """One word of pinned host memory: a kernel can write it, and reading it takes no copy."""

    def __init__(self) -> None:
        self.tensor = torch.zeros(1, dtype=torch.int32, device="cpu")
        if torch.cuda.is_available():
            self.tensor = self.tensor.pin_memory()
        self.word = self.tensor.numpy().data

    def is_raised(self, device: torch.device) -> bool:
        """Wait for the current stream, which is a call's one synchronisation."""
        if not may_wait(device):
            return False
        if device.type == "cuda":
            torch.cuda.current_stream(device.index).synchronize()
        return bool(self.word[0])


_ignored: ContextVar[Flag | None] = ContextVar("ignored", default=None)
_threads = threading.local()


def may_wait(device: torch.device) -> bool:
    """Whether this call may wait for the device, as it may outside `unchecked`."""
    if _ignored.get() is not None:
        return False
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "a call that checks its arguments cannot be captured in a CUDA graph; "
            "capture it inside `with adawidth_fast.gpu.unchecked():`"
        )
    return True


def lowered_flag() -> Flag:
    """The flag for a call that starts now."""
    flag = _ignored.get() or getattr(_threads, "flag", None)
    if flag is None:
        flag = _threads.flag = Flag()
    flag.word[0] = 0
    return flag


@cache
def _lasting_flag() -> Flag:
    return Flag()  # never freed, since a captured graph may write to it at any time


@contextmanager
def unchecked() -> Iterator[None]:
    """Within this, GPU calls return without waiting, so they can be captured in a CUDA graph.

    Nothing that only the device can see is raised: a bad id counts as padding, and a query that
    is not finite gets meaningless results. No stray memory is read in either case.
    """
    token = _ignored.set(_lasting_flag())
    try:
        yield
    finally:
        _ignored.reset(token)
