"""Works out `explain`'s figures from how far the kernels read each candidate."""

import torch
from torch import Tensor

from .. import _core
from .corpus import Corpus

_LINE = 64


def _lines(starts: Tensor, sizes: Tensor) -> Tensor:
    """For each query, the distinct cache lines in these runs of bytes. An empty run has none."""
    first, order = (starts // _LINE).sort()
    ends = ((starts + sizes - 1) // _LINE + 1).masked_fill(sizes == 0, 0).gather(1, order)
    covered = torch.nn.functional.pad(ends.cummax(1).values[:, :-1], (1, 0))
    return (ends - torch.maximum(first, covered)).clamp(min=0).sum(1)


def cost_of(
    corpus: Corpus, rows: Tensor, row_stops: Tensor, sketch_stops: Tensor, read_norms: bool
) -> tuple[Tensor, Tensor]:
    """Each query's mean width and bytes read.

    `rows` has -1 where nothing was read. The stops say where a candidate's reads of its row and
    of its sketch ended, and broadcast to `rows`.
    """
    ordered, order = rows.long().sort()
    repeats = torch.nn.functional.pad(ordered[:, 1:] == ordered[:, :-1], (1, 0))
    counted = (ordered >= 0) & ~repeats
    row_stops, sketch_stops = (
        stops.expand_as(rows).gather(1, order).long() * counted
        for stops in (row_stops, sketch_stops)
    )
    widths = torch.maximum(row_stops, sketch_stops.clamp(max=corpus.width))
    mean_width = widths.sum(1).double() / counted.sum(1).clamp(min=1)

    item, (row_stride, column_stride) = corpus.rows.element_size(), corpus.strides
    heads = corpus.rows.data_ptr() % _LINE + ordered * (row_stride * item)
    if column_stride == 1:
        lines = _lines(heads, row_stops * item)
    else:
        columns = torch.arange(corpus.width, device=rows.device)
        starts = heads[:, :, None] + columns * (column_stride * item)
        lines = _lines(starts.flatten(1), (columns < row_stops[:, :, None]).flatten(1) * item)
    lines += (sketch_stops // _core.BAND_CODES).sum(1) * (_core.BAND_BYTES // _LINE)
    if read_norms:
        lines += _lines(4 * ordered, 4 * counted)
    return mean_width, lines * _LINE
