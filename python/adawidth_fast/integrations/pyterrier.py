"""A PyTerrier transformer."""

from collections.abc import Callable

import numpy as np

from .._util.arrays import Vectors
from .._util.checks import Missing, require
from ..api import Searchable
from ..plans import Plan
from .names import best_places

pt = require("pyterrier", "pyterrier")

from pandas import DataFrame  # noqa: E402


class AdaWidthReranker(pt.Transformer):  # type: ignore[misc, name-defined]
    """Rescores a result frame, whose `docno` are ids in `store`; the old score becomes `score_0`.

    Args:
        encode: turns a list of query texts into vectors. Without it, `query_vec` is read.
        k: results to keep for each query; all by default, which leaves nothing to prune.
        plan, missing: as for `rerank`.
    """

    def __init__(
        self,
        store: Searchable,
        encode: Callable[[list[str]], Vectors] | None = None,
        *,
        k: int | None = None,
        plan: Plan | str | None = None,
        missing: Missing = "raise",
    ) -> None:
        self.store, self.encode, self.k, self.plan, self.missing = store, encode, k, plan, missing

    def transform(self, inp: DataFrame) -> DataFrame:
        column = "query_vec" if self.encode is None else "query"
        pt.validate.result_frame(inp, extra_columns=[column])
        groups = list(inp.groupby("qid", sort=False, dropna=False).indices.values())
        best = []
        if groups:
            asked = inp[column].iloc[[rows[0] for rows in groups]].tolist()
            queries = asked if self.encode is None else self.encode(asked)
            docnos = inp["docno"].to_numpy()
            names = [docnos[rows].tolist() for rows in groups]
            best = best_places(queries, self.store, names, self.k, self.plan, self.missing)
        kept = [rows[place] for rows, hits in zip(groups, best, strict=True) for place, _ in hits]
        out = inp.iloc[kept].reset_index(drop=True)
        if "score" in out:
            out["score_0"] = out["score"]
        out["score"] = np.array([score for hits in best for _, score in hits], float)
        ranks = [rank for hits in best for rank in range(len(hits))]
        out["rank"] = pt.model.FIRST_RANK + np.array(ranks, np.int64)
        return out

    def __repr__(self) -> str:
        return f"AdaWidthReranker(k={self.k}, plan={self.plan!r})"
