"""Searches a window of rows: scan, set a floor from the leaders, then sift the survivors.

Those whose scores reach the floor are the finalists. All of this is launched before the one wait,
so there is a fixed room for them. A query that needs more is searched again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _core
from ..contract import Program
from ..kernels.survivors import FINALISTS, TALLIES
from ..sketch.bands import BAND_CODES
from .corpus import Corpus, Shortlists, Window
from .faults import Flag
from .gates import SEGMENT, Gates
from .launch import power_of_two
from .passes import BYTES_A_CANDIDATE, best_of, full_pass
from .ranking import rank, scoring_of
from .scans import Bounds, group_for, scan_bands, scan_rows
from .tape import Tape

SCRATCH_BYTES = 2**29
WINDOW_ROWS = 2**22  # few enough to sort, even if they all tie
LEAST_ROOM = 1024

_TIGHT_TAIL = 0.12  # of the rows' variance; with more of it unread, too many rows survive a scan
_RANGE_K = 100  # about what a range search finds, to size the groups by
_BYTES_A_GROUP = 13

Pair = tuple[Tensor, Tensor]  # scores and rows
Piece = tuple[Tensor, Tensor, Tensor]
Select = Callable[[Tensor, Shortlists], Pair]


class Fault(Exception):
    """A kernel has met a value that is not finite."""


class Asked(NamedTuple):
    """Queries in the corpus's coordinates."""

    vectors: Tensor
    excluded: Tensor | None  # ascending rows for each
    tape: Tape

    def only(self, places: Tensor) -> Asked:
        excluded = None if self.excluded is None else self.excluded[places]
        return Asked(self.vectors[places], excluded, self.tape)

    def drop_excluded(self, rows: Tensor, values: Tensor, padding: float) -> None:
        if self.excluded is not None:
            self.tape.abandon()
            places = torch.searchsorted(self.excluded, rows).clamp(max=self.excluded.shape[1] - 1)
            values.masked_fill_(self.excluded.gather(1, places) == rows, padding)


@dataclass
class Search:
    """For the best k, or if there is a `floor`, for all rows from that score up."""

    corpus: Corpus
    program: Program
    flag: Flag
    allowed: Tensor | None
    exclusions: int  # for each query, at most
    k: int = _RANGE_K
    floor: float | None = None

    def __post_init__(self) -> None:
        corpus, program = self.corpus, self.program
        if program.otherwise and not Gates.of(program.stages[:-1], corpus).bands:
            self.program = program = program.otherwise  # only bands are scanned with a margin
        self.rows = corpus.size if self.allowed is None else len(self.allowed)
        self.k = min(self.k, self.rows)
        self.scoring = scoring_of(program, corpus)
        gates = Gates.of(program.stages[:-1], corpus)
        self.gates = (
            gates if gates.bands else Gates()
        )  # a scan of the rows leaves none worth gating
        self.room = power_of_two(4 * self.k + self.exclusions, LEAST_ROOM, WINDOW_ROWS)
        self.group = group_for(max(1, min(self.rows, WINDOW_ROWS)), max(1, self.k))

    def queries_at_once(self, room: int) -> int:
        groups = min(self.rows, WINDOW_ROWS) // self.group
        each = groups * _BYTES_A_GROUP + room * BYTES_A_CANDIDATE + 16 * self.corpus.width
        count = max(1, SCRATCH_BYTES // each)
        return count if count < 128 else count // 128 * 128

    def best(self, asked: Asked) -> Pair:
        """Needs at least one row to search."""
        best = None
        for window in self._windows():
            pieces = self._settled(asked, window, self._best_finalists, self._scans(), self.room)
            _, found = next(pieces)
            for places, (scores, rows) in pieces:
                found[0][places], found[1][places] = scores, rows
            if best is not None:
                asked.tape.abandon()
                scores, rows = (torch.cat(both, 1) for both in zip(best, found, strict=True))
                found = best_of(
                    scores, Shortlists.of(asked.vectors, rows, True, asked.tape), self.k
                )
            best = found
        assert best is not None
        return best

    def within_range(self, asked: Asked) -> Iterator[Piece]:
        """Pieces of the results, in no order: their queries' places, their scores and rows."""
        assert self.floor is not None
        asked.tape.abandon()

        def keep_all(scores: Tensor, finalists: Shortlists) -> Pair:
            return scores, finalists.candidates

        for window in self._windows():
            pieces = self._settled(asked, window, keep_all, self._scans(), self.room)
            for places, (scores, rows) in pieces:
                owners, columns = (scores >= self.floor).nonzero(as_tuple=True)
                found = scores[owners, columns] + 0.0, rows[owners, columns]  # -0 ties with 0
                yield owners if places is None else places[owners], *found

    def _windows(self) -> Iterator[Window]:
        for first in range(0, self.rows, WINDOW_ROWS):
            yield Window(self.allowed, first, min(WINDOW_ROWS, self.rows - first))

    def _scans(self) -> list[int]:
        """How many bands to scan, or 0 for the rows: first, and then if too many rows survive."""
        stops, factors, bands = self.gates
        if bands is None:
            return [0]
        if factors:
            return [stops[0] // BAND_CODES]
        enough = [n + 1 for n, share in enumerate(bands.tail_shares) if share <= _TIGHT_TAIL]
        tightest = len(stops) if self.corpus.rows_on_host else 0
        return list(dict.fromkeys([*enough[:1], tightest]))

    @staticmethod
    def _patience(batch: int, window: Window) -> int:
        """So many segments take about as long to sift as a tighter scan does."""
        return 2 * batch + max(3, batch // 64) * window.size // SEGMENT

    def _settled(
        self,
        asked: Asked,
        window: Window,
        select: Select,
        scans: list[int],
        room: int,
        places: Tensor | None = None,
    ) -> Iterator[tuple[Tensor | None, Pair]]:
        """What `select` makes of the finalists, with the places of their queries (None for all).

        A query that runs out of room has no scores at first, and comes again later.
        """
        batch, (bands, *tighter) = len(asked.vectors), scans
        most_turns = self._patience(batch, window) if tighter else _core.MAX_ROWS
        found, tallies = self._attempt(asked, window, select, bands, room, most_turns)
        if self.flag.is_raised(self.corpus.device):
            raise Fault
        if not self.flag.take_overflow():
            yield places, found
            return
        asked.tape.abandon()
        if int(tallies[0]) > most_turns:
            yield from self._settled(asked, window, select, tighter, room, places)
            return
        counts, order = tallies[FINALISTS.value :: TALLIES.value].sort(descending=True)
        needs = counts[counts > room].tolist()
        found[0][order[: len(needs)]] = -torch.inf
        yield places, found
        done = 0
        while done < len(needs):
            again = order[done : min(len(needs), done + self.queries_at_once(needs[done]))]
            within = again if places is None else places[again]
            yield from self._settled(asked.only(again), window, select, scans, needs[done], within)
            done += len(again)

    def _attempt(
        self, asked: Asked, window: Window, select: Select, bands: int, room: int, most_turns: int
    ) -> tuple[Pair, Tensor]:
        corpus, queries, tape = self.corpus, asked.vectors, asked.tape
        bounds = Bounds.empty(window, self.group, len(queries), max(bands, 1), tape)
        if bands:
            scan_bands(corpus, queries, bands, self.gates.factors, bounds)
        else:
            scan_rows(corpus, queries, self.scoring, bounds)
        floors = self._floors(asked, bounds)
        survivors = bounds.survivors(floors)
        rows = tape.full(-1, len(queries), room, dtype=torch.int32)
        finalists = Shortlists.of(queries, rows, True, tape)
        gates = self.gates.first(1) if self.gates.factors else self.gates
        values = gates.sift_survivors(
            corpus, self.scoring, survivors, floors, finalists, most_turns
        )
        asked.drop_excluded(rows, values, -torch.inf)
        return select(values, finalists), survivors.tallies

    def _floors(self, asked: Asked, bounds: Bounds) -> Tensor:
        """The last of each row is a score, or under a margin a sum, that k rows reach."""
        corpus, tape, batch = self.corpus, asked.tape, len(asked.vectors)
        if self.floor is not None:
            return tape.full(self.floor, batch, 1)
        rows = bounds.leaders(3 * self.k + 32 + self.exclusions)
        asked.drop_excluded(rows, rows, -1)
        leaders = Shortlists.of(asked.vectors, rows, True, tape)
        if self.gates.factors:
            sums = tape.empty(batch, leaders.depth)
            self.gates.first(1).sift(corpus, leaders, None, sums=sums)
            return best_of(sums, leaders, self.k)[0]
        if corpus.rows_on_host and self.gates.stops:
            return rank(corpus, leaders, self.k, self.program)[0]
        return full_pass(corpus, leaders, self.k, self.scoring)[0]

    def _best_finalists(self, values: Tensor, finalists: Shortlists) -> Pair:
        if self.gates.factors:  # the finalists have passed only the first gate
            return rank(self.corpus, finalists, self.k, Program(self.program.stages))
        return best_of(values, finalists, self.k)


def in_order(pieces: list[Piece], batch: int, device: torch.device) -> Piece:
    """A range search's offsets, scores and rows."""
    nothing = torch.empty(0, dtype=torch.int64, device=device)
    columns = zip((nothing, nothing.float(), nothing), *pieces, strict=True)
    owners, scores, rows = map(torch.cat, columns)
    order = rows.argsort()
    for key in -scores, owners:
        order = order[key[order].argsort(stable=True)]
    offsets = torch.searchsorted(owners[order], torch.arange(batch + 1, device=device))
    return offsets, scores[order], rows[order]
