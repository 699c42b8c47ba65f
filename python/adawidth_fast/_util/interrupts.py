"""Keeps Ctrl-C working through calls that never look for it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def interruptible(call: Callable[[], T]) -> T:
    """Run `call`, which must change nothing, on a thread that an interrupt leaves to finish alone.

    This is for LAPACK, where one step can take many seconds.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    # Not a daemon: unloading BLAS under a running call can crash the process as it exits.
    threading.Thread(target=run).start()
    return outcome.result()
