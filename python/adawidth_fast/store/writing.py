"""Lays a store's contents out as the files of a commit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from ..plans import Plan
from ..plans.codec import encode_plan
from .catalog import Catalog
from .commit import Commit
from .encoder import SKETCH_VERSION, Chunk, Encoder
from .manifest import Manifest
from .reading import Home
from .snapshot import Snapshot


def write_chunks(commit: Commit, encoder: Encoder, chunks: Iterable[Chunk]) -> int:
    """Start new columns, and return how many rows they got."""
    count = 0
    for name, values in encoder.blank(0).items():
        commit.append(name, values)
    for chunk in chunks:
        count += len(chunk["rows"])
        for name, values in chunk.items():
            commit.append(name, values)
    return count


def write_whole(commit: Commit, view: Snapshot, lineage: str) -> Manifest:
    """Write the live rows to new files."""
    write_chunks(commit, view.encoder, view.chunks(view.catalog.live_rows))
    catalog = view.catalog if view.removed is None else view.catalog.compacted()
    return write_description(commit, view.encoder, catalog, view.plans, lineage)


def write_changes(commit: Commit, view: Snapshot, home: Home) -> Manifest:
    """Append what `view` has gained since `home`'s commit."""
    for name, column in view.columns.items():
        commit.keep(name, home.manifest.files[name])
        for run in column.since(home.manifest.rows):
            commit.append(name, run)
    lineage = home.manifest.lineage
    return write_description(commit, view.encoder, view.catalog, view.plans, lineage, home)


def write_description(
    commit: Commit,
    encoder: Encoder,
    catalog: Catalog,
    plans: Mapping[str, Plan],
    lineage: str,
    home: Home | None = None,
) -> Manifest:
    """Write everything but the rows' columns, keeping the files of `home` that still hold."""
    old, files = (home.snapshot, home.manifest.files) if home else (None, {})
    for name, column in catalog.columns.items():
        if old:
            commit.keep(name, files[name])
        for run in column.since(len(old.catalog.columns[name]) if old else 0):
            commit.append(name, run)
    saved = _fixed_parts(old.encoder, old.catalog, old.plans) if old else {}
    for role, part in _fixed_parts(encoder, catalog, plans).items():
        if saved.get(role) is part:
            commit.keep(role, files[role])
        elif isinstance(part, np.ndarray):
            commit.append(role, part)
        else:
            data = encode_plan(part) if isinstance(part, Plan) else encoder.adapter.to_bytes()
            commit.append(role, np.frombuffer(data, np.uint8))
    return Manifest(
        lineage=lineage,
        metric=encoder.metric,
        width=encoder.width,
        rows=catalog.size,
        sketch=0 if encoder.scales is None else SKETCH_VERSION,
        packed_share=encoder.packed_share,
        id_kind=catalog.kind,
        id_seed=catalog.seed,
        numbered=catalog.numbered,
        next_number=catalog.next_number,
        files=dict(sorted(commit.files.items())),
    )


def _fixed_parts(
    encoder: Encoder, catalog: Catalog, plans: Mapping[str, Plan]
) -> dict[str, object]:
    """By role, what is written once and never appended to."""
    parts: dict[str, object] = {"adapter": encoder.adapter}
    if encoder.scales is not None:
        parts["sketch-scales"] = encoder.scales
    parts.update({f"table:{table.stop}": table.lines for table in catalog.tables})
    parts.update({f"plan:{name}": plan for name, plan in plans.items()})
    return parts
