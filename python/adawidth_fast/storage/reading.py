"""Opens a commit: checks the manifest against the files, then maps them."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from .._util.arrays import Array
from .._util.store_column import Column
from ..adapter import Adapter
from ..contract import Plan
from ..ids import Catalog
from ..ids.catalog import COLUMN_TYPES, TABLE_LINE_BYTES, IdTable, with_bits
from ..plans import decode_plan
from ..sketch import SKETCH_VERSION, Sketch
from ..sketch.fitting import NARROWEST
from .encoding import HEAD, Encoding
from .manifest import MANIFEST, Entry, Manifest, check_seal, damaged, parse, read_text
from .mapping import MappedFile, checksum
from .placement import Placement
from .snapshot import Snapshot

T = TypeVar("T")

# A store in an earlier encoding is converted as it opens, if that takes only a moment.
_MOST_VALUES_TO_CONVERT = 2**25


@dataclass(frozen=True, eq=False)
class Opened:
    """One commit of a folder, with its files mapped."""

    folder: Path
    text: bytes
    manifest: Manifest
    placement: Placement
    snapshot: Snapshot
    mapped: dict[str, MappedFile]  # by role
    private: dict[str, Column]  # the columns that this process has a copy of
    converted: bool  # whether the snapshot is in another encoding than the files

    def is_latest(self) -> bool:
        """Whether opening the folder now would give the same commit in the same files."""
        try:
            return read_text(self.folder) == self.text and all(
                mapping.is_of(status := (self.folder / entry.name).stat())
                and status.st_size >= entry.bytes
                for entry, mapping in self._files()
            )
        except FileNotFoundError:
            return False

    def verify(self) -> None:
        """Check the bytes that are being served, which outlive a rewrite of the folder."""
        for entry, mapping in self._files():
            file = self.folder / entry.name
            try:
                if mapping.is_of(status := file.stat()):
                    _check_length(file, status.st_size, entry)
            except FileNotFoundError as error:
                if read_text(self.folder) == self.text:
                    raise damaged(file, "it is missing") from error
            _check_sum(file, mapping.checksum(entry.bytes), entry)

    def _files(self) -> Iterator[tuple[Entry, MappedFile]]:
        return ((self.manifest.files[role], mapping) for role, mapping in self.mapped.items())


def open_latest(folder: Path, placement: Placement, earlier: Opened | None = None) -> Opened:
    """What the latest commit provably shares with an `earlier` one is not read again."""
    return _at_latest(folder, lambda text: Loader(folder, text, earlier).opened(placement))


def open_ids(folder: Path, verify: bool = False) -> tuple[Manifest, Catalog]:
    """The ids in a folder, whether or not it has rows too."""

    def read(text: bytes) -> tuple[Manifest, Catalog]:
        loader = Loader(folder, text, None)
        catalog = loader.catalog()
        check_seal(text, folder)
        if verify:
            loader.check_sums()
        return loader.manifest, catalog

    return _at_latest(folder, read)


def _at_latest(folder: Path, read: Callable[[bytes], T]) -> T:
    remedy = "pass a directory written by Store.save"
    while (text := read_text(folder)) is not None:
        try:
            return read(text)
        except FileNotFoundError as error:
            # A writer deletes files only after it has replaced the manifest.
            if read_text(folder) == text:
                raise damaged(Path(error.filename), "it is missing") from error
    if not folder.exists():
        raise FileNotFoundError(f"there is no store at {folder}; {remedy}")
    raise ValueError(f"{folder} is not a store, since {folder / MANIFEST} is missing; {remedy}")


def _check_length(file: Path, length: int, entry: Entry) -> None:
    if length < entry.bytes:
        raise damaged(file, f"it has {length} bytes, where {entry.bytes} are expected")


def _check_sum(file: Path, actual: int, entry: Entry) -> None:
    if actual != entry.crc32:
        raise damaged(file, f"its checksum is {actual}, where {entry.crc32} is recorded")


class Loader:
    def __init__(
        self, folder: Path, text: bytes, earlier: Opened | None, draft: Path | None = None
    ) -> None:
        """The files are in `draft` if that is given, until it is renamed to `folder`."""
        self.folder, self.text, self.manifest = folder, text, parse(text, folder)
        self._place = draft or folder
        # Names, sizes and inodes can all come back with other bytes, as after a restore. Only the
        # history shows that what the earlier commit had is still there.
        descends = earlier is not None and self.manifest.descends_from(earlier.manifest.commit)
        self._earlier = earlier if descends else None
        self._mapped: dict[str, MappedFile] = {}
        self._continued: dict[str, Entry] = {}  # the earlier entries whose mappings were kept

    def opened(self, placement: Placement) -> Opened:
        manifest, encoding, catalog = self.manifest, self._encoding(), self.catalog()
        id_bytes = sum(manifest.files[role].bytes for role in self._mapped)
        on_disk = placement.on_disk(encoding, manifest.rows, id_bytes)
        columns = {
            name: self._column(name, np.uint8, manifest.rows, size, name in on_disk)
            for name, size in encoding.columns.items()
        }
        plans = dict(self._plans())
        check_seal(self.text, self.folder)
        sketch, private = encoding.sketch, {}
        if on_disk and sketch:
            self._load({HEAD, *sketch.chain_columns} - on_disk)
        for name in sketch.hottest_columns if sketch and placement.private_band else ():
            private[name] = self._private_copy(name, columns[name].saved)
            columns[name] = Column.of(private[name].whole())
        written = manifest.rows_written or manifest.rows
        snapshot = Snapshot(encoding, columns, catalog, plans, written)
        small = manifest.rows * manifest.width <= _MOST_VALUES_TO_CONVERT
        converted = placement.converts and small and not encoding.is_current
        if converted:
            self.check_sums()
            snapshot = snapshot.rewritten()
        parts = placement, snapshot, self._mapped, private, converted
        return Opened(self.folder, self.text, manifest, *parts)

    def check_sums(self) -> None:
        for role, mapping in self._mapped.items():
            entry = self.manifest.files[role]
            _check_sum(self.folder / entry.name, mapping.checksum(entry.bytes), entry)

    def _refuse(self, fault: str) -> ValueError:
        return damaged(self.folder / MANIFEST, fault)

    def _entry(self, role: str) -> Entry:
        if role not in self.manifest.files:
            raise self._refuse(f"it names no file for {role!r}")
        return self.manifest.files[role]

    def _data(self, role: str, on_disk: bool = False) -> Array:
        entry = self._entry(role)
        file = self.folder / entry.name
        descriptor = os.open(self._place / entry.name, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise damaged(file, "it is not a regular file")
            _check_length(file, status.st_size, entry)
            mapping = self._earlier.mapped.get(role) if self._earlier else None
            usable = mapping and mapping.is_of(status) and bool(mapping.file) == on_disk
            if self._earlier and mapping and usable and mapping.grow(descriptor, entry.bytes):
                self._continued[role] = self._earlier.manifest.files[role]
            else:
                mapping = MappedFile(descriptor, file, entry.bytes, on_disk)
        finally:
            os.close(descriptor)
        self._mapped[role] = mapping
        return mapping.first(entry.bytes)

    def _column(
        self, role: str, dtype: DTypeLike, rows: int | None, size: int | None, on_disk: bool = False
    ) -> Column:
        """`rows` rows, or for None as many as the file has, of `size` values each or else one."""
        row = () if size is None else (size,)
        if size == 0:
            return Column.of(np.empty((rows or 0, 0), dtype))
        entry, row_bytes = self._entry(role), (size or 1) * np.dtype(dtype).itemsize
        rows = entry.bytes // row_bytes if rows is None else rows
        if entry.bytes != rows * row_bytes:
            raise self._refuse(
                f"{rows} rows need {rows * row_bytes} bytes in {entry.name}, "
                f"which has {entry.bytes}"
            )
        values = self._data(role, on_disk).view(dtype).reshape(rows, *row)
        return Column.of(values, self._mapped[role].file)

    def _load(self, roles: set[str]) -> None:
        for role in roles & set(self._mapped):
            seen = self._continued.get(role)
            self._mapped[role].load(seen.bytes if seen else 0, self._entry(role).bytes)

    def _private_copy(self, role: str, mapped: Array) -> Column:
        entry, seen = self._entry(role), self._continued.get(role)
        copy = self._earlier.private.get(role) if self._earlier and seen else None
        before = seen.crc32 if seen and copy is not None else 0
        copy = Column.of(mapped[:0].copy()) if copy is None else copy
        grown = copy.extended(mapped[len(copy) :])
        _check_sum(self.folder / entry.name, checksum(grown.whole()[len(copy) :], before), entry)
        return grown

    def _decoded(
        self, role: str, decode: Callable[[bytes], T], known: Callable[[Snapshot], T]
    ) -> T:
        entry, data = self._entry(role), self._data(role)
        if self._earlier and self._continued.get(role) == entry:
            return known(self._earlier.snapshot)
        file = self.folder / entry.name
        _check_sum(file, checksum(data), entry)
        try:
            return decode(data.tobytes())
        except ValueError as error:
            raise damaged(file, str(error)) from error

    def _encoding(self) -> Encoding:
        manifest = self.manifest
        width, metric = manifest.width, manifest.metric
        if width == 0:
            raise self._refuse("width is 0, as in the folder that holds a sharded store's ids")
        adapter = self._decoded("adapter", Adapter.from_bytes, lambda old: old.adapter)
        if width > adapter.dim:
            raise self._refuse(f"width is {width}, but the adapter has {adapter.dim}")
        if manifest.head >= width or manifest.residuals > width:
            raise self._refuse(f"its head and residuals do not fit its width of {width}")
        sketch = None
        if manifest.sketch == SKETCH_VERSION and width >= NARROWEST:
            sketch = self._decoded(
                "sketch",
                lambda data: Sketch.from_bytes(data, metric),
                lambda old: old.encoding.sketch,
            )
        if sketch is not None and len(sketch.mean) != width:
            raise self._refuse(f"width is {width}, but the sketch has {len(sketch.mean)}")
        # Version 1 had no sketch for narrow rows, whatever the user asked for.
        version = manifest.sketch or int(manifest.version == 1 and width < 124)
        sizes = width, manifest.head, manifest.residuals
        return Encoding(adapter, metric, *sizes, version, sketch, manifest.packed_share)

    def _plans(self) -> Iterator[tuple[str, Plan]]:
        for role in self.manifest.files:
            kind, _, name = role.partition(":")
            if kind == "plan":
                yield name, self._decoded(role, decode_plan, lambda old: old.plans[name])  # noqa: B023

    def catalog(self) -> Catalog:
        manifest = self.manifest
        rows, numbered = manifest.rows, manifest.numbered
        if numbered > min(rows, manifest.next_number if manifest.id_kind == "rows" else 0):
            raise self._refuse(f"numbered is {numbered}, more than there can be")
        columns = {
            name: self._column(name, dtype, rows - numbered if name == "keys" else None, None)
            for name, dtype in COLUMN_TYPES.items()
        }
        return Catalog(
            manifest.id_kind,
            manifest.id_seed,
            columns,
            numbered,
            manifest.next_number,
            tuple(self._tables()),
            self._removed(columns["removals"].saved),
        )

    def _tables(self) -> Iterator[IdTable]:
        named = (re.fullmatch(r"table:([0-9]{1,10})", role) for role in self.manifest.files)
        start = self.manifest.numbered
        for stop, role in sorted((int(match[1]), match[0]) for match in named if match):
            if stop <= start:
                raise self._refuse(f"{role} overlaps the rows before it")
            lines = self._column(role, np.uint8, stop - start, TABLE_LINE_BYTES).saved
            yield IdTable(start, stop, lines)
            start = stop
        if start != self.manifest.rows:
            raise self._refuse(f"its id tables end at row {start}, not {self.manifest.rows}")

    def _removed(self, removals: Array) -> Array | None:
        entry, seen = self._entry("removals"), self._continued.get("removals")
        file, rows = self.folder / entry.name, self.manifest.rows
        bitmap, before = None, 0
        if self._earlier and seen and not self._earlier.converted:
            bitmap, before = self._earlier.snapshot.catalog.removed, seen.crc32
            removals = removals[seen.bytes // 4 :]
        _check_sum(file, checksum(removals, before), entry)
        if len(removals) and (removals.max() >= rows or len(np.unique(removals)) < len(removals)):
            raise damaged(file, f"it repeats a row, or names one beyond the store's {rows}")
        return with_bits(bitmap, rows, removals.astype(np.int64)) if entry.bytes else None
