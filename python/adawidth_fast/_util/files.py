"""Writes that survive a crash."""

import errno
import fcntl
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def sync(descriptor: int) -> None:
    """Wait until a file's data is on the disk. On macOS, fsync leaves it in the drive's cache."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(descriptor, full_sync)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync(descriptor)
    except OSError as error:
        # Some file systems cannot sync a folder, and keep its entries without being asked.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF):
            raise
    finally:
        os.close(descriptor)


def advise(descriptor: int, advice: str, offset: int = 0, size: int = 0) -> None:
    """Tell the page cache how a file will be used, where the system listens."""
    with suppress(AttributeError, OSError):
        os.posix_fadvise(descriptor, offset, size, getattr(os, f"POSIX_FADV_{advice}"))


def replace_file(path: Path, data: bytes) -> None:
    """Afterwards, and after any failure, `path` holds all of the old content or all of the new."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            sync(file.fileno())
        draft.replace(path)
    except OSError as error:
        error.filename, error.filename2 = os.fspath(path), None  # the draft means nothing to users
        raise
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)
