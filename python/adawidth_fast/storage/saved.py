"""The part of a store that keeps it in step with its folder."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from typing_extensions import Self

from .._util.files import PathLike, sync_folder
from ..contract import BaseStore
from .commit import Commit
from .manifest import Manifest, new_token, parsed_or_none, read_text
from .merging import Changes, WriteConflict, conflict
from .placement import Placement, RowsPlace
from .reading import Loader, Opened, open_latest
from .snapshot import Snapshot
from .state import State
from .writing import Descent, write_changes, write_whole

Writer = Callable[[Commit, Snapshot, Descent], Manifest]  # fills a commit from a view

_stores: weakref.WeakSet[SavedStore] = weakref.WeakSet()


def as_folder(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise TypeError(f"path={path!r} is not a path; pass a directory's name, such as 'docs.aw'")
    return Path(path).absolute()


class SavedStore(BaseStore):
    """Readers take `backend` without a lock. Writers hold `_lock`, and replace the state whole."""

    backend: Snapshot
    _state: State
    _attempt: State | None  # the state to take if a commit that was begun turns out to be made

    def __init__(self, state: State) -> None:
        if not isinstance(state, State):
            raise TypeError("make a store with Store.build(docs) or Store.open(path)")
        self._lock = threading.RLock()
        self._enter(state)
        _stores.add(self)

    def _enter(self, state: State) -> None:
        # In one step, so that neither a thread nor an interrupt sees half of it.
        vars(self).update(backend=state.view, _state=state, _attempt=None)

    def _settled(self) -> State:
        """The state, once it is known whether an interrupted commit was made. Needs the lock."""
        attempt = self._attempt
        if attempt is not None and attempt.base is not None:
            latest = parsed_or_none(read_text(attempt.base.folder))
            made = latest is not None and latest.descends_from(attempt.base.manifest.commit)
            self._enter(attempt if made else self._state)
        return self._state

    def edit(self, change: Callable[[Snapshot], Snapshot]) -> None:
        """Replace the view with what `change` makes of it. If that raises, nothing changes."""
        with self._lock:
            state = self._settled()
            view = change(state.view)
            # Plans that are set before the first save count as part of the build.
            untouched = view is state.view or (
                not state.base and view.catalog is state.view.catalog
            )
            self._enter(replace(state, view=view, only_built=state.only_built and untouched))

    @classmethod
    def open(
        cls, path: PathLike, *, rows: RowsPlace = "auto", private_band: bool | None = False
    ) -> Self:
        """Map a saved store, after checking its manifest and its files' sizes.

        Args:
            rows: "memory" maps the rows. "disk" keeps only the sketch in memory, and reads the few
                rows that a query needs. "auto" takes the first for as long as the store fits.
            private_band: copy the sketch's first 128 bytes a row into this process's own huge
                pages, for kernels that give none to mapped files.
        """
        return cls.of(open_latest(as_folder(path), Placement.checked(rows, private_band)))

    @classmethod
    def of(cls, commit: Opened) -> Self:
        return cls(State(commit.snapshot, commit))

    @property
    def path(self) -> Path | None:
        """The folder that the store was opened from, or first saved to."""
        base = self._state.base
        return base.folder if base else None

    def save(self, path: PathLike | None = None, *, overwrite: bool = False) -> None:
        """Commit the store atomically. Readers that have the old one open keep it.

        To `store.path`, the default, this appends the changes, after merging in the commits of
        other writers. Any other path gets a copy.

        Args:
            overwrite: discard what other writers have committed there.
        """
        with self._lock:
            if path is None and self._settled().base is None:
                raise ValueError(
                    "this store has not been saved yet; pass a path, such as 'docs.aw'"
                )
            # Only a path that was named asks to replace what is there.
            self._commit(
                as_folder(self.path if path is None else path), overwrite, path is not None
            )

    def _commit(
        self, folder: Path, overwrite: bool, named: bool, write: Writer | None = None
    ) -> None:
        """Commit to `folder` what `write` makes of the view, or else the view itself."""
        commit = Commit(folder)
        try:
            with commit:
                state = self._settled()
                may_replace = overwrite or (
                    named and state.only_built and not (write and state.base)
                )
                if self._is_home(folder) or (state.base is None and write is None):
                    self._commit_home(commit, may_replace, overwrite, write)
                else:
                    self._commit_copy(commit, may_replace, write or write_whole)
        finally:
            commit.close()  # again, in case the first time was interrupted
            self._settled()

    def _is_home(self, folder: Path) -> bool:
        if self.path is None:
            return False
        with suppress(OSError):
            return folder.samefile(self.path)
        return folder.resolve() == self.path.resolve()

    def _check_replaceable(self, commit: Commit, may_replace: bool) -> None:
        there = parsed_or_none(commit.found)
        if (
            commit.found is None
            or may_replace
            or (there and there.commit in self._state.superseded)
        ):
            return
        raise WriteConflict(
            f"{commit.path} holds a store with commits that this one has not seen; choose another "
            "path, or discard that store with overwrite=True"
        )

    def _commit_copy(self, commit: Commit, may_replace: bool, write: Writer) -> None:
        self._check_replaceable(commit, may_replace)
        self.verify()
        state, token = self._state, new_token()
        manifest = write(commit, state.view, Descent.after(None, token))
        self._enter(replace(state, superseded=state.superseded | {token}))
        commit.publish(manifest)

    def _commit_home(
        self, commit: Commit, may_replace: bool, overwrite: bool, write: Writer | None
    ) -> None:
        parent = self._catch_up(commit, may_replace, overwrite)
        state = self._state
        view, descent = state.view, Descent.after(parent, state.token)
        rewrites = write is not None or state.rewrite_due
        unchanged = parent and not rewrites and not state.own_changes()
        if parent and unchanged and commit.has_files_of(parent.manifest):
            sync_folder(commit.path)  # which an earlier save may have failed to do
            return
        same_encoding = (
            parent and not parent.converted and view.encoding is parent.snapshot.encoding
        )
        if parent and same_encoding and not rewrites and commit.can_append_to(parent.manifest):
            manifest = write_changes(commit, view, parent, descent)
        else:
            self.verify()  # so that new checksums never vouch for damaged rows
            manifest = (write or write_whole)(commit, view, descent)
        # The commit is opened before it is published, so that nothing can fail in between.
        commit.sync()
        placement = state.base.placement if state.base else Placement()
        loader = Loader(self.path or commit.path, manifest.to_bytes(), parent, commit.folder)
        self._attempt = state.committed(loader.opened(placement))
        commit.publish(manifest)
        self._enter(self._attempt)

    def _catch_up(self, commit: Commit, may_replace: bool, overwrite: bool) -> Opened | None:
        """Move onto the folder's latest commit, and return it; None if it is to be replaced."""
        state = self._state
        base = state.base
        if base is None:
            self._check_replaceable(commit, may_replace)
            return None
        there, latest = parsed_or_none(commit.found), base
        # Stores that were only built replace each other, until a writer commits a change to one.
        rebuilt = there is None or len(there.history) == 1
        moved_on = commit.found is not None and commit.found != base.text
        replacing = commit.found is None or (moved_on and (overwrite or (may_replace and rebuilt)))
        if not replacing and (
            moved_on or (commit.has_files_of(base.manifest) and not base.is_latest())
        ):
            latest = open_latest(base.folder, base.placement, base)
        if state.borrowed and not any(map(latest.manifest.descends_from, state.lenders)):
            warnings.warn(
                "the store came with unsaved changes, which are left to the one that made them",
                stacklevel=6,
            )
        if latest is not base or state.borrowed:
            self._enter(state.rebased(latest, may_be_replaced=False))
        return None if replacing else latest

    def refresh(self) -> bool:
        """Pick up other processes' commits, keeping unsaved changes. True if there were any."""
        with self._lock:
            state = self._settled()
            base = state.base
            if base is None or base.is_latest():
                return False
            latest = open_latest(base.folder, base.placement, base)
            self._enter(state.rebased(latest, may_be_replaced=True))
            return latest.text != base.text

    def verify(self) -> None:
        """Read every saved byte, and raise ValueError naming a file whose checksum is wrong."""
        if base := self._state.base:
            base.verify()

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        """A saved store travels as its path and its unsaved changes, so workers share its pages."""
        with self._lock:
            state = self._settled()
            base = state.base
            there = base and parsed_or_none(read_text(base.folder))
            if base is None or not there or there.lineage != base.manifest.lineage:
                return type(self)._unsaved, (state.view, state.only_built)
            changes = Changes.between(base.snapshot, state.view)
            # Its own changes are known to be unsaved even at the folder's latest commit.
            unsaved_at = base.manifest.commit if state.borrowed else there.commit
            origin = str(base.folder), tuple(base.placement), there.lineage, unsaved_at
            return type(self)._reopened, (*origin, changes, (*state.lenders, state.token))

    @classmethod
    def _unsaved(cls, view: Snapshot, only_built: bool) -> Self:
        return cls(State(view, only_built=only_built))

    @classmethod
    def _reopened(
        cls,
        folder: str,
        placement: tuple[RowsPlace, bool, int, bool],
        lineage: str,
        base: str,
        changes: Changes | None,
        lenders: tuple[str, ...],
    ) -> Self:
        latest = open_latest(Path(folder), Placement(*placement))
        manifest = latest.manifest
        if manifest.lineage != lineage:
            raise conflict(latest.folder, "replaced it with another store")
        if changes is None or any(map(manifest.descends_from, lenders)):
            return cls.of(latest)
        if manifest.descends_from(base):
            with suppress(WriteConflict):  # then they never can be committed
                view = changes.applied_to(latest)
                return cls(State(view, latest, view, lenders))
        warnings.warn(
            f"{folder} has moved on from the unsaved changes that this copy came with, so it shows "
            "the latest commit alone; save a store before you copy it",
            stacklevel=2,
        )
        return cls.of(latest)

    @staticmethod
    def _after_fork() -> None:
        for store in _stores:
            store._lock = threading.RLock()
            store._enter(store._state.lent())


os.register_at_fork(after_in_child=SavedStore._after_fork)
