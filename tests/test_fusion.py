import tracemalloc
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from adawidth_fast.evaluation import recall
from adawidth_fast.fusion import fuse


def by_hand(rankings, weights, method):
    sums = {}
    for hits, weight in zip(rankings, weights, strict=True):
        best = {}
        for score, doc in sorted(hits, key=lambda hit: -hit[0]):
            if doc != -1:
                best.setdefault(doc, score)
        for rank, (doc, score) in enumerate(best.items(), 1):
            low, high = min(best.values()), max(best.values())
            scaled = (score - low) / (high - low) if high > low else 1
            gain = {"minmax": scaled, "rrf": 1 / (60 + rank), "linear": score}[method]
            sums[doc] = sums.get(doc, 0) + weight * gain
    return sorted((-np.float32(total), doc) for doc, total in sums.items())


@given(
    seed=st.integers(0, 10**6),
    lengths=st.lists(st.integers(0, 8), min_size=1, max_size=3),
    method=st.sampled_from(["minmax", "rrf", "linear"]),
    k=st.integers(1, 12),
    ragged=st.sampled_from([None, list, pa.array, lambda rows: pd.Series(rows, index=[2, 1, 0])]),
)
def test_fusion_agrees_with_a_plain_loop(seed, lengths, method, k, ragged):
    rng = np.random.default_rng(seed)
    results = [(rng.integers(-3, 4, (3, n)) / 2, rng.integers(-1, 9, (3, n))) for n in lengths]
    weights = rng.random(len(lengths))
    given = results
    if ragged:
        results = [
            [[row[: 8 - 4 * i] for i, row in enumerate(part)] for part in r] for r in results
        ]
        given = [tuple(map(ragged, result)) for result in results]
    fused = fuse(*given, k=k, weights=weights, method=method)
    for query in range(3):
        rankings = [list(zip(scores[query], ids[query], strict=True)) for scores, ids in results]
        expected = (by_hand(rankings, weights, method) + [(np.inf, -1)] * k)[:k]
        assert fused.ids[query].tolist() == [doc for _, doc in expected]
        assert fused.scores[query].tolist() == [-score for score, _ in expected]


def test_one_query_with_string_ids():
    dense = ([0.9, 0.5, 0.1, -np.inf], np.array(["a", "b", "c", None]))
    scores, ids = fuse(dense, ([30, 10], ["b", "long"]), k=5)
    assert ids.tolist() == ["b", "a", "c", "long", None]
    assert scores.tolist() == [0.75, 0.5, 0, 0, -np.inf]


def test_torch_in_gives_torch_out():
    fused = fuse((torch.tensor([[1.0, 2.0]]), torch.tensor([[7, 2**62]])), k=2)
    assert torch.equal(fused.ids, torch.tensor([[2**62, 7]]))


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        ([], {}, "one .scores, ids. pair"),
        ([([1, 2], [0.5, 0.2])], {}, r"pass \(scores, ids\) in that order"),
        ([([1.0], [1]), ([[1.0], [1.0]], [[1], [1]])], {}, "each of the 1 queries"),
        ([([1.0, np.nan], [1, 2])], {}, r"scores nan at \[0, 1\]"),
        ([([1.0], [1]), ([1.0], ["1"])], {}, "integer ids and others strings"),
        ([([1.0], [1])], {"weights": [1, 1]}, "pass 1 numbers"),
        ([([1.0], [1])], {"method": "sum"}, "'minmax' or 'rrf'"),
    ],
)
def test_bad_input_is_named(results, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fuse(*results, **options)


def test_no_id_is_invented():
    assert fuse(([2.0, 1.0], ["a", -1]), k=2).ids.tolist() == ["a", None]
    with pytest.raises(IndexError, match="beyond 2"):
        fuse(([1.0], np.array([2**63 + 5], np.uint64)))
    with pytest.raises(ValueError, match="pass a score for each id"):
        fuse(([[1.0], [2.0, 1.0]], [[0, 1], [0]]))
    ragged = fuse(([[1], [], [2.5, 1]], [["a"], [], ["b", -1]]), k=2, method="linear")
    assert ragged.ids.tolist() == [["a", None], [None, None], ["b", None]]


def test_one_long_list_does_not_pad_the_others():
    ids = [list(range(20_000)), *[[1]] * 2000]
    tracemalloc.start()
    fused = fuse((ids, ids), k=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fused.ids[:2].tolist() == [[19_999], [1]]
    assert peak < 10e6


def test_uuids_stay_uuids_and_meet_their_text():
    a, b = uuid.UUID(int=0xA), uuid.UUID(int=0xB)
    dense = [[2.0, 1.0]], [[a, b]]
    assert fuse(dense, dense, k=3).ids.tolist() == [[a, b, None]]
    fused = fuse(dense, ([[5.0]], [[b.hex.upper()]]), k=3, method="linear")
    assert fused.ids.tolist() == [[b, a, None]]
    for expected in dense[1], [[str(a), b.hex]], [{a, b}]:
        assert recall(fused.ids, expected).tolist() == [1]
    with pytest.raises(TypeError, match="UUIDs and also 'doc'"):
        fuse(dense, ([[1.0]], [["doc"]]))
