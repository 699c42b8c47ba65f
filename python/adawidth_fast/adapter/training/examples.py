"""Training batches and the validation set, mined once from the frozen embeddings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .sample import MAX_LABELS, TrainingSample

CUTOFF = 10  # the k of NDCG@k, and the rank near which candidates are contestable
_NEIGHBOURS = 16
_MOST_ANCHORS = 2**14
_MOST_HELD_OUT = 500
_QUERIES, _ANCHORS, _NEGATIVES = 64, 128, 6  # in a batch; the negatives for each of the others
_RIDGE = 4.0
_SCORES_AT_ONCE = 2**24

Scorer = Callable[[Tensor, Tensor], Sequence[Tensor]]  # (queries, docs) to scores at each width


class TrainingBatch(NamedTuple):
    """Its shapes never vary, so a GPU need not wait for the host. All rows share `docs`."""

    queries: Tensor  # (n, dim)
    docs: Tensor  # (m, dim)
    repeated: Tensor  # (m,), true for a second copy of a document, which is to be ignored
    grades: Tensor  # (n, m), zero where a document is not known to be relevant
    anchors: Tensor  # (a,), places in `docs` of documents drawn at random, with their neighbours
    synthetic: Tensor  # (a, dim), a query that each anchor answers


def unit(vectors: Tensor) -> Tensor:
    """Rows scaled to length 1. Zero rows stay zero, with a finite gradient."""
    return vectors * (vectors.square().sum(-1, keepdim=True) + 1e-12).rsqrt()


def prefix_scores(
    queries: Tensor, docs: Tensor, widths: Sequence[int], metric: str
) -> list[Tensor]:
    """Every query against every document, at each width, as `Prefix` scores them."""
    if metric == "cosine":
        return [unit(queries[:, :width]) @ unit(docs[:, :width]).T for width in widths]
    return [full_scores(queries[:, :width], docs[:, :width], metric) for width in widths]


def full_scores(queries: Tensor, docs: Tensor, metric: str) -> Tensor:
    """Scores that rank as the metric does. Under cosine the vectors are of unit length already."""
    scores = queries @ docs.T
    return scores - docs.square().sum(1) / 2 if metric == "l2" else scores


def nearest(queries: Tensor, docs: Tensor, count: int, metric: str = "ip") -> Tensor:
    """The rows of each query's best documents, best first."""
    chunks = torch.split(queries, max(1, _SCORES_AT_ONCE // len(docs)))
    count = min(count, len(docs))
    return torch.cat([full_scores(chunk, docs, metric).topk(count).indices for chunk in chunks])


class Examples:
    """A sample on a device, with a tenth of its queries held out for validation."""

    def __init__(
        self, sample: TrainingSample, device: str | torch.device, metric: str = "ip"
    ) -> None:
        docs, queries, relevant, grades = (torch.as_tensor(part, device=device) for part in sample)
        self.docs, self.queries = docs, queries
        self.held_out = min(max(1, len(queries) // 10), _MOST_HELD_OUT)
        self._mined = nearest(queries, docs, _NEIGHBOURS, metric)
        self._anchors = torch.arange(0, len(docs), -(-len(docs) // _MOST_ANCHORS), device=device)
        self._neighbours = nearest(docs[self._anchors], docs, _NEIGHBOURS, metric)

        # A query without labels takes the full-width ranking's, which fall steeply as real ones do.
        self.relevant, self.grades = relevant.clone(), grades.clone()
        unlabelled, taught = grades[:, 0] == 0, min(CUTOFF, len(docs))
        self.relevant[unlabelled, :taught] = self._mined[unlabelled, :taught]
        self.grades[unlabelled, :taught] = grades.new_tensor([4.0**-r for r in range(taught)])

        held = torch.arange(self.held_out, device=device)
        rows = torch.unique(torch.cat([self._mined[held], self.relevant[held]], 1))
        self._validation = queries[held], docs[rows], self._grades_among(held, rows)
        self._asking = self._fit_asking()

    def _fit_asking(self) -> Tensor:
        """The linear map that best predicts a query from its answer, shrunk towards a scaling."""
        answers = unit(self.docs[self.relevant[self.held_out :, 0]])
        queries = self.queries[self.held_out :]
        identity = torch.eye(answers.shape[1], dtype=answers.dtype, device=answers.device)
        prior = (answers * queries).sum(1).mean() * identity
        mapping: Tensor = torch.linalg.solve(
            answers.T @ answers + _RIDGE * identity, answers.T @ queries + _RIDGE * prior
        )
        return mapping

    def _move_onto(self, asked: Tensor, targets: Tensor) -> Tensor:
        """Real queries, moved from their own answers onto `targets`.

        Sample queries cover few of the corpus's topics. These cover all, in the same manner.
        """
        shift = unit(self.docs[targets]) - unit(self.docs[self.relevant[asked, 0]])
        return unit(self.queries[asked] + shift @ self._asking)

    def _grades_among(self, asked: Tensor, rows: Tensor) -> Tensor:
        relevant = self.relevant[asked]
        places = torch.searchsorted(rows, relevant).clamp(max=len(rows) - 1)
        grades = self.grades.new_zeros(len(asked), len(rows))
        return grades.scatter_add_(1, places, self.grades[asked] * (rows[places] == relevant))

    def batches(self, seed: int) -> Iterator[TrainingBatch]:
        device = self.docs.device
        options: dict[str, Any] = {
            "generator": torch.Generator(device).manual_seed(seed),
            "device": device,
        }
        while True:
            asked = torch.randint(self.held_out, len(self.queries), (_QUERIES,), **options)
            moved = torch.randint(self.held_out, len(self.queries), (_ANCHORS,), **options)
            drawn = torch.randint(len(self._anchors), (_ANCHORS,), **options)
            anchors = self._anchors[drawn]
            near = torch.cat([self._mined[asked], self._neighbours[drawn]])
            draws = torch.rand(len(near), _NEGATIVES, **options).square()  # favours the top ranks
            negatives = near.gather(1, (draws * near.shape[1]).long())
            lottery = self.grades[asked] * torch.rand(_QUERIES, MAX_LABELS, **options)
            positives = self.relevant[asked].gather(1, lottery.topk(2).indices)
            rows = torch.cat([negatives.flatten(), positives.flatten(), anchors]).sort().values
            yield TrainingBatch(
                self.queries[asked],
                self.docs[rows],
                rows.diff(prepend=rows[:1] - 1) == 0,
                self._grades_among(asked, rows),
                torch.searchsorted(rows, anchors),
                self._move_onto(moved, anchors),
            )

    @torch.no_grad()
    def validate(self, scorer: Scorer) -> float:
        """NDCG@10 of the held-out queries among all their documents, averaged over the widths."""
        queries, docs, grades = self._validation
        depth = min(CUTOFF, len(docs))
        discounts = 1 / grades.new_tensor(range(2, depth + 2)).log2()
        gains = [grades.gather(1, s.topk(depth).indices) @ discounts for s in scorer(queries, docs)]
        return float((torch.stack(gains) / (grades.topk(depth).values @ discounts)).mean())
