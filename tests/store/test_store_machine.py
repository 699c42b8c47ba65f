"""Random histories of a store, beside a dict of vectors."""

import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from store_checks import DIM, ID_KINDS, random_rows

import adawidth_fast as aw

PICKS = st.lists(st.integers(0, 999), min_size=1, max_size=6)


class History(RuleBasedStateMachine):
    def __init__(self, kind):
        super().__init__()
        self.folder, self.make_ids = Path(tempfile.mkdtemp()), ID_KINDS[kind]
        self.rng = np.random.default_rng(0)
        rows = random_rows(70) * np.geomspace(1, 0.01, DIM)
        self.store = aw.Store.build(
            rows, ids=self.make_ids(range(70)), adapter=aw.Adapter.identity(DIM)
        )
        self.model = dict(zip(self.store.ids.tolist(), rows.astype("f4").astype("f2"), strict=True))
        self.issued, self.gone = 70, []
        self.save()
        self.follower = aw.Store.open(self.folder, private_band=True)

    def put(self, count, ids):
        # Far outside the scales that the sketch was built with.
        rows = self.rng.standard_normal((count, DIM)) * 10.0 ** self.rng.integers(-2, 3, (count, 1))
        ids = self.store.add(rows.astype("f2"), ids).tolist()
        for name, row in zip(ids, rows.astype("f2"), strict=True):
            self.model.pop(name, None)
            self.model[name] = row
        return ids

    def picked(self, picks, among):
        return list({among[pick % len(among)]: None for pick in picks}) if among else []

    @rule(count=st.integers(0, 12))
    def add(self, count):
        numbers = range(self.issued, self.issued + count)
        assert self.put(count, self.make_ids(numbers)) == (self.make_ids(numbers) or list(numbers))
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
        self.model = {name: row for name, row in self.model.items() if name not in ids}

    @rule()
    def compact(self):
        self.store.compact()

    @rule()
    def save(self):
        self.store.save(self.folder)
        self.saved = dict(self.model), self.issued

    @rule(private_band=st.booleans())
    def reopen(self, private_band):
        self.store = aw.Store.open(self.folder, private_band=private_band)
        self.store.verify()
        self.model, self.issued = dict(self.saved[0]), self.saved[1]
        self.gone = []

    @rule()
    def send(self):
        self.store = pickle.loads(pickle.dumps(self.store))

    @rule()
    def follow(self):
        self.follower.refresh()
        self.check(self.follower, self.saved[0])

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
        shutil.rmtree(self.folder)


@pytest.mark.parametrize("kind", ID_KINDS)
def test_a_store_agrees_with_a_dict(kind):
    run_state_machine_as_test(
        lambda: History(kind), settings=settings(max_examples=25, stateful_step_count=30)
    )
