"""Runs a program that routes each query to a width."""

import numpy as np
import torch
from torch import Tensor

from .. import _core
from ..contract import Trees
from ..kernels.routed import routed_kernel
from .corpus import Corpus, Shortlists
from .cost import Trace
from .gates import team_for
from .launch import REGISTERS, Launcher
from .passes import Scoring, best_of, chunk_for, fits_a_program, full_pass, new_results, score_all

_routed = Launcher(routed_kernel, REGISTERS)


def rank_by_routes(
    corpus: Corpus, lists: Shortlists, k: int, trees: Trees, trace: Trace | None
) -> tuple[Tensor, Tensor]:
    fits = fits_a_program(lists.depth, k)
    widths = lists.tape.empty(lists.size, dtype=torch.int32) if trace or not fits else None
    if fits:
        best = _route(corpus, lists, k, trees, widths)
    else:  # the route depends on the leaders alone, and they fit a program
        scoring = Scoring.prefix(corpus, trees.widths[0])
        _, leaders = full_pass(corpus, lists, _core.ROUTER_DEPTH, scoring)
        _route(corpus, lists.with_candidates(leaders), 1, trees, widths)
        best = best_of(score_all(corpus, lists, scoring, stops=widths), lists, k)
    if trace and widths is not None:
        trace.read_rows(widths[:, None])
    return best


def _tables(corpus: Corpus, trees: Trees) -> list[Tensor]:
    key = trees.widths, trees.price, *map(id, trees[2:])
    if key not in corpus.tables:
        widths = np.array(trees.widths, np.int32)
        prices = np.float32(trees.price) * (widths - widths[0]).astype(np.float32)
        arrays = widths, prices, _core.FEATURE_WEIGHTS, *trees[2:]
        made = [torch.from_numpy(array.copy()).to(corpus.device) for array in arrays]
        corpus.tables.setdefault(key, (made, trees))  # so that no other arrays get those ids
    tables: list[Tensor] = corpus.tables[key][0]
    return tables


def _route(
    corpus: Corpus, lists: Shortlists, k: int, trees: Trees, widths: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The best k. `widths`, if given, gets each query's width."""
    queries, candidates, length, size, depth, skip, tape = lists
    warps, block, scratch = team_for(lists, 8)
    best, chunk = new_results(lists, k), chunk_for(trees.widths[0])
    _, count, splits = trees.features.shape
    outputs = scratch, *best, widths, tape.fault
    counts = corpus.size, length, len(trees.widths), count, splits, depth, k, int(skip)
    tape.launch(
        _routed,
        size,
        warps,
        (corpus.rows, corpus.removed, *_tables(corpus, trees), queries, candidates, *outputs),
        (corpus.strides[0], queries.stride(0), candidates.stride(0), *counts),
        (corpus.metric, block, 2048 * warps // chunk, chunk),
    )
    return best
