"""One atomic change of a store's folder: lock, append, sync, replace the manifest."""

from __future__ import annotations

import errno
import fcntl
import glob
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from .._util.arrays import Array
from .._util.files import advise, replace_file, sync, sync_folder
from .._util.limits import memory_for_files
from .._util.store_column import HUGE_PAGE, bytes_of
from .encoding import BODY
from .manifest import DATA_FILE, MANIFEST, Entry, Manifest, describes_a_store, new_token, read_text
from .mapping import checksum

LOCK = "writer.lock"

_MANIFEST_DRAFT = re.compile(r"\.manifest\.json\.[0-9a-f]{8}\.tmp")
_UNSYNCED_BYTES = 2**26  # so few reach the disk soon enough for Ctrl-C


class _Appender:
    """Writes whole 2 MB blocks, which Linux can then cache and map as huge pages."""

    def __init__(self, path: Path, entry: Entry, new: bool) -> None:
        self.path, self.before, self.entry, self.new = path, entry, entry, new
        self._file = path.open("xb" if new else "r+b", buffering=0)
        self._held, self._unsynced = bytearray(), 0

    def write(self, data: Array) -> None:
        old = self.entry
        self.entry = Entry(old.name, old.bytes + len(data), checksum(data, old.crc32))
        whole = len(data) - self.entry.bytes % HUGE_PAGE
        if whole <= 0:
            self._held += data.data
            return
        completing = -old.bytes % HUGE_PAGE
        self._put(memoryview(self._held + data[:completing].data), old.bytes - len(self._held))
        self._put(data[completing:whole].data, old.bytes + completing)
        self._held = bytearray(data[whole:].data)

    def _put(self, data: memoryview, offset: int) -> None:
        descriptor, done = self._file.fileno(), 0
        while done < len(data):
            written = os.pwrite(descriptor, data[done : done + _UNSYNCED_BYTES], offset + done)
            done += written
            self._unsynced += written
            if self._unsynced >= _UNSYNCED_BYTES:
                self._unsynced = 0
                sync(descriptor)
                # Rows that cannot all stay in the page cache must not push a sketch out of it.
                if self.path.name.startswith(BODY) and 2 * (offset + done) > memory_for_files():
                    advise(descriptor, "DONTNEED")

    def sync(self) -> None:
        self._put(memoryview(self._held), self.entry.bytes - len(self._held))
        if not self.new:
            os.ftruncate(self._file.fileno(), self.entry.bytes)  # a killed writer's leftovers
        sync(self._file.fileno())

    def close(self, undo: bool) -> None:
        with suppress(OSError, ValueError), self._file:  # which it is if it was closed
            if undo and self.new:
                self.path.unlink()
            elif undo:
                os.ftruncate(self._file.fileno(), self.before.bytes)


class Commit:
    """Collects a commit's files. Readers see none of it until `publish`.

    Entering waits for other writers. Unless the commit is published, nothing of it is left behind.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._target = self.folder = path.resolve()  # they differ while a new store is a draft
        self.found: bytes | None = None  # the manifest that is there
        self._lock: BinaryIO | None = None
        self._kept: dict[str, Entry] = {}
        self._open: dict[str, _Appender] = {}
        self._text: bytes | None = None
        self._synced = False

    def __enter__(self) -> Commit:
        try:
            if not self._target.exists():
                self.folder = _draft_path(self._target)
                self.folder.mkdir(parents=True)
            _check_replaceable(self.folder)
            if (self.folder / LOCK).is_symlink():  # as in a copy made of links
                (self.folder / LOCK).unlink(missing_ok=True)
            self._lock = (self.folder / LOCK).open("ab", buffering=0)
            _take_lock(self._lock, self.path)
            self.found = read_text(self.folder)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def has_files_of(self, manifest: Manifest) -> bool:
        files = [(self.folder / entry.name, entry.bytes) for entry in manifest.files.values()]
        return all(file.is_file() and file.stat().st_size >= size for file, size in files)

    def can_append_to(self, manifest: Manifest) -> bool:
        """False where a file is short, or where appending would reach another store by a link."""
        files = [self.folder / entry.name for entry in manifest.files.values()]
        linked = (file.is_symlink() or file.stat().st_nlink > 1 for file in files)
        return self.has_files_of(manifest) and not any(linked)

    def keep(self, role: str, entry: Entry) -> None:
        self._kept[role] = entry

    def append(self, role: str, values: Array) -> None:
        """Add to the role's kept file, or else to a new one."""
        if role not in self._open:
            if role in self._kept and not values.size:
                return
            entry = self._kept.get(role) or Entry.new(role)
            self._open[role] = _Appender(self.folder / entry.name, entry, role not in self._kept)
        self._open[role].write(bytes_of(values))

    @property
    def files(self) -> dict[str, Entry]:
        return {**self._kept, **{role: file.entry for role, file in self._open.items()}}

    def sync(self) -> None:
        """End the files, and wait until they are on the disk."""
        if self._synced:
            return
        for file in self._open.values():
            file.sync()
        if any(file.new for file in self._open.values()):
            sync_folder(self.folder)
        self._synced = True

    def publish(self, manifest: Manifest) -> None:
        self.sync()
        self._text = manifest.to_bytes()
        replace_file(self.folder / MANIFEST, self._text)
        if self.folder != self._target:
            self._rename_draft()
        used = {entry.name for entry in manifest.files.values()}
        with suppress(OSError):  # the commit stands, and the next one sweeps again
            for name in filter(_is_disposable, set(os.listdir(self._target)) - used):
                (self._target / name).unlink()

    def _rename_draft(self) -> None:
        try:
            self.folder.rename(self._target)
        except OSError as error:
            if self._target.exists():
                raise FileExistsError(
                    f"another writer created {self._target} meanwhile; "
                    "choose another path, or replace it with overwrite=True"
                ) from error
            raise
        sync_folder(self._target.parent)

    def close(self) -> None:
        """Undo whatever readers cannot see, and let the next writer in. It may be repeated."""
        # A commit can stand although `publish` failed.
        undo = bool(self._open) and (self._text is None or read_text(self._target) != self._text)
        while self._open:
            self._open.popitem()[1].close(undo)
        if self.folder != self._target:
            shutil.rmtree(self.folder, ignore_errors=True)
        if self._lock is None or self._lock.closed:
            return
        with suppress(OSError), self._lock:
            if self.folder == self._target and os.listdir(self.folder) == [LOCK]:
                (self.folder / LOCK).unlink()  # a failed first save into an empty folder
            fcntl.flock(self._lock, fcntl.LOCK_UN)  # closing would not do, in a process that forked


def _take_lock(lock: BinaryIO, store: Path) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
    except OSError as error:
        raise OSError(
            error.errno or errno.ENOLCK,
            f"cannot take the lock {store / LOCK} ({error.strerror}), which keeps writers apart; "
            "save to a file system that has flock, and copy the store from there",
        ) from error


def _is_disposable(name: str) -> bool:
    return bool(re.match(DATA_FILE, name) or _MANIFEST_DRAFT.fullmatch(name))


def _check_replaceable(folder: Path) -> None:
    """Passes a store, an empty folder, and what is left of a damaged or unfinished store."""
    remedy = "choose another path, or delete it yourself"
    if not folder.is_dir():
        raise FileExistsError(f"{folder} is a file, and a store is a directory; {remedy}")
    names = set(os.listdir(folder)) - {LOCK}
    if (text := read_text(folder)) is not None and describes_a_store(text):
        return
    ours = set(filter(_is_disposable, names))
    damaged_store = any(name.startswith("rows.") for name in ours)
    if foreign := names - ours - ({MANIFEST} if damaged_store else set()):
        raise FileExistsError(f"{folder} is not a store, and holds {min(foreign)}; {remedy}")


def _draft_path(target: Path) -> Path:
    """A name beside `target`, to be renamed once whole. Deletes the drafts of killed writers."""
    prefix = f".{target.name[:50]}."
    for stale in target.parent.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 16}.draft"):
        with suppress(OSError):  # which a lock that is held raises too
            if any(map(_is_disposable, os.listdir(stale))):
                with (stale / LOCK).open("ab") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(stale)
    return target.with_name(f"{prefix}{new_token()}.draft")
