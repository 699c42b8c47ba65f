"""What was asked for, and how searches then run."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal, NamedTuple

from .._util.checks import whole_number

MAX_K = 10_000
MAX_WIDTH = 2000
MAX_INDEXED_DIM = 4000  # pgvector's limit for halfvec
MAX_EF_SEARCH = 1000  # pgvector's limit; longer shortlists come from an iterative scan
SMALL_TABLE = 1000  # rows that an exact scan reads about as fast as an index answers
METHODS = ("exact scan", "single pass", "two passes", "three passes")

Passes = int | Literal["auto"]


class Options(NamedTuple):
    recall: float = 0.95
    k: int = 10
    passes: Passes | None = "auto"
    width: int | None = None
    m: int = 16
    ef_construction: int = 64
    logged: bool = False

    def checked(self, dim: int) -> "Options":
        recall, passes, width = self.recall, self.passes, self.width
        if not isinstance(recall, Real) or not 0 < float(recall) <= 1:
            raise ValueError(f"recall={recall!r} is not a share; pass one above 0, up to 1")
        passes = "auto" if passes is None else passes
        if passes != "auto":
            passes = whole_number("passes", passes, 0, 3)
            if passes and recall == 1:
                raise ValueError("recall=1 takes an exact scan; leave out passes, or lower recall")
        if passes == 1 and dim > MAX_INDEXED_DIM:
            raise ValueError(f"an index's dimensions are at most {MAX_INDEXED_DIM}; pass passes=2")
        if width is not None:
            width = whole_number("width", width, 1, min(dim, MAX_WIDTH), "the widest prefix")
        m = whole_number("m", self.m, 2, 100)
        ef_construction = whole_number("ef_construction", self.ef_construction, 2 * m, 1000)
        k = whole_number("k", self.k, 1, MAX_K)
        return Options(float(recall), k, passes, width, m, ef_construction, bool(self.logged))


@dataclass(frozen=True)
class SearchPlan:
    """How searches run. `str(plan)` says so in words, with the reason."""

    passes: int = 0  # 0 for an exact scan, 1 for a full-width index, 2 or 3 for prefixes
    k: int = 10  # that `shortlist` and `ef_search` were tuned for; they grow with a larger one
    width: int | None = None
    shortlist: int = 0
    ef_search: int = 0
    exact_rows: int = SMALL_TABLE  # a filter that keeps no more than this goes to an exact scan
    unindexed_exact_rows: int = SMALL_TABLE  # the same, where no filtered column has an index
    recall: float = 1.0  # as measured on the tuning queries, against an exact scan
    milliseconds: dict[str, float] = field(default_factory=dict)  # of methods that reached it
    reason: str = "install or tune has not finished; run it again"

    @property
    def filtered_shortlist(self) -> int:
        """Longer for a deep search, at whose edge the last rows that pass a filter may lie."""
        return self.shortlist + int(self.k * math.log2(max(1, self.ef_search / (2.5 * self.k))))

    def __str__(self) -> str:
        settings = [f"prefix of {self.width}", f"shortlist {self.shortlist}"] * (self.passes > 1)
        if self.passes:
            settings += [f"ef_search {self.ef_search}", f"recall@{self.k} {self.recall:.3f}"]
        details = f" ({', '.join(settings)})" if settings else ""
        times = ", ".join(f"{name} {ms:.2f} ms" for name, ms in self.milliseconds.items())
        return f"{METHODS[self.passes]}{details}: {self.reason}" + (f" ({times})" if times else "")
