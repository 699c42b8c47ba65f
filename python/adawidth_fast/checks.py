"""Checks of scalar arguments, and imports of optional packages."""

import importlib
import operator
from typing import Any, Literal

Metric = Literal["ip", "cosine"]
Missing = Literal["raise", "skip"]


def whole_number(name: str, value: Any, low: int, high: int, why: str = "") -> int:
    """Return `value` as an int from `low` to `high`; `why` explains the upper limit."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name}={value!r} is not an integer; pass one from {low} to {high}")
    number = operator.index(value)
    if not low <= number <= high:
        fault = f"exceeds {why}" if why and number > high else "is out of range"
        raise ValueError(f"{name}={number} {fault}; pass a {name} from {low} to {high}")
    return number


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}={value!r} is unknown; pass {' or '.join(map(repr, choices))}")


def check_metric(metric: Any) -> None:
    one_of("metric", metric, ("ip", "cosine"))


def skips(missing: Missing) -> bool:
    one_of("missing", missing, ("raise", "skip"))
    return missing == "skip"


def thread_count(threads: int | None) -> int:
    """The core's form of `threads`, where 0 stands for every usable CPU."""
    if threads is None:
        return 0
    if type(threads) is int and 0 < threads <= 4096:
        return threads
    return whole_number("threads", threads, 1, 4096)


def require(module: str, extra: str) -> Any:
    """Import an optional package, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name}, which is not installed; "
            f"run `pip install '.[{extra}]'` in a clone of adawidth_fast",
            name=error.name,
        ) from error
