"""Decides which of an opened store's columns stay in memory, and which are read from disk."""

from typing import Literal, NamedTuple

from .._util.checks import one_of
from .._util.limits import memory_for_files
from .encoding import BODY, HEAD, Encoding

RowsPlace = Literal["auto", "memory", "disk"]

_USABLE_SHARE = 0.8  # of the memory that is free for files; the rest is for the program to grow in
_ALWAYS_FITS = 2**24  # bytes
_PLANES_BEFORE_HEAD = 4  # which leave so few candidates that sparing each a second page pays more


class Placement(NamedTuple):
    """What `Store.open` was asked for."""

    rows: RowsPlace = "auto"
    private_band: bool = False
    neighbours: int = 1  # stores of this size that share the machine's memory
    converts: bool = True  # a small store of an earlier release, in memory

    @classmethod
    def checked(cls, rows: RowsPlace, private_band: bool | None) -> "Placement":
        one_of("rows", rows, ("auto", "memory", "disk"))
        return cls(rows, bool(private_band))

    def on_disk(self, encoding: Encoding, rows: int, other_bytes: int) -> frozenset[str]:
        """The columns to leave on disk. `other_bytes` are those of the ids."""
        sizes = {name: rows * size for name, size in encoding.columns.items()}
        needed = sum(sizes.values()) + other_bytes
        if self.rows == "memory" or not rows or (self.rows == "auto" and needed <= _ALWAYS_FITS):
            return frozenset()
        free = _USABLE_SHARE * memory_for_files() / self.neighbours
        if self.rows == "auto" and needed <= free:
            return frozenset()
        sketch = encoding.sketch
        chain, hottest = (sketch.chain_columns, sketch.hottest_columns) if sketch else ([], [])
        left_out, free = {BODY}, free - other_bytes
        for name in *chain[:_PLANES_BEFORE_HEAD], HEAD, *chain[_PLANES_BEFORE_HEAD:]:
            free -= sizes[name]
            if free < 0 and sizes[name] and name not in hottest:
                left_out.add(name)
        return frozenset(left_out)
