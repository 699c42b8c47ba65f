"""Checks of scalar arguments, and imports of optional packages."""

import importlib
import numbers
import operator
from collections.abc import Sequence
from typing import Any, Literal, get_args

Metric = Literal["ip", "cosine", "l2"]
Missing = Literal["raise", "skip"]

MAX_RESULTS = 2**30  # queries x k: 13 GB of scores and ids


def whole_number(name: str, value: Any, low: int, high: int, why: str = "") -> int:
    """Return `value` as an int from `low` to `high`; `why` explains the upper limit."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name}={value!r} is not an integer; pass one from {low} to {high}")
    number = operator.index(value)
    if not low <= number <= high:
        fault = f"exceeds {why}" if why and number > high else "is out of range"
        raise ValueError(f"{name}={number} {fault}; pass a {name} from {low} to {high}")
    return number


def checked_number(name: str, value: Any, low: float, high: float, remedy: str = "") -> float:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        raise ValueError(f"{name}={value!r} is out of range; pass {low:g} to {high:g}{remedy}")
    return float(value)


def checked_widths(widths: Sequence[int], full: int) -> tuple[int, ...]:
    if not hasattr(widths, "__len__"):
        raise TypeError(f"widths={widths!r} is not a sequence; pass widths such as (32, 64, 128)")
    limit = f"the documents' {full} dimensions"
    ladder = tuple(whole_number("width", width, 1, full, limit) for width in widths)
    if not ladder or list(ladder) != sorted(set(ladder)):
        raise ValueError(f"widths={ladder} must ascend; pass widths such as (32, 64, 128)")
    return ladder


def check_result_size(queries: int, k: int) -> None:
    if queries * k > MAX_RESULTS:
        raise ValueError(
            f"k={k} for {queries} queries makes more than {MAX_RESULTS} results; "
            "lower k or split the batch"
        )


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}={value!r} is unknown; pass {' or '.join(map(repr, choices))}")


def check_metric(metric: Any) -> None:
    one_of("metric", metric, get_args(Metric))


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
