"""One atomic change of a store's folder: lock, append, sync, replace the manifest."""

from __future__ import annotations

import glob
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from .._util.arrays import Array
from .._util.files import replace_file, sync_folder
from .column import HUGE_PAGE, bytes_of
from .manifest import (
    DATA_FILE,
    MANIFEST,
    Entry,
    Manifest,
    describes_a_store,
    new_token,
    read_text,
)

LOCK = "writer.lock"
_MANIFEST_DRAFT = re.compile(r"\.manifest\.json\.[0-9a-f]{8}\.tmp")


class _Appender:
    """Writes whole 2 MB blocks, which Linux can then cache and map as huge pages."""

    def __init__(self, path: Path, entry: Entry, new: bool) -> None:
        self.path, self.before, self.entry, self.new = path, entry, entry, new
        self._file = path.open("xb" if new else "r+b", buffering=0)
        self._held = bytearray()

    def write(self, data: Array) -> None:
        old = self.entry
        self.entry = Entry(old.name, old.bytes + len(data), zlib.crc32(data.data, old.crc32))
        whole = len(data) - self.entry.bytes % HUGE_PAGE
        if whole <= 0:
            self._held += data.data
            return
        completing = -old.bytes % HUGE_PAGE
        self._put(memoryview(self._held + data[:completing].data), old.bytes - len(self._held))
        self._put(data[completing:whole].data, old.bytes + completing)
        self._held = bytearray(data[whole:].data)

    def _put(self, data: memoryview, offset: int) -> None:
        done = 0
        while done < len(data):
            done += os.pwrite(self._file.fileno(), data[done : done + 2**30], offset + done)

    def sync(self) -> None:
        self._put(memoryview(self._held), self.entry.bytes - len(self._held))
        if not self.new:
            os.ftruncate(self._file.fileno(), self.entry.bytes)  # a killed writer's leftovers
        os.fsync(self._file.fileno())

    def close(self, undo: bool) -> None:
        with suppress(OSError), self._file:
            if undo and self.new:
                self.path.unlink()
            elif undo:
                os.ftruncate(self._file.fileno(), self.before.bytes)


class Commit:
    """Collects a commit's files. Readers see none of it until `publish`."""

    def __init__(self, folder: Path, target: Path) -> None:
        self._folder, self._target = folder, target  # they differ while a new store is a draft
        self.found = read_text(folder)
        self._kept: dict[str, Entry] = {}
        self._open: dict[str, _Appender] = {}
        self._text: bytes | None = None

    def can_continue(self, manifest: Manifest) -> bool:
        """False where appending would reach another store through a link, or a file is short."""
        for entry in manifest.files.values():
            file = self._folder / entry.name
            if file.is_symlink() or not file.is_file():
                return False
            if (status := file.stat()).st_nlink > 1 or status.st_size < entry.bytes:
                return False
        return True

    def keep(self, role: str, entry: Entry) -> None:
        self._kept[role] = entry

    def append(self, role: str, values: Array) -> None:
        """Add to the role's kept file, or else to a new one."""
        if role not in self._open:
            if role in self._kept and not values.size:
                return
            entry = self._kept.get(role) or Entry.new(role)
            self._open[role] = _Appender(self._folder / entry.name, entry, role not in self._kept)
        self._open[role].write(bytes_of(values))

    @property
    def files(self) -> dict[str, Entry]:
        return {**self._kept, **{role: file.entry for role, file in self._open.items()}}

    def publish(self, manifest: Manifest) -> bytes:
        self._text = manifest.to_bytes()
        if self._text == self.found:
            return self._text
        for file in self._open.values():
            file.sync()
        if any(file.new for file in self._open.values()):
            sync_folder(self._folder)
        replace_file(self._folder / MANIFEST, self._text)
        if self._folder != self._target:
            self._rename_draft()
        used = {entry.name for entry in manifest.files.values()}
        with suppress(OSError):  # the commit stands, and the next one sweeps again
            for name in filter(_is_disposable, set(os.listdir(self._target)) - used):
                (self._target / name).unlink()
        return self._text

    def _rename_draft(self) -> None:
        try:
            self._folder.rename(self._target)
        except OSError as error:
            if self._target.exists():
                raise FileExistsError(
                    f"another writer created {self._target} meanwhile; "
                    "save again to replace it, or choose another path"
                ) from error
            raise
        sync_folder(self._target.parent)

    @property
    def published(self) -> bytes | None:
        """The new manifest if readers can see it, as they may although `publish` failed."""
        return self._text if self._text and read_text(self._target) == self._text else None

    def close(self) -> None:
        undo = self.published is None
        for file in self._open.values():
            file.close(undo)


@contextmanager
def committing(path: Path) -> Iterator[Commit]:
    """Waits for other writers. Unless the commit is published, nothing of it is left behind."""
    target = path.resolve()
    folder = target if target.exists() else _new_draft(target)
    try:
        _check_replaceable(folder)
        if (folder / LOCK).is_symlink():  # as in a copy made of links; filelock refuses those
            (folder / LOCK).unlink(missing_ok=True)
        with FileLock(folder / LOCK).acquire(poll_interval=0.002):
            commit = Commit(folder, target)
            try:
                yield commit
            finally:
                commit.close()
                with suppress(OSError):
                    if os.listdir(folder) == [LOCK]:  # a failed first save into an empty folder
                        (folder / LOCK).unlink()
    finally:
        if folder != target:
            shutil.rmtree(folder, ignore_errors=True)


def _is_disposable(name: str) -> bool:
    return bool(DATA_FILE.fullmatch(name) or _MANIFEST_DRAFT.fullmatch(name))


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


def _new_draft(target: Path) -> Path:
    """A folder beside `target`, to be renamed once whole. Deletes the drafts of killed writers."""
    prefix = f".{target.name[:50]}."
    for stale in target.parent.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 16}.draft"):
        with suppress(OSError):  # which a lock that is held raises too
            if any(map(_is_disposable, os.listdir(stale))):
                with FileLock(stale / LOCK, timeout=0):
                    shutil.rmtree(stale)
    draft = target.with_name(f"{prefix}{new_token()}.draft")
    draft.mkdir(parents=True)
    return draft
