"""The flag that kernels set when they meet a bad id or a value that is not finite."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache

import torch


class Flag:
    """Pinned host memory, which a kernel can write and which takes no copy to read.

    The first word is the flag. The second tells that a search has run out of room.
    """

    def __init__(self) -> None:
        self.tensor = torch.zeros(2, dtype=torch.int32, device="cpu")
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

    def take_overflow(self) -> bool:
        """After `is_raised`."""
        overflowed, self.word[1] = self.word[1], 0
        return bool(overflowed)


_ignored: ContextVar[Flag | None] = ContextVar("ignored", default=None)
_threads = threading.local()


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def may_wait(device: torch.device) -> bool:
    """Whether this call may wait for the device, as it may outside `unchecked`."""
    if _ignored.get() is not None:
        return False
    if is_capturing(device):
        raise RuntimeError(
            "a call that waits for the device, as a search always does, cannot be captured in a "
            "CUDA graph; capture other calls inside `with adawidth_fast.gpu.unchecked():`"
        )
    return True


def lowered_flag() -> Flag:
    """The flag for a call that starts now."""
    flag = _ignored.get() or getattr(_threads, "flag", None)
    if flag is None:
        flag = _threads.flag = Flag()
    flag.word[0] = flag.word[1] = 0
    return flag


@cache
def _lasting_flag() -> Flag:
    return Flag()  # never freed, since a captured graph may write to it at any time


@contextmanager
def unchecked() -> Iterator[None]:
    """Within this, calls other than searches do not wait, so a CUDA graph can capture them.

    Nothing that only the device can see is raised: a bad id counts as padding, and a query that
    is not finite gets meaningless results. No stray memory is read in either case.
    """
    with _ignoring(_lasting_flag()):
        yield


def checked() -> AbstractContextManager[None]:
    """Undoes `unchecked`, for calls that cannot do without waiting."""
    return _ignoring(None)


@contextmanager
def _ignoring(flag: Flag | None) -> Iterator[None]:
    token = _ignored.set(flag)
    try:
        yield
    finally:
        _ignored.reset(token)
