"""Read-only mappings of files that grow."""

import ctypes
import mmap
import os
import sys
import weakref
import zlib
from pathlib import Path

import numpy as np

from .._util.arrays import Array
from .._util.files import advise
from .._util.store_column import HUGE_PAGE, RowFile

# Python's mmap cannot reach past a file's end, and keeps a descriptor for each mapping.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_FAILED = ctypes.c_void_p(-1).value
_MAP_FIXED = 0x10
_MADV_POPULATE_READ = 22  # Linux 5.14 and later

_BYTES_AT_ONCE = 2**24  # few enough that Ctrl-C is soon seen


class MappedFile:
    """Reaches past the file's end, so that later commits keep the pages mapped so far.

    A file that stays `on_disk` is also kept open, and is read through that.
    """

    def __init__(self, descriptor: int, path: Path, size: int, on_disk: bool) -> None:
        self._path, self._status = path, os.fstat(descriptor)
        self.file = RowFile(descriptor, path) if on_disk else None
        self._first_size = self._size = size
        self._capacity = (size + size // 8 + 2 * HUGE_PAGE) // HUGE_PAGE * HUGE_PAGE
        self._address = self._map(None, descriptor, 0)
        weakref.finalize(self, _libc.munmap, self._address, self._capacity).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "shape": (self._capacity,),
            "typestr": "|u1",
            "data": (self._address, True),
        }

    def _map(self, address: int | None, descriptor: int, offset: int) -> int:
        size = self._capacity - offset
        flags = mmap.MAP_SHARED | (0 if address is None else _MAP_FIXED)
        mapped: int = _libc.mmap(address, size, mmap.PROT_READ, flags, descriptor, offset)
        if mapped == _FAILED:
            code = ctypes.get_errno()
            raise OSError(code, os.strerror(code), os.fspath(self._path))
        if hasattr(mmap, "MADV_HUGEPAGE") and self._size >= HUGE_PAGE and self.file is None:
            _libc.madvise(mapped, size, mmap.MADV_HUGEPAGE)  # a hint, so it may fail
        return mapped

    def is_of(self, status: os.stat_result) -> bool:
        return os.path.samestat(self._status, status)

    def grow(self, descriptor: int, size: int) -> bool:
        """Take in what was appended, which must be all that changed. False if there is no room.

        The end is mapped afresh, since on overlayfs an old mapping never sees what is appended.
        """
        if size > self._capacity:
            return False
        if size > self._size:
            offset = self._first_size // HUGE_PAGE * HUGE_PAGE
            self._map(self._address + offset, descriptor, offset)
            self._size = size
            self.file = self.file and RowFile(descriptor, self._path)
        return True

    def first(self, size: int) -> Array:
        """An array that keeps the mapping alive."""
        return np.asarray(self)[:size]

    def load(self, start: int, stop: int) -> None:
        """Bring these bytes into memory."""
        for offset in range(start - start % mmap.PAGESIZE, stop, _BYTES_AT_ONCE):
            span = self._address + offset, min(_BYTES_AT_ONCE, stop - offset)
            if sys.platform != "linux" or _libc.madvise(*span, _MADV_POPULATE_READ):
                _libc.madvise(*span, mmap.MADV_WILLNEED)
            else:
                # A virtual machine's host may map a page only when it is first read. That takes
                # microseconds, and each early query would meet hundreds of such pages.
                self.first(offset + span[1])[offset :: mmap.PAGESIZE].max()

    def checksum(self, size: int) -> int:
        """Of the first bytes. A file on disk passes through the page cache without staying."""
        if self.file is None:
            return checksum(self.first(size))
        total, descriptor = 0, self.file.descriptor
        for offset in range(0, size, _BYTES_AT_ONCE):
            count = min(_BYTES_AT_ONCE, size - offset)
            total = zlib.crc32(os.pread(descriptor, count, offset), total)
            advise(descriptor, "DONTNEED", offset, count)
        return total


def checksum(data: Array, before: int = 0) -> int:
    """zlib's CRC-32 of an array's bytes, continuing from `before`."""
    flat = data.reshape(-1).view(np.uint8)
    for offset in range(0, len(flat), _BYTES_AT_ONCE):
        before = zlib.crc32(flat[offset : offset + _BYTES_AT_ONCE].data, before)
    return before
