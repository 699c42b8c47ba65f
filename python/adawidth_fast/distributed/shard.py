"""What runs in each actor: one shard, first written and then served."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from .._util.arrays import Array
from ..contract import HostQueries, Program, exact_program
from ..ids import Catalog
from ..storage.commit import Commit
from ..storage.encoding import Encoding
from ..storage.manifest import Manifest, new_token
from ..storage.placement import Placement
from ..storage.reading import Opened, open_latest
from ..storage.writing import Descent, write_chunks, write_description


class Part(NamedTuple):
    """One folder of a sharded store, which is known by its lineage."""

    folder: Path
    lineage: str

    @property
    def first_descent(self) -> Descent:
        return Descent(self.lineage, (new_token(),))

    def check(self, manifest: Manifest) -> None:
        if manifest.lineage != self.lineage:
            raise ValueError(
                f"{self.folder} is not the part that this sharded store was built with; "
                "restore it from a copy, or build the sharded store again"
            )

    def open(self, placement: Placement) -> Opened:
        opened = open_latest(self.folder, placement)
        self.check(opened.manifest)
        return opened


class Shard:
    def __init__(self, part: Part, placement: Placement) -> None:
        self._part, self._placement = part, placement

    @cached_property
    def _opened(self) -> Opened:
        return self._part.open(self._placement)

    def begin(self, draft: Path, encoding: Encoding) -> None:
        self._encoding, self._rows = encoding, 0
        self._commit = Commit(draft / self._part.folder.name).__enter__()

    def append(self, docs: Array) -> float | None:
        """Returns `Encoding.faint_peak`."""
        chunk = self._encoding.encode(docs)
        self._rows += write_chunks(self._commit, self._encoding, [chunk])
        return self._encoding.faint_peak(docs, chunk)

    def finish(self) -> None:
        commit, catalog = self._commit, Catalog.empty().with_numbers(self._rows)
        try:
            write_chunks(commit, self._encoding, [])
            descent = self._part.first_descent
            commit.publish(
                write_description(commit, self._encoding, catalog, {}, self._rows, descent)
            )
        finally:
            commit.close()

    def describe(self) -> tuple[int, str | None, bool]:
        """Its rows, its sketch's fingerprint, and whether the rows are on disk."""
        traits = self._opened.snapshot.traits
        return (
            traits.rows,
            traits.sketch.fingerprint if traits.sketch else None,
            traits.rows_on_disk,
        )

    def verify(self) -> None:
        self._opened.verify()

    def answer(self, method: str, queries: HostQueries, *arguments: Any) -> Any:
        """Call one of the back end's methods that work in rows."""
        own = [self._own(item) if isinstance(item, Program) else item for item in arguments]
        return getattr(self._opened.snapshot, method)(queries, *own)

    def _own(self, program: Program) -> Program:
        """How best to be exact depends on where this shard's rows are. A margin was vouched for
        by the whole shortlist's depth, and not by this shard's share of it."""
        exact = exact_program(self._opened.snapshot.traits)
        if program.is_exact:
            return exact
        return Program(program.stages, otherwise=exact if program.otherwise else None)
