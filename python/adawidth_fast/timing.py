"""Times calls side by side, with their spread."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np


class Timing(NamedTuple):
    """Seconds: the median, and the 20th and 80th percentiles."""

    median: float
    low: float
    high: float

    def per(self, count: int) -> "Timing":
        return Timing(*(value / count for value in self))

    def microseconds(self, per: int = 1) -> str:
        median, low, high = (value * 1e6 / per for value in self)
        return f"{median:.1f} ({low:.1f} to {high:.1f})"


def time_calls(calls: Mapping[str, Callable[[], object]], rounds: int = 5) -> dict[str, Timing]:
    """Run the calls in turn, so that noise falls on all alike. A first round warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {
        name: Timing(*np.percentile(times[1:], [50, 20, 80]).tolist())
        for name, times in seconds.items()
    }


def time_call(call: Callable[[], object], rounds: int = 5) -> Timing:
    return time_calls({"": call}, rounds)[""]
