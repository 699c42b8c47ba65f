"""Lays a store's contents out as the files of a commit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .._util.arrays import Array
from ..adapter import Adapter
from ..contract import Plan
from ..ids import Catalog
from ..plans import encode_plan
from ..sketch import Sketch
from .commit import Commit
from .encoding import BODY, Chunk, Encoding
from .manifest import VERSION, Manifest, new_token
from .reading import Opened
from .snapshot import Snapshot


class Descent(NamedTuple):
    """Where a commit stands among others. See `Manifest`."""

    lineage: str
    history: tuple[str, ...]

    @classmethod
    def after(cls, parent: Opened | None, token: str) -> Descent:
        if parent is None:
            return cls(new_token(), (token,))
        return cls(parent.manifest.lineage, parent.manifest.history_with(token))


def write_chunks(commit: Commit, encoding: Encoding, chunks: Iterable[Chunk]) -> int:
    """Append to the rows' columns, or start them, and return how many rows they got."""
    count = 0
    for chunk in chain([encoding.blank(0)], chunks):
        count += len(chunk[BODY])
        for name, values in chunk.items():
            if encoding.columns[name]:
                commit.append(name, values)
    return count


def write_whole(
    commit: Commit, view: Snapshot, descent: Descent, encoding: Encoding | None = None
) -> Manifest:
    """Write the live rows to new files. Their sketch is made afresh, and never copied."""
    encoding, catalog = encoding or view.current_encoding(), view.catalog
    write_chunks(commit, encoding, map(encoding.encode_stored, view.batches(catalog.live_rows)))
    catalog = catalog if catalog.removed is None else catalog.compacted()
    return write_description(commit, encoding, catalog, view.plans, view.rows_written, descent)


def write_changes(commit: Commit, view: Snapshot, base: Opened, descent: Descent) -> Manifest:
    """Append what `view` has gained since `base`."""
    for name, column in view.columns.items():
        if view.encoding.columns[name]:
            commit.keep(name, base.manifest.files[name])
            for run in column.since(base.manifest.rows):
                commit.append(name, run)
    parts = view.encoding, view.catalog, view.plans, view.rows_written
    return write_description(commit, *parts, descent, base)


def write_description(
    commit: Commit,
    encoding: Encoding | None,
    catalog: Catalog,
    plans: Mapping[str, Plan],
    rows_written: int,
    descent: Descent,
    base: Opened | None = None,
) -> Manifest:
    """Write everything but the rows' columns, keeping the files of `base` that still hold.

    Without an encoding, the folder holds ids alone.
    """
    old, files = (base.snapshot, base.manifest.files) if base else (None, {})
    for name, column in catalog.columns.items():
        if old:
            commit.keep(name, files[name])
        for run in column.since(len(old.catalog.columns[name]) if old else 0):
            commit.append(name, run)
    saved = _fixed_parts(old.encoding, old.catalog, old.plans) if old else {}
    for role, part in _fixed_parts(encoding, catalog, plans).items():
        if saved.get(role) is part:
            commit.keep(role, files[role])
        elif isinstance(part, np.ndarray):
            commit.append(role, part)
        else:
            data = encode_plan(part) if isinstance(part, Plan) else part.to_bytes()
            commit.append(role, np.frombuffer(data, np.uint8))
    return Manifest(
        format="adawidth-store",
        version=VERSION,
        lineage=descent.lineage,
        history=descent.history,
        metric=encoding.metric if encoding else "ip",
        width=encoding.width if encoding else 0,
        head=encoding.head if encoding else 0,
        residuals=encoding.residuals if encoding else 0,
        rows=catalog.size,
        rows_written=rows_written,
        sketch=encoding.sketch_version if encoding else 0,
        packed_share=encoding.packed_share if encoding else None,
        id_kind=catalog.kind,
        id_seed=catalog.seed,
        numbered=catalog.numbered,
        next_number=catalog.next_number,
        files=dict(sorted(commit.files.items())),
    )


def _fixed_parts(
    encoding: Encoding | None, catalog: Catalog, plans: Mapping[str, Plan]
) -> dict[str, Adapter | Sketch | Plan | Array]:
    """By role, what is written once and never appended to."""
    parts: dict[str, Any] = {f"table:{table.stop}": table.lines for table in catalog.tables}
    parts.update({f"plan:{name}": plan for name, plan in plans.items()})
    if encoding is not None:
        parts["adapter"] = encoding.adapter
    if encoding is not None and encoding.sketch is not None:
        parts["sketch"] = encoding.sketch
    return parts
