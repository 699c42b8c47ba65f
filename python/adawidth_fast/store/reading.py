"""Opens a commit: checks the manifest against the files, then maps them."""

from __future__ import annotations

import math
import re
import stat
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np

from .. import _core
from .._util.arrays import Array
from ..adapter import Adapter
from ..plans import Plan
from ..plans.codec import decode_plan
from .catalog import COLUMN_TYPES, TABLE_LINE_BYTES, Catalog, Table, with_bits
from .column import Column
from .encoder import SKETCH_VERSION, Encoder, rows_at_once
from .manifest import MANIFEST, Entry, Manifest, check_seal, damaged, parse, read_text
from .mapping import MappedFile, gets_huge_pages
from .plans import check_suits
from .snapshot import Snapshot, extended

T = TypeVar("T")

# By default the hottest band is copied only where it outgrows the TLB and the copy is quick.
_PRIVATE_BAND_BYTES = range(2**24, 2**29)


@dataclass(frozen=True, eq=False)
class Home:
    """The folder that a store came from, at the commit that the store has seen."""

    folder: Path
    text: bytes
    manifest: Manifest
    snapshot: Snapshot
    mapped: dict[str, MappedFile] = field(default_factory=dict)  # by role; none if built in memory
    private_band: Column | None = None

    def verify(self) -> None:
        """Check the mapped bytes, which outlive a rewrite of the folder."""
        for role, mapping in self.mapped.items():
            entry = self.manifest.files[role]
            file = self.folder / entry.name
            try:
                if mapping.is_of(status := file.stat()):
                    _check_length(file, status.st_size, entry)
            except FileNotFoundError as error:
                if read_text(self.folder) == self.text:
                    raise damaged(file, "it is missing") from error
            _check_sum(file, mapping.first(entry.bytes), entry)


def load(folder: Path, private_band: bool | None = False, earlier: Home | None = None) -> Home:
    """The latest commit. What it shares with an `earlier` one is not read again."""
    while True:
        text = read_text(folder)
        if text is None:
            _refuse_folder(folder)
        try:
            return _Loader(folder, text, earlier).home(private_band)
        except FileNotFoundError as error:
            # A writer deletes files only after it has replaced the manifest.
            if read_text(folder) == text:
                raise damaged(Path(error.filename), "it is missing") from error


def _refuse_folder(folder: Path) -> NoReturn:
    remedy = "pass a directory written by Store.save"
    if not folder.exists():
        raise FileNotFoundError(f"there is no store at {folder}; {remedy}")
    raise ValueError(f"{folder} is not a store, since {folder / MANIFEST} is missing; {remedy}")


def _check_length(file: Path, length: int, entry: Entry) -> None:
    if length < entry.bytes:
        raise damaged(file, f"it has {length} bytes, where {entry.bytes} are expected")


def _check_sum(file: Path, data: Any, entry: Entry, before: int = 0) -> None:
    if (actual := zlib.crc32(data, before)) != entry.crc32:
        raise damaged(file, f"its checksum is {actual}, where {entry.crc32} is recorded")


class _Loader:
    def __init__(self, folder: Path, text: bytes, earlier: Home | None) -> None:
        self.folder, self.text, self.manifest = folder, text, parse(text, folder)
        self.earlier = earlier if earlier and earlier.mapped else None
        self.mapped: dict[str, MappedFile] = {}

    def home(self, private_band: bool | None) -> Home:
        encoder = self.encoder()
        columns = {
            name: self.column(name, dtype, self.manifest.rows, row)
            for name, (dtype, row) in encoder.layout.items()
        }
        catalog, plans = self.catalog(), dict(self.plans(encoder))
        check_seal(self.text, self.folder)
        if self.manifest.sketch not in (0, SKETCH_VERSION):
            encoder, columns = _sketched_afresh(encoder, columns)
        band = self.private_band(columns.get("sketch-head"), private_band)
        if band is not None:
            columns["sketch-head"] = Column.of(band.whole())
        snapshot = Snapshot.of(encoder, columns, catalog, plans)
        return Home(self.folder, self.text, self.manifest, snapshot, self.mapped, band)

    def refuse(self, fault: str) -> ValueError:
        return damaged(self.folder / MANIFEST, fault)

    def entry(self, role: str) -> Entry:
        if role not in self.manifest.files:
            raise self.refuse(f"it names no file for {role!r}")
        return self.manifest.files[role]

    def seen(self, role: str) -> Entry | None:
        """The earlier commit's entry, if this one only continues its file."""
        old = self.earlier.manifest.files.get(role) if self.earlier else None
        now = self.entry(role)
        return old if old and old.name == now.name and old.bytes <= now.bytes else None

    def data(self, role: str) -> Array:
        entry = self.entry(role)
        file = self.folder / entry.name
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise damaged(file, "it is not a regular file")
        _check_length(file, status.st_size, entry)
        mapping = self.earlier.mapped.get(role) if self.earlier else None
        if mapping is None or not mapping.is_of(status) or mapping.capacity < entry.bytes:
            mapping = MappedFile(file, entry.bytes)
        self.mapped[role] = mapping
        return mapping.first(entry.bytes)

    def column(self, role: str, dtype: Any, rows: int | None, row: tuple[int, ...] = ()) -> Column:
        """With `rows` rows, or for None as many as the file has."""
        entry, row_bytes = self.entry(role), math.prod(row) * np.dtype(dtype).itemsize
        rows = entry.bytes // row_bytes if rows is None else rows
        if entry.bytes != rows * row_bytes:
            raise self.refuse(
                f"{rows} rows need {rows * row_bytes} bytes in {entry.name}, "
                f"which has {entry.bytes}"
            )
        return Column.of(self.data(role).view(dtype).reshape(rows, *row))

    def decoded(self, role: str, decode: Callable[[bytes], T], known: Callable[[Snapshot], T]) -> T:
        entry, data = self.entry(role), self.data(role)
        if self.earlier and self.seen(role) == entry:
            return known(self.earlier.snapshot)
        file = self.folder / entry.name
        _check_sum(file, data, entry)
        try:
            return decode(data.tobytes())
        except ValueError as error:
            raise damaged(file, str(error)) from error

    def encoder(self) -> Encoder:
        manifest = self.manifest
        adapter = self.decoded("adapter", Adapter.from_bytes, lambda old: old.encoder.adapter)
        if manifest.width > adapter.dim:
            raise self.refuse(f"width is {manifest.width}, but the adapter has {adapter.dim}")
        scales = self.scales() if manifest.sketch == SKETCH_VERSION else None
        return Encoder(adapter, manifest.metric, manifest.width, scales, manifest.packed_share)

    def scales(self) -> Array:
        manifest = self.manifest
        scales = self.column("sketch-scales", np.float32, manifest.width).whole().copy()
        entry = self.entry("sketch-scales")
        _check_sum(self.folder / entry.name, scales, entry)
        if not ((scales >= _core.MIN_SCALE) & (scales <= 1)).all():
            raise damaged(self.folder / entry.name, "a scale is outside 2**-12 to 1")
        if not _core.sketch_bands(manifest.width):
            raise self.refuse(f"width is {manifest.width}, too narrow for its sketch")
        return scales

    def plans(self, encoder: Encoder) -> Iterator[tuple[str, Plan]]:
        for role in self.manifest.files:
            kind, _, name = role.partition(":")
            if kind == "plan":
                plan = self.decoded(role, decode_plan, lambda old: old.plans[name])  # noqa: B023
                try:
                    check_suits(plan, encoder.space)
                except ValueError as error:
                    raise self.refuse(f"plan {name!r} does not suit it ({error})") from error
                yield name, plan

    def catalog(self) -> Catalog:
        manifest = self.manifest
        rows, numbered = manifest.rows, manifest.numbered
        if numbered > min(rows, manifest.next_number if manifest.id_kind == "rows" else 0):
            raise self.refuse(f"numbered is {numbered}, more than there can be")
        if rows > _core.MAX_ROWS:
            raise self.refuse(f"rows is {rows}, above the limit of {_core.MAX_ROWS}")
        columns = {
            name: self.column(name, dtype, rows - numbered if name == "keys" else None)
            for name, dtype in COLUMN_TYPES.items()
        }
        return Catalog(
            manifest.id_kind,
            manifest.id_seed,
            columns,
            numbered,
            manifest.next_number,
            tuple(self.tables()),
            self.removed(columns["removals"].whole()),
        )

    def tables(self) -> Iterator[Table]:
        named = (re.fullmatch(r"table:([0-9]{1,10})", role) for role in self.manifest.files)
        start = self.manifest.numbered
        for stop, role in sorted((int(match[1]), match[0]) for match in named if match):
            if stop <= start:
                raise self.refuse(f"{role} overlaps the rows before it")
            lines = self.column(role, np.uint8, stop - start, (TABLE_LINE_BYTES,)).whole()
            yield Table(start, stop, lines)
            start = stop
        if start != self.manifest.rows:
            raise self.refuse(f"its id tables end at row {start}, not {self.manifest.rows}")

    def removed(self, removals: Array) -> Array | None:
        entry, seen, bitmap = self.entry("removals"), self.seen("removals"), None
        file, rows = self.folder / entry.name, self.manifest.rows
        if self.earlier and seen and self.earlier.manifest.rows <= rows:
            bitmap, removals = self.earlier.snapshot.removed, removals[seen.bytes // 4 :]
        _check_sum(file, removals, entry, seen.crc32 if seen and bitmap is not None else 0)
        if len(removals) and (removals.max() >= rows or len(np.unique(removals)) < len(removals)):
            raise damaged(file, f"it repeats a row, or names one beyond the store's {rows}")
        return with_bits(bitmap, rows, removals.astype(np.int64)) if entry.bytes else None

    def private_band(self, head: Column | None, wanted: bool | None) -> Column | None:
        if head is None or "sketch-head" not in self.mapped:
            return None
        mapped = head.whole()
        if wanted is None:
            wanted = head.nbytes in _PRIVATE_BAND_BYTES and not gets_huge_pages(mapped)
        if not wanted:
            return None
        band = self.earlier.private_band if self.earlier and self.seen("sketch-head") else None
        band = Column.of(mapped[:0].copy()) if band is None else band
        return band.extended(mapped[len(band) :])


def _sketched_afresh(
    encoder: Encoder, columns: dict[str, Column]
) -> tuple[Encoder, dict[str, Column]]:
    rows, norms = columns["rows"].whole(), columns["norms"].whole()
    encoder = encoder.with_sketch().scaled_for(rows)
    step = rows_at_once(encoder.width)
    chunks = (
        encoder.chunk(rows[first : first + step], norms[first : first + step])
        for first in range(0, len(rows), step)
    )
    sketch = {
        name: Column.of(values) for name, values in encoder.blank(0).items() if name not in columns
    }
    return encoder, {**columns, **extended(sketch, chunks, len(rows))}
