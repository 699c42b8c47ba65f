"""The part of a store that keeps it in step with its folder."""

from __future__ import annotations

import copy
import os
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from .._util.arrays import Array
from .._util.files import PathLike
from ..cpu import CpuBackend
from .commit import Commit, committing
from .encoder import SKETCH_VERSION
from .manifest import Manifest, new_token, parse, read_text
from .merging import Changes, conflict
from .reading import Home, load
from .snapshot import Snapshot
from .writing import write_changes, write_whole

S = TypeVar("S", bound="SavedStore")

_stores: weakref.WeakSet[SavedStore] = weakref.WeakSet()


def _unlock_after_fork() -> None:
    for store in _stores:
        store._lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_after_fork)


def as_folder(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise TypeError(f"path={path!r} is not a path; pass a directory's name, such as 'docs.aw'")
    return Path(path).absolute()


class SavedStore(CpuBackend):
    """Readers take `_view` without a lock. Writers hold `_lock`, and replace the view whole."""

    _view: Snapshot

    def __init__(self, view: Snapshot, home: Home | None = None) -> None:
        if not isinstance(view, Snapshot):
            raise TypeError("make a store with Store.build(docs) or Store.open(path)")
        self._lock = threading.RLock()
        self._only_built = True  # neither opened nor edited, so it has no commits to merge with
        self._private_band = home is not None and home.private_band is not None
        self._settle(view, home)
        _stores.add(self)

    def _settle(self, view: Snapshot, home: Home | None) -> None:
        """Start afresh from a view that has no unsaved changes."""
        self._home = home
        self._touched: list[Array] = []  # the ids added, replaced or removed since
        self._rewrite_due = False
        self._publish(view)

    def _publish(self, view: Snapshot) -> None:
        # In one step, so that no thread sees half of it.
        vars(self).update(_view=view, _space=view.encoder.space, _has_sketch=bool(view.sketch))

    def _edit(self, view: Snapshot, touched: Array | None = None) -> None:
        if self._home is not None and view.plans is not self._view.plans:
            self._only_built = False
        if touched is not None and len(touched):
            self._only_built = False
            if self._home is not None:
                self._touched.append(touched)
        self._publish(view)

    @classmethod
    def open(cls: type[S], path: PathLike, *, private_band: bool | None = None) -> S:
        """Map a saved store, after checking its manifest and its files' sizes.

        Args:
            private_band: copy the sketch's first band, 128 bytes a row, into this process's own
                huge pages. False shares every page between processes. By default it is copied
                if it is 16 to 512 MB and the mapped file gets no huge pages.
        """
        home = load(as_folder(path), private_band)
        store = cls(home.snapshot, home)
        store._only_built = False
        return store

    @property
    def path(self) -> Path | None:
        """The folder that the store was opened from, or first saved to."""
        return self._home.folder if self._home else None

    def _is_home(self, folder: Path) -> bool:
        if self._home is None:
            return False
        with suppress(OSError):
            return folder.samefile(self._home.folder)
        return folder.resolve() == self._home.folder.resolve()

    def save(self, path: PathLike | None = None, *, overwrite: bool = False) -> None:
        """Commit the store atomically. Readers that have the old one open keep it.

        To `store.path`, the default, this appends the changes, after merging in the commits of
        other writers. Any other path gets a copy, in place of a store that is there.

        Args:
            overwrite: discard what other writers have committed, instead of merging with it.
        """
        if path is None and self._home is None:
            raise ValueError("this store has not been saved yet; pass a path, such as 'docs.aw'")
        folder = as_folder(self.path if path is None else path)
        with self._lock, committing(folder) as commit:
            self._only_built &= path is not None  # only a named path asks to replace what is there
            if self._home is not None and not self._is_home(folder):
                self._verify_mapped()
                commit.publish(write_whole(commit, self._view, new_token()))
                return
            home = self._home_to_continue(commit, overwrite)
            view = self._view
            if home is not None and self._can_append(commit, home):
                manifest = write_changes(commit, view, home)
            else:
                self._verify_mapped()
                view = view if self._is_mapped else view.compacted()
                manifest = write_whole(commit, view, home.manifest.lineage if home else new_token())
            self._finish(commit, manifest, folder, None if self._is_mapped else view)

    @property
    def _is_mapped(self) -> bool:
        return self._home is not None and bool(self._home.mapped)

    def _verify_mapped(self) -> None:
        """Comes before rows are copied, so that new checksums never vouch for damaged ones."""
        if self._home is not None:
            self._home.verify()

    def _home_to_continue(self, commit: Commit, overwrite: bool) -> Home | None:
        """Catch up with the folder's latest commit. None if that is to be replaced instead."""
        home = self._home
        if home is None or commit.found is None:
            return None
        if commit.found != home.text:
            if overwrite or (self._only_built and not _descends_from(commit.found, home)):
                return None
            self._catch_up(home, may_be_replaced=False)
        return self._home

    def _can_append(self, commit: Commit, home: Home) -> bool:
        current = home.manifest.sketch in (0, SKETCH_VERSION)
        return current and not self._rewrite_due and commit.can_continue(home.manifest)

    def _finish(
        self, commit: Commit, manifest: Manifest, folder: Path, in_memory: Snapshot | None
    ) -> None:
        """Publish a commit and make it the store's own, even if syncing it fails at the last."""
        try:
            commit.publish(manifest)
        finally:
            if (text := commit.published) is not None:
                folder = self.path or folder
                if in_memory is None:
                    home = load(folder, self._private_band, self._home)
                else:
                    home = Home(folder, text, manifest, in_memory)
                self._settle(home.snapshot, home)

    def refresh(self) -> bool:
        """Pick up other processes' commits, keeping unsaved changes. True if there were any."""
        with self._lock:
            home = self._home
            if home is None or read_text(home.folder) == home.text:
                return False
            self._catch_up(home, may_be_replaced=True)
            return True

    def _catch_up(self, home: Home, may_be_replaced: bool) -> None:
        latest = load(home.folder, self._private_band, home)
        changes = Changes.between(home.snapshot, self._view, self._touched)
        if latest.manifest.lineage != home.manifest.lineage and (changes or not may_be_replaced):
            raise conflict(latest, "replaced it with another store")
        view = changes.applied_to(latest) if changes else latest.snapshot
        self._home, self._only_built = latest, False
        self._publish(view)

    def verify(self) -> None:
        """Read every saved byte, and raise ValueError naming a file whose checksum is wrong."""
        if home := self._home:
            (home if home.mapped else load(home.folder)).verify()

    def __copy__(self: S) -> S:
        return copy.deepcopy(self)  # two stores must not append into one column's spare room

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        """A saved store travels as its path and its unsaved changes, so workers share its pages."""
        with self._lock:
            home = self._home
            if home is None or not _descends_from(read_text(home.folder), home):
                return type(self), (self._view,)
            changes = Changes.between(home.snapshot, self._view, self._touched)
            band = self._private_band if home.mapped else None
            return type(self)._reopen, (home.folder, band, home.manifest.lineage, changes or None)

    @classmethod
    def _reopen(
        cls: type[S], folder: Path, band: bool | None, lineage: str, changes: Changes | None
    ) -> S:
        store = cls.open(folder, private_band=band)
        home = store._home
        assert home is not None
        if home.manifest.lineage != lineage:
            raise conflict(home, "replaced it with another store")
        if changes:
            store._edit(changes.applied_to(home), changes.ids)
            store._edit(store._view, changes.removed)
        return store


def _descends_from(text: bytes | None, home: Home) -> bool:
    try:
        return text is not None and parse(text, home.folder).lineage == home.manifest.lineage
    except ValueError:
        return False
