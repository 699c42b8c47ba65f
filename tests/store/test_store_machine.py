"""Random histories of two writers and a reader, beside plain dicts of vectors."""

import copy
import pickle
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from store_checks import DIM, ID_KINDS, interrupted, random_rows

import adawidth_fast as aw

PICKS = st.lists(st.integers(0, 999), min_size=1, max_size=6)
OPTIONS = st.sampled_from([{}, {"private_band": True}, {"rows": "disk"}])
IDENTITY = aw.Adapter.identity(DIM)


def applied(changes, model):
    """`changes` has a row for each id that was added, and None for each that was removed."""
    kept = {name: row for name, row in model.items() if name not in changes}
    return {**kept, **{name: row for name, row in changes.items() if row is not None}}


class History(RuleBasedStateMachine):
    """The store shows `seen`, which is a commit and any borrowed changes, with `own` on top."""

    def __init__(self, kind):
        super().__init__()
        self.root, self.make_ids = Path(tempfile.mkdtemp()), ID_KINDS[kind]
        self.folder, self.rng = self.root / "store", np.random.default_rng(0)
        rows = (random_rows(70) * np.geomspace(1, 0.01, DIM)).astype("f2")
        self.store = aw.Store.build(rows, ids=self.make_ids(range(70)), adapter=IDENTITY)
        self.store.save(self.folder)
        self.saved = self.seen = dict(zip(self.store.ids.tolist(), rows, strict=True))
        self.own, self.issued, self.gone = {}, 70, []
        self.follower = aw.Store.open(self.folder, private_band=True)
        self.back_up()

    @property
    def model(self):
        return applied(self.own, self.seen)

    def rows(self, count):
        # Far outside the scales that the sketch was built with.
        sizes = 10.0 ** self.rng.integers(-2, 3, (count, 1))
        return (self.rng.standard_normal((count, DIM)) * sizes).astype("f2")

    def put(self, count, ids):
        rows = self.rows(count)
        for name, row in zip(self.store.add(rows, ids).tolist(), rows, strict=True):
            self.own.pop(name, None)
            self.own[name] = row

    def picked(self, picks, among):
        return list({among[pick % len(among)]: None for pick in picks}) if among else []

    def moved_onto_the_commit(self):
        self.seen = self.saved
        self.own = {
            name: row for name, row in self.own.items() if row is not None or name in self.seen
        }

    @rule(count=st.integers(0, 12))
    def add(self, count):
        self.put(count, self.make_ids(range(self.issued, self.issued + count)))
        self.issued += count

    @rule(picks=PICKS)
    def replace_or_restore(self, picks):
        ids = self.picked(picks, [*self.model, *self.gone * 5])
        self.put(len(ids), ids)

    @rule(picks=PICKS)
    def remove(self, picks):
        ids = self.picked([-pick for pick in picks], list(self.model))
        assert self.store.remove(ids) == len(ids)
        self.gone += ids
        self.own.update(dict.fromkeys(ids))

    @rule()
    def compact(self):
        self.store.compact()

    @rule(line=st.none() | st.integers(0, 400), refit=st.booleans())
    def save(self, line, refit):
        def write():
            if refit:
                self.store.refit(adapter=IDENTITY, path=self.folder)
            else:
                self.store.save()

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the store came with unsaved changes")
            if line is not None:
                interrupted(write, line)
            write()
        self.saved, self.own = applied(self.own, self.saved), {}
        self.moved_onto_the_commit()

    @rule(picks=PICKS, compact=st.booleans())
    def commit_from_another_writer(self, picks, compact):
        other = aw.Store.open(self.folder)
        ids = self.picked(picks, list(self.saved))
        rows = self.rows(len(ids[1:]))
        other.remove(ids[:1])
        other.add(rows, ids[1:])
        if compact:
            other.compact()
        other.save()
        self.saved = applied(dict(zip(ids, [None, *rows], strict=False)), self.saved)

    @rule()
    def refresh(self):
        before = self.store.backend
        self.store.refresh()
        if self.store.backend is not before:
            self.moved_onto_the_commit()

    @rule()
    def back_up(self):
        shutil.rmtree(self.root / "backup", ignore_errors=True)
        shutil.copytree(self.folder, self.root / "backup")
        self.backup = self.saved

    @rule()
    def restore(self):
        shutil.rmtree(self.folder)
        shutil.copytree(self.root / "backup", self.folder)
        self.saved = self.backup
        self.store.refresh()
        self.moved_onto_the_commit()

    @rule(options=OPTIONS)
    def reopen(self, options):
        self.store = aw.Store.open(self.folder, **options)
        self.store.verify()
        self.own, self.gone = {}, []
        self.moved_onto_the_commit()

    @rule(pickled=st.booleans())
    def go_on_in_a_copy(self, pickled):
        self.refresh()
        self.store = pickle.loads(pickle.dumps(self.store)) if pickled else copy.copy(self.store)
        self.seen, self.own = self.model, {}

    @rule()
    def follow(self):
        self.follower.refresh()
        self.check(self.follower, self.saved)

    @invariant()
    def agrees(self):
        self.check(self.store, self.model)

    def check(self, store, model):
        ids, rows = list(model), np.array(list(model.values())).reshape(-1, DIM)
        assert len(store) == len(ids) and store.ids.tolist() == ids
        np.testing.assert_array_equal(store.vectors(ids), rows)
        query = self.rng.standard_normal(DIM).astype(np.float32)
        truth = rows.astype(np.float64) @ query
        best = np.argsort(-truth)[:3]
        for hits in (
            aw.rerank(query, store, ids + self.gone, 3, missing="skip"),
            aw.search(query, store, 3),
        ):
            assert hits.ids[: len(best)].tolist() == [ids[place] for place in best]
            np.testing.assert_allclose(hits.scores[: len(best)], truth[best], rtol=1e-4)

    def teardown(self):
        shutil.rmtree(self.root)


@pytest.mark.parametrize("kind", ID_KINDS)
def test_a_store_agrees_with_a_dict(kind):
    run_state_machine_as_test(
        lambda: History(kind), settings=settings(max_examples=25, stateful_step_count=40)
    )
