"""What was asked for, what was built, and how searches then run."""

import math
from dataclasses import dataclass, field
from typing import Literal

MAX_K = 10_000
MAX_WIDTH = 2000
MAX_EF_SEARCH = 1000  # pgvector's limit; longer shortlists come from an iterative scan
SMALL_TABLE = 1000  # rows that an exact scan reads about as fast as an index answers
METHODS = ("exact scan", "single pass", "two passes", "three passes")

# What a full-width index holds: the column, its cast to halfvec, or Table.halved of it.
IndexForm = Literal["column", "cast", "halved"]


def exact_rows(rows: int, ef_search: int) -> int:
    """Up to here, scanning a filter's rows beats walking the graph past all the others."""
    crossover = 2 * math.isqrt(rows * ef_search)
    return min(max(SMALL_TABLE, rows // 50, crossover), 20 * SMALL_TABLE)


@dataclass(frozen=True)
class Options:
    """The arguments of the last install or tune."""

    recall: float = 0.95
    k: int = 10
    passes: int | Literal["auto"] = "auto"
    width: int | None = None
    own_adapter: bool = False
    m: int = 16
    ef_construction: int = 64


@dataclass(frozen=True)
class Layout:
    """What the table of prefixes holds."""

    width: int
    rotated: bool
    scale: float  # a prefix is divided by this under inner product, to stay within fp16
    copies: bool  # whether it also holds each whole vector, inline, for a third pass
    rows: int  # of the user's table when the adapter and the width were chosen


@dataclass(frozen=True)
class SearchPlan:
    """How searches run. `str(plan)` says so in words, with the reason.

    Attributes:
        passes: 0 for an exact scan, 1 for a full-width index, 2 or 3 for an index of prefixes.
        k: the k that `shortlist` and `ef_search` were tuned for; they grow with a larger one.
        recall: as measured on the tuning queries, against an exact scan.
        exact_rows: a filter that keeps no more rows than this goes to an exact scan.
        milliseconds: the typical time of a search by each method that reached the target.
    """

    passes: int = 0
    k: int = 10
    width: int | None = None
    shortlist: int = 0
    ef_search: int = 0
    exact_rows: int = SMALL_TABLE
    form: IndexForm = "column"
    recall: float = 1.0
    milliseconds: dict[str, float] = field(default_factory=dict)
    reason: str = "install or tune has not finished; run it again"

    def __str__(self) -> str:
        settings = [f"prefix of {self.width}", f"shortlist {self.shortlist}"] * (self.passes > 1)
        if self.passes:
            settings += [f"ef_search {self.ef_search}", f"recall@{self.k} {self.recall:.3f}"]
        details = f" ({', '.join(settings)})" if settings else ""
        times = ", ".join(f"{name} {ms:.2f} ms" for name, ms in self.milliseconds.items())
        return f"{METHODS[self.passes]}{details}: {self.reason}" + (f" ({times})" if times else "")
