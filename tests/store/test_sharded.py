"""ShardedStore on a real local Ray cluster, against one Store."""

import os
import pickle
import shutil
import signal
from contextlib import suppress

import numpy as np
import pytest
from store_checks import FIXTURE_NAMES, FORMAT_1, documents

import adawidth_fast as aw
from adawidth_fast.cli import main
from adawidth_fast.distributed import ShardedStore, ShardUnavailable
from adawidth_fast.distributed.cluster import Actors
from adawidth_fast.evaluation import recall
from adawidth_fast.storage import encoding
from vectors import embeddings, shortlists

ray = pytest.importorskip("ray")

DOCS, QUERIES = embeddings(2000, 1500, 256)
DOCS[1000:1010] = DOCS[3]  # ties across the shards
CANDIDATES = shortlists(QUERIES, DOCS)
NAMES = np.array([f"doc {number}" for number in range(2000, 0, -1)], object)


@pytest.fixture(scope="module", autouse=True)
def local_cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        yield
        ray.shutdown()


@pytest.fixture(scope="module")
def numbered():
    """Built from batches of odd sizes, in several pieces."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "_VALUES_AT_ONCE", 200 * 256)
        batches = np.split(DOCS, [1, 1, 500, 1313])
        one, sharded = aw.Store.build(batches), ShardedStore.build(iter(batches), shards=3)
    with sharded:
        yield one, sharded
    assert not sharded.path.exists()


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    options = {"ids": NAMES, "metric": "cosine", "width": 200}
    with ShardedStore.build(DOCS, 2, path=tmp_path_factory.mktemp("named"), **options) as sharded:
        yield aw.Store.build(DOCS, **options), sharded


@pytest.fixture(params=["numbered", "named"])
def stores(request):
    return request.getfixturevalue(request.param)


def assert_same(stores, call):
    expected, found = map(call, stores)
    assert type(found) is type(expected)
    np.testing.assert_equal(found, expected)
    assert [np.shape(part) for part in found] == [np.shape(part) for part in expected]


@pytest.mark.parametrize("plan", [aw.Exact(), aw.Prefix(64)])
@pytest.mark.parametrize("k", [1, 5, 300])
def test_results_are_those_of_one_store(stores, plan, k):
    ids, queries = stores[0].ids, QUERIES[:20]
    ragged = [[ids[7], -1, ids[7], ids[1]], [], list(ids[1009:999:-1])]
    for asked, candidates in (
        (queries, ids[CANDIDATES[:20]]),
        (DOCS[3], ids),
        (queries[:3], ragged),
        (queries[:2], [[], []]),
        (queries[:0], []),
        (stores[0].prepare(queries), ids[CANDIDATES[:20]]),
    ):
        assert_same(stores, lambda store: aw.rerank(asked, store, candidates, k, plan=plan))  # noqa: B023
    for allow in None, ids[995:1020], stores[0].subset(ids[::3]), []:
        assert_same(stores, lambda store: aw.search(DOCS[:5], store, k, plan, allow))  # noqa: B023


def test_scores_and_costs_are_those_of_one_store(stores):
    candidates = stores[0].ids[CANDIDATES[:4, :50]]
    candidates[1, 5:], candidates[2, 1] = -1, candidates[2, 0]
    assert_same(stores, lambda store: aw.score(QUERIES[:4], store, candidates, start=8, stop=99))
    assert_same(stores, lambda store: aw.score(QUERIES[0], store, candidates[1]))
    assert_same(
        stores,
        lambda store: aw.explain(QUERIES[:4], store, candidates, plan=aw.Prefix(64)).mean_width,
    )


def test_torch_in_gives_torch_out(numbered):
    torch = pytest.importorskip("torch")
    one, many = (aw.rerank(torch.tensor(QUERIES[:2]), store, CANDIDATES[:2]) for store in numbered)
    assert torch.equal(one.scores, many.scores) and torch.equal(one.ids, many.ids)


def test_a_cascade_keeps_its_recall(numbered):
    one, sharded = numbered
    exact = aw.rerank(QUERIES[500:], one, CANDIDATES[500:]).ids

    def recall_of(store, plan):
        return recall(
            aw.rerank(QUERIES[500:], store, CANDIDATES[500:], plan=plan).ids, exact
        ).mean()

    fitted = aw.Cascade.fit(one, QUERIES[:500], CANDIDATES[:500], recall=0.9, widths=(32, 64))
    assert recall_of(sharded, fitted) >= recall_of(one, fitted) > 0.89
    fitted = aw.Cascade.fit(sharded, QUERIES[:500], CANDIDATES[:500], recall=0.99, widths=(16,))
    assert recall_of(sharded, fitted) >= 0.988


def test_it_cannot_be_pickled(numbered):
    with pytest.raises(TypeError, match=r"ShardedStore\.open"):
        pickle.dumps(numbered[1])


def test_a_router_is_refused(numbered):
    pytest.importorskip("sklearn")
    router = aw.Router.fit(numbered[0], QUERIES[:100], CANDIDATES[:100])
    with pytest.raises(ValueError, match="a Router cannot be sharded"):
        aw.rerank(QUERIES[0], numbered[1], CANDIDATES[0], plan=router)


def process_of(actor):
    return ray.get(actor.__ray_call__.remote(lambda _: os.getpid()))


def test_a_killed_actor_comes_back_and_a_lost_shard_is_an_error(named, tmp_path):
    sharded = named[1]
    os.kill(process_of(sharded.actors[1]), signal.SIGKILL)
    assert_same(named, lambda store: aw.rerank(QUERIES[0], store, NAMES))

    shutil.move(sharded.path / "shard-1", tmp_path / "kept")
    ray.kill(sharded.actors[1])
    with pytest.raises(ray.exceptions.RayActorError):
        while process_of(sharded.actors[1]):
            pass
    with pytest.raises(FileNotFoundError, match=r"no store at .*shard-1"):
        aw.rerank(QUERIES[0], sharded, NAMES)
    shutil.copytree(sharded.path / "shard-0", sharded.path / "shard-1")
    with pytest.raises(ValueError, match="shard-1 is not the part"):
        aw.search(QUERIES[0], sharded)
    shutil.rmtree(sharded.path / "shard-1")
    shutil.move(tmp_path / "kept", sharded.path / "shard-1")
    assert_same(named, lambda store: aw.rerank(QUERIES[0], store, NAMES))


def test_a_shard_that_hangs_is_an_error(named, monkeypatch):
    monkeypatch.setattr(named[1]._actors, "_timeout", 0.2)
    os.kill(process := process_of(named[1].actors[0]), signal.SIGSTOP)
    try:
        with pytest.raises(ShardUnavailable, match=r"shard 0 .* took over timeout=0\.2"):
            aw.rerank(QUERIES[0], named[1], NAMES)
    finally:
        os.kill(process, signal.SIGCONT)


def test_a_saved_sharded_store_reopens_with_its_plans(named):
    one, sharded = named
    one.plans["short"] = sharded.plans["short"] = aw.Prefix(8)
    sharded.save()
    with ShardedStore.open(sharded.path) as reopened:
        reopened.verify()
        assert_same((one, reopened), lambda store: aw.search(QUERIES[0], store, plan="short"))
    with pytest.raises(ValueError, match="closed"):
        aw.search(QUERIES[0], reopened)
    with pytest.raises(FileExistsError, match="build into a new path"):
        ShardedStore.build(DOCS, 2, path=sharded.path)


@pytest.mark.parametrize(
    ("docs", "shards", "message"),
    [
        (np.where(np.arange(9)[:, None] == 7, 1e9, DOCS[:9]), 2, r"docs\[7\] reaches"),
        (DOCS[:9] * 1e-12, 1, "underflow fp16"),
        (DOCS, 0, "shards=0"),
    ],
)
def test_a_failed_build_leaves_nothing(docs, shards, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        ShardedStore.build(docs, shards, path=tmp_path / "store")
    assert not os.listdir(tmp_path)


def test_an_actor_lost_during_a_build_fails_it(tmp_path, monkeypatch):
    submit = Actors.submit

    def after_a_kill(actors, shard, method, *arguments):
        if method == "finish":
            os.kill(process_of(actors.handles[shard]), signal.SIGKILL)
        return submit(actors, shard, method, *arguments)

    monkeypatch.setattr(Actors, "submit", after_a_kill)
    with pytest.raises(ShardUnavailable, match="lost its actor"):
        ShardedStore.build(DOCS, 1, path=tmp_path / "store")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1, "version": 2, "ids": 0, "shards": []}'])
def test_a_damaged_list_of_shards(text, tmp_path):
    (tmp_path / "shards.json").write_text(text)
    with pytest.raises(ValueError, match=r"shards\.json is"):
        ShardedStore.open(tmp_path)


def test_shards_of_format_1_open_and_upgrade(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "shards", tmp_path / "shards")
    docs = documents(range(7))
    for upgraded in False, True:
        with ShardedStore.open(folder) as sharded:
            sharded.verify()
            assert sharded.ids.tolist() == FIXTURE_NAMES
            assert (sharded.backend.traits.sketch is not None) == upgraded
            for plan in None, "prefix", "cascade":
                hits = aw.rerank(docs[5] + docs[2] / 2, sharded, FIXTURE_NAMES, 2, plan=plan)
                assert hits.ids.tolist() == [FIXTURE_NAMES[5], FIXTURE_NAMES[2]]
        with pytest.raises(SystemExit, match="0"):
            main(["upgrade", str(folder)])


def test_the_local_cluster_keeps_to_this_machine(numbered):
    psutil = pytest.importorskip("psutil")
    addresses = set()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "ray" in (command := " ".join(process.cmdline())):
                assert "dashboard/dashboard.py" not in command
                addresses |= {link.laddr.ip for link in process.net_connections() if link.laddr}
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
