"""Read-only mappings of files that grow."""

import ctypes
import mmap
import os
import re
import weakref
from pathlib import Path

import numpy as np

from .._util.arrays import Array
from .column import HUGE_PAGE

# Python's mmap cannot reach past a file's end, and keeps a descriptor for each mapping.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_FAILED = ctypes.c_void_p(-1).value


class MappedFile:
    """Reaches past the file's end, so that later commits keep the pages mapped so far."""

    def __init__(self, path: Path, size: int) -> None:
        self.capacity = (size + size // 2 + HUGE_PAGE) // HUGE_PAGE * HUGE_PAGE
        with path.open("rb", buffering=0) as file:
            self._status = os.fstat(file.fileno())
            address = _libc.mmap(
                None, self.capacity, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0
            )
        if address == _FAILED:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), os.fspath(path))
        weakref.finalize(self, _libc.munmap, address, self.capacity).atexit = False
        if hasattr(mmap, "MADV_HUGEPAGE") and size >= HUGE_PAGE:
            _libc.madvise(address, self.capacity, mmap.MADV_HUGEPAGE)  # a hint, so it may fail
        self.__array_interface__ = {
            "version": 3,
            "shape": (self.capacity,),
            "typestr": "|u1",
            "data": (address, True),
        }

    def is_of(self, status: os.stat_result) -> bool:
        return os.path.samestat(self._status, status)

    def first(self, size: int) -> Array:
        """An array that keeps the mapping alive."""
        return np.asarray(self)[:size]


def gets_huge_pages(mapped: Array) -> bool:
    """Whether Linux backs most of a new mapping with huge pages. Reads a few of its bytes."""
    probes = mapped.reshape(-1)[: mapped.size - HUGE_PAGE : mapped.size // 8]
    before = _huge_file_bytes()
    probes.sum()
    return before is None or (_huge_file_bytes() or 0) - before > len(probes) * HUGE_PAGE // 2


def _huge_file_bytes() -> int | None:
    """None where a private copy could not get huge pages either."""
    try:
        if "[never]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
            return None
        totals = Path("/proc/self/smaps_rollup").read_text()
    except OSError:
        return None
    return 1024 * sum(map(int, re.findall(r"(?:File|Shmem)PmdMapped: *(\d+)", totals)))
