"""Shortlists of unequal length, handled in memory that follows their sum and not the longest."""

import warnings
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

import numpy as np
from numpy.typing import ArrayLike

from .arrays import (
    Array,
    Ids,
    Rows,
    as_integer_ids,
    as_lists,
    as_padded,
    holds_objects,
    is_hit,
    is_row,
    row_lengths,
)
from .columns import Lists, is_column, read_column

Ranking: TypeAlias = tuple[ArrayLike, Ids]  # (scores, ids), as `rerank` and Faiss give them

_PLACES_AT_ONCE = 2**20  # in a padded batch
_UNUSUAL = 16  # times the mean length


class Hits(NamedTuple):
    """A ranking without its padding, one hit after another in the order given."""

    queries: Rows  # the query of each
    scores: Array  # float64
    ids: Array  # int64, or strings and UUIDs as objects
    query_count: int
    one_query: bool  # whether it came without an axis of queries

    def by_query(self) -> list[dict[str, float]]:
        """Each query's {document: score}. A repeated document keeps its first score."""
        scored: list[dict[str, float]] = [{} for _ in range(self.query_count)]
        columns = self.queries.tolist(), self.ids.tolist(), self.scores.tolist()
        for query, doc, score in zip(*columns, strict=True):
            scored[query].setdefault(str(doc), score)
        return scored


def flat_ranking(ranking: Ranking, name: str, finite: bool = False) -> Hits:
    """With `finite`, a score of -inf is padding too, and NaN and infinity are errors."""
    given_scores, given_ids = ranking
    scores, lengths, one_query = _flat(given_scores, name, "scores")
    ids, id_lengths, _ = _flat(given_ids, name, "ids")
    if len(lengths) != len(id_lengths) or (lengths != id_lengths).any():
        raise ValueError(
            f"{name} has rows of {lengths} scores but {id_lengths} ids; pass a score for each id"
        )
    real = is_hit(ids)
    types = set(map(type, ids[real])) if ids.dtype == object else {ids.dtype.type}
    strings = all(issubclass(kind, str | UUID) for kind in types)
    integers = all(issubclass(kind, int | np.integer) and kind is not bool for kind in types)
    if ids.size and (scores.dtype.kind not in "fiuO" or not (strings or integers)):
        raise TypeError(
            f"{name} has {scores.dtype} scores and {ids.dtype} ids; pass (scores, ids) in that "
            "order, with ids that are all integers or all strings"
        )
    scores = scores.astype(np.float64)
    queries = np.repeat(np.arange(len(lengths)), lengths)
    if finite:
        real &= scores != -np.inf
        if (bad := real & ~np.isfinite(scores)).any():
            at = int(bad.argmax())
            place = [int(queries[at]), at - int(lengths[: queries[at]].sum())]
            raise ValueError(f"{name} scores {scores[at]} at {place}; pass finite scores")
    ids = ids[real].astype(object) if strings else as_integer_ids(ids[real], name)
    return Hits(queries[real], scores[real], ids, len(lengths), one_query)


def id_sets(ids: Ids, name: str) -> list[set[Any]]:
    """Each query's distinct ids, without the padding."""
    values, lengths, _ = _flat(sets_as_lists(ids), name, "ids")
    return [set(row[is_hit(row)].tolist()) for row in Lists([values], lengths).rows()]


def sets_as_lists(ids: Any) -> Any:
    """For ids whose order means nothing, which may so come as a set, or as one for each query."""
    if isinstance(ids, Set):
        return list(ids)
    if holds_objects(ids) and len(ids) and is_row(ids[0]):
        return [list(row) if isinstance(row, Set) else row for row in ids]
    return ids


def _flat(value: object, name: str, items: str) -> tuple[Array, Rows, bool]:
    """The values end to end, each query's count of them, and whether there was no query axis."""
    held = as_lists(value, name, items)
    if isinstance(held, Lists) and held.values.ndim == 1:
        return held.values, held.lengths, False
    if isinstance(held, Lists) or held.ndim not in (1, 2):
        raise ValueError(f"{name} does not hold a list of {items} for each query; pass those")
    count, length = np.atleast_2d(held).shape
    return held.ravel(), np.full(count, length), held.ndim == 1


def padded_batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """The lists' numbers in groups, each of which is small once padded or else a single list."""
    batch: list[int] = []
    for number in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[number] > _PLACES_AT_ONCE:
            yield batch
            batch = []
        batch.append(number)
    if batch:
        yield batch


@dataclass(frozen=True)
class Uneven:
    """A list for each query, where padding them all to the longest would waste memory."""

    lists: Sequence[Any] | Array

    def __len__(self) -> int:
        return len(self.lists)

    def __getitem__(self, places: Rows) -> list[Any]:
        return [self.lists[place] for place in places.tolist()]

    def groups(self) -> list[Rows]:
        return list(map(np.array, padded_batches(list(map(len, self.lists)))))


def spot_uneven(ids: Any, name: str) -> Any:
    """`Uneven` if a few of the lists are far longer than the rest; otherwise the same ids."""
    if is_column(ids):
        ids = read_column(ids, name)
    if isinstance(ids, Lists):
        uneven = ids.lengths.max(initial=0) > _longest_usual(ids.lengths)
        return Uneven(ids.rows()) if uneven else as_padded(ids, name)
    if holds_objects(ids) and len(ids) > _UNUSUAL and is_row(ids[0]):
        lengths = row_lengths(ids, name, "ids")
        if lengths is not None and lengths.max() > _longest_usual(lengths):
            return Uneven(ids)
    return ids


def _longest_usual(lengths: Rows) -> int:
    return max(_PLACES_AT_ONCE, _UNUSUAL * int(lengths.sum())) // max(len(lengths), 1)


def padded_sample(candidates: Ids) -> Array:
    """Shortlists to fit or measure on, as one array. A few far longer than the rest are cut."""
    held = as_lists(candidates, "candidates")
    if not isinstance(held, Lists):
        return held
    values, lengths = held.values, held.lengths
    limit = _longest_usual(lengths)
    if count := np.count_nonzero(lengths > limit):
        message = f"{count} unusually long shortlists are cut to their first {limit} candidates"
        warnings.warn(message, stacklevel=3)
        places = np.arange(len(values)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        held = Lists([values[places < limit]], np.minimum(lengths, limit))
    return held.padded()
