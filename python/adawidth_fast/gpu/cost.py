"""Works out `explain`'s figures from how far the kernels read each candidate."""

import torch
from torch import Tensor

from ..sketch.bands import BAND_BYTES, BAND_CODES
from .corpus import Corpus, Shortlists

_LINE = 64


def _lines(starts: Tensor, sizes: Tensor) -> Tensor:
    """For each query, the distinct cache lines in these runs of bytes. An empty run has none."""
    first, order = (starts // _LINE).sort()
    ends = ((starts + sizes - 1) // _LINE + 1).masked_fill(sizes == 0, 0).gather(1, order)
    covered = torch.nn.functional.pad(ends.cummax(1).values[:, :-1], (1, 0))
    return (ends - torch.maximum(first, covered)).clamp(min=0).sum(1)


class Trace:
    """Where each candidate's reads of its row and of its bands ended."""

    def __init__(self, corpus: Corpus, lists: Shortlists) -> None:
        self._corpus = corpus
        self._row_stops = lists.candidates.new_zeros(lists.size, lists.depth, dtype=torch.int64)
        self._band_stops = self._row_stops.clone()
        self._read_norms = False

    def read_rows(self, stops: Tensor | int) -> None:
        self._row_stops = self._row_stops.clamp(min=stops)

    def read_gates(self, reached: Tensor, from_bands: bool) -> None:
        """Takes what `gated_kernel` writes."""
        finished, metric = reached < 0, self._corpus.metric
        stops = torch.where(finished, ~reached, reached)
        self.read_rows(finished * self._corpus.width)
        if from_bands:
            self._band_stops = self._band_stops.clamp(min=stops)
        else:
            self.read_rows(stops)
        self._read_norms |= metric == "l2" or (metric == "ip" and not from_bands)

    def figures(self, rows: Tensor, residuals: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each query's mean width and bytes read. `rows` has -1 where nothing was read."""
        corpus = self._corpus
        ordered, order = rows.sort()
        repeats = torch.nn.functional.pad(ordered[:, 1:] == ordered[:, :-1], (1, 0))
        counted = (ordered >= 0) & ~repeats
        row_stops = self._row_stops.gather(1, order) * counted
        band_stops = self._band_stops.gather(1, order) * counted
        widths = torch.maximum(row_stops, band_stops)
        mean_width = widths.sum(1).double() / counted.sum(1).clamp(min=1)

        item, (row_stride, column_stride) = corpus.rows.element_size(), corpus.strides
        heads = corpus.rows.data_ptr() % _LINE + ordered * (row_stride * item)
        if column_stride == 1:
            lines = _lines(heads, row_stops * item)
        else:
            columns = torch.arange(corpus.width, device=rows.device)
            starts = heads[:, :, None] + columns * (column_stride * item)
            lines = _lines(starts.flatten(1), (columns < row_stops[:, :, None]).flatten(1) * item)
        lines += (band_stops // BAND_CODES).sum(1) * (BAND_BYTES // _LINE)
        if residuals is not None:
            size = residuals.shape[1]
            lines += _lines(size * ordered, size * (row_stops == corpus.width))
        if self._read_norms:
            lines += _lines(4 * ordered, 4 * counted)
        return mean_width, lines * _LINE
