import json
from dataclasses import replace

import numpy as np
import pytest
from store_checks import ID_KINDS

import adawidth_fast as aw
from vectors import embeddings, shortlists, unit

DOCS, QUERIES = embeddings(2000, 800, 128)
OTHER_DOCS, OTHER_QUERIES = embeddings(2000, 400, 128, seed=1)


def test_more_rows_of_the_same_kind_are_no_drift():
    store = aw.Store.build(DOCS[:1000])
    store.add(DOCS[1000:])
    report = store.drift()
    assert report.ok and "No drift found" in str(report)
    rows = store.vectors().astype(np.float64)
    assert report.share_now == pytest.approx(np.square(rows[:, :32]).sum() / 2000, abs=1e-3)
    assert json.loads(json.dumps(report.as_dict()))["ok"] is True


def test_an_adapter_that_packs_less_on_purpose_is_no_drift():
    report = aw.Store.build(DOCS, adapter=aw.Adapter.fit(DOCS, reflections=4)).drift()
    assert report.ok and report.share_after_refit > report.share_now + 0.1


def test_a_few_rows_of_another_model_are_noticed():
    store = aw.Store.build(DOCS)
    store.add(OTHER_DOCS[:100])
    assert "The newest rows are unlike the rest" in str(store.drift())


def test_too_few_rows_are_not_judged():
    report = aw.Store.build(DOCS[:0]).drift(QUERIES[:3])
    assert report.share_now is None and "takes 200 rows" in str(report)


@pytest.mark.parametrize("kind", ID_KINDS)
@pytest.mark.parametrize("metric", ["ip", "cosine"])
def test_a_refit_mends_a_drifted_adapter(kind, metric, tmp_path):
    store = aw.Store.build(DOCS, metric=metric, ids=ID_KINDS[kind](range(2000)))
    store.plans["short"] = aw.Prefix(32)
    store.plans["fast"] = aw.Cascade.fit(store, QUERIES[:20], recall=0.9)
    store.remove(store.ids[:1900])
    store.add(OTHER_DOCS, ID_KINDS[kind](range(2000, 4000)))
    adapter, removal, plan = store.drift().findings
    assert "plans['fast'] runs as Exact: the store has changed" in plan
    assert "store.refit()" in adapter and "store.compact()" in removal

    refitted = store.refit(path=tmp_path if metric == "ip" else None)
    (plan,) = refitted.drift().findings
    assert "fitted with adapter" in plan and sorted(refitted.plans) == ["fast", "short"]
    assert refitted.ids.tolist() == store.ids.tolist() and refitted.id_kind == kind
    scores = aw.score(OTHER_QUERIES[0], refitted, store.ids[100:])
    np.testing.assert_allclose(scores, OTHER_DOCS @ OTHER_QUERIES[0], atol=5e-4)


def test_a_refit_in_place_reaches_readers_and_writers(tmp_path):
    store = aw.Store.build(DOCS[:300], ids=range(300), path=tmp_path)
    earlier, later = aw.Store.open(tmp_path), aw.Store.open(tmp_path)
    earlier.add(DOCS[300], 300)
    earlier.save()
    later.add(DOCS[301], 301)
    identity = aw.Adapter.identity(128)
    assert store.refit(adapter=identity, path=tmp_path) is store
    later.save()
    assert earlier.refresh() and earlier.adapter.fingerprint == identity.fingerprint
    np.testing.assert_allclose(earlier.vectors(range(302)), DOCS[:302], atol=5e-4)


def test_a_truncated_store_cannot_be_refitted():
    with pytest.raises(ValueError, match="kept 64 of 128 coordinates"):
        aw.Store.build(DOCS, width=64).refit()


def test_plans_are_judged_on_recent_queries():
    pytest.importorskip("sklearn")
    store, candidates = aw.Store.build(DOCS), shortlists(QUERIES, DOCS)
    sample = store, QUERIES[:400], candidates[:400]
    store.plans["cascade"] = aw.Cascade.fit(*sample, recall=0.95, widths=(32,))
    store.plans["router"] = aw.Router.fit(*sample, mean_width=40, widths=(16, 64, 128))
    alike = store.drift(QUERIES[400:], candidates[400:])
    assert alike.ok and alike.plans["cascade"].recall == pytest.approx(0.95, abs=0.02)

    in_the_tail = unit(
        QUERIES[400:]
        + 30 * OTHER_QUERIES @ store.adapter.matrix[:, 32:] @ store.adapter.matrix[:, 32:].T
    )
    unlike = store.drift(in_the_tail, candidates[400:])
    assert not unlike.plans["router"].ok and "call Router.fit" in str(unlike)
    store.plans["cascade"] = replace(store.plans["cascade"], factors=(0.0,))
    assert "plans['cascade'] misses its target" in str(store.drift(QUERIES[400:]))
