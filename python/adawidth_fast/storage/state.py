"""Where a store stands with its folder. Each change makes a new state, and none is ever altered.

    unsaved  --save-->  clean  --add, remove, plans-->  changed  --save-->  clean
    changed  --pickle, copy, fork-->  borrowed  --save, or refresh to a newer commit-->  clean

A borrowed store shows changes that another made, and that only that one may commit. It may have
changes of its own on top.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from .manifest import new_token
from .merging import Changes, conflict
from .reading import Opened
from .snapshot import Snapshot


@dataclass(frozen=True, eq=False)
class State:
    view: Snapshot  # what calls see
    base: Opened | None = None  # the commit that it builds on; None while the store is unsaved
    borrowed: Snapshot | None = None  # the view before this store's own changes, if not the base's
    lenders: tuple[str, ...] = ()  # the tokens of the commits that will hold the borrowed changes
    token: str = field(default_factory=new_token)  # that of this store's next commit
    rewrite_due: bool = False
    # Another store's folder may be replaced by one that was only built, or if it is at a commit
    # which this store wrote or was made from.
    only_built: bool = False
    superseded: frozenset[str] = frozenset()

    @property
    def upgrade_due(self) -> bool:
        """Whether the files, or the rows in memory, are in an earlier release's encoding."""
        return not self.view.encoding.is_current or bool(self.base and self.base.converted)

    def own_changes(self) -> Changes | None:
        assert self.base is not None
        return Changes.between(self.borrowed or self.base.snapshot, self.view)

    def lent(self) -> State:
        """For a forked child, to which every change so far is borrowed."""
        if self.base is None:
            return replace(self, token=new_token())
        unchanged = self.view is self.base.snapshot
        borrowed, lenders = (None, ()) if unchanged else (self.view, (*self.lenders, self.token))
        return replace(
            self, borrowed=borrowed, lenders=lenders, token=new_token(), rewrite_due=False
        )

    def rebased(self, latest: Opened, may_be_replaced: bool) -> State:
        """With this store's own changes, and no borrowed ones, on top of the `latest` commit."""
        assert self.base is not None
        changes = self.own_changes()
        replaced = latest.manifest.lineage != self.base.manifest.lineage
        if replaced and (changes or not may_be_replaced):
            raise conflict(latest.folder, "replaced it with another store")
        view = changes.applied_to(latest) if changes else latest.snapshot
        # A worker that names a plan must not start failing because another writer removed it.
        retired = frozenset({*self.view.retired_plans, *self.view.plans} - set(view.plans))
        view = view.changed(retired_plans=retired) if retired else view
        only_built = self.only_built and latest.text == self.base.text
        return replace(
            self, view=view, base=latest, borrowed=None, lenders=(), only_built=only_built
        )

    def committed(self, commit: Opened) -> State:
        """Once `commit` holds all of this store's changes."""
        retired = self.view.retired_plans
        view = commit.snapshot.changed(retired_plans=retired) if retired else commit.snapshot
        return State(view, commit, only_built=self.only_built)
