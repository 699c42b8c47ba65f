import subprocess
import sys

import numpy as np
import pytest
import torch

import adawidth_fast as aw
from adawidth_fast._util.qrels import ndcg
from adawidth_fast.adapter.training import sample, trainer
from adawidth_fast.adapter.training.descent import descend
from adawidth_fast.adapter.training.examples import TrainingBatch
from adawidth_fast.adapter.training.loss import Loss
from adawidth_fast.adapter.training.reflections import first_columns
from adawidth_fast.adapter.training.settings import LossWeights
from vectors import unit

DIM, WIDTH, TRAINING = 40, 8, 300


def task():
    """Queries ignore the documents' loudest directions, which misleads the eigenvectors."""
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.standard_normal((DIM, DIM)))[0]
    docs = rng.standard_normal((500, DIM)) * np.repeat([1.3, 1, 0.2], [8, 8, 24])
    queries = docs * np.repeat([0, 1, 0], [8, 8, 24]) + 0.2 * rng.standard_normal(docs.shape)
    return unit(docs @ basis).astype(np.float32), unit(queries @ basis).astype(np.float32)


DOCS, QUERIES = task()
QRELS = {i: {i: 1} for i in range(TRAINING)}


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def train(docs=DOCS, queries=QUERIES[:TRAINING], qrels=QRELS, **options):
    options = {"widths": [WIDTH], "steps": 8, "learning_rate": 0.03, **options}
    return aw.Adapter.train(docs, queries, qrels, **options)


def unseen_ndcg(adapter, metric="ip"):
    store = aw.Store.build(DOCS, adapter=adapter, metric=metric)
    ids = aw.search(QUERIES[TRAINING:], store, plan=aw.Prefix(WIDTH)).ids
    return ndcg(ids, {i: {TRAINING + i: 1} for i in range(len(ids))}).mean()


def test_compact_form_equals_the_explicit_product():
    vectors = np.random.default_rng(1).standard_normal((6, 11))
    vectors[3] = 0
    product = np.eye(11)
    for v in vectors[vectors.any(1)]:
        product = product @ (np.eye(11) - 2 * np.outer(v, v) / (v @ v))
    np.testing.assert_allclose(first_columns(torch.tensor(vectors), 9), product[:, :9], atol=1e-12)


def test_torch_and_the_native_rotation_agree():
    adapter = aw.Adapter.fit(DOCS, reflections=13)
    columns = first_columns(torch.tensor(adapter.vectors), DIM)
    np.testing.assert_allclose(columns, adapter.matrix, atol=1e-5)


def small_batch():
    torch.manual_seed(0)
    queries, docs, synthetic = (torch.randn(n, 7, dtype=torch.float64) for n in (3, 14, 2))
    grades = torch.zeros(3, 14, dtype=torch.float64)
    grades[[0, 0, 1, 2], [0, 5, 1, 2]] = torch.tensor([1, 0.5, 1, 1], dtype=torch.float64)
    docs[13] = docs[12]
    return TrainingBatch(
        queries, docs, torch.arange(14) == 13, grades, torch.tensor([4, 9]), synthetic
    )


@pytest.mark.parametrize("metric", ["ip", "cosine"])
def test_gradients_match_finite_differences(metric):
    batch = small_batch()
    vectors = torch.randn(4, 7, dtype=torch.float64, requires_grad=True)
    loss = Loss((2, 5), metric, LossWeights(), batch, first_columns(vectors, 5).detach())

    def value(vectors, sharpness):
        loss.sharpness = sharpness
        return loss(first_columns(vectors, 5), batch)

    assert torch.autograd.gradcheck(value, (vectors, loss.sharpness))


def test_contrastive_term_is_the_graded_cross_entropy_over_distinct_documents():
    batch, projection = small_batch(), torch.eye(7, 3, dtype=torch.float64)
    loss = Loss((3,), "ip", LossWeights(1, 0, 0, 0, 0), batch, projection)
    logits = batch.queries[:, :3] @ batch.docs[:13, :3].T * loss.sharpness[0, 0].exp()
    shares = batch.grades[:, :13] / batch.grades.sum(1, keepdim=True)
    torch.testing.assert_close(
        loss(projection, batch), torch.nn.functional.cross_entropy(logits, shares)
    )


@pytest.mark.parametrize("term", LossWeights._fields)
def test_every_weight_moves_the_gradient(term):
    def gradient(weights):
        batch, projection = small_batch(), torch.eye(7, 3, dtype=torch.float64, requires_grad=True)
        loss = Loss((3,), "cosine", weights, batch, projection.detach())
        return torch.autograd.grad(loss(projection, batch), projection)[0]

    assert not torch.allclose(gradient(LossWeights()), gradient(LossWeights(**{term: 0})))


@pytest.mark.parametrize(
    ("qrels", "options"),
    [
        (QRELS, {"metric": "cosine"}),
        (None, {"metric": "ip"}),
        (QRELS, {"metric": "ip", "reflections": 7}),
        pytest.param(
            QRELS,
            {"metric": "cosine", "device": "cuda"},
            marks=[
                pytest.mark.gpu,
                pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
            ],
        ),
    ],
)
def test_training_beats_the_closed_form_and_stays_orthogonal(qrels, options):
    adapter, metric = train(qrels=qrels, steps=80, **options), options["metric"]
    assert unseen_ndcg(adapter, metric) > unseen_ndcg(aw.Adapter.fit(DOCS), metric) + 0.3
    assert adapter.reflections == options.get("reflections", DIM)
    matrix = adapter.matrix.astype(np.float64)
    np.testing.assert_allclose(matrix.T @ matrix, np.eye(DIM), atol=1e-5)


def test_each_band_is_ordered_by_energy():
    energy = np.square(train(widths=[WIDTH, 16]).transform(DOCS)).mean(0)
    for band in np.split(energy, [WIDTH, 16]):
        assert (np.diff(band) < 1e-4).all()


def test_the_seed_decides_the_result():
    assert train(seed=1).fingerprint == train(seed=1).fingerprint != train(seed=2).fingerprint


def test_a_result_that_validates_worse_gives_way_to_the_start(monkeypatch):
    def wreck(rates, *_):
        rates[0][0].detach().normal_(generator=torch.Generator().manual_seed(0))

    monkeypatch.setattr(trainer, "descend", wreck)
    docs = unit(DOCS * np.repeat([1, 0.01], [WIDTH, DIM - WIDTH])).astype(np.float32)
    np.testing.assert_allclose(
        abs(train(docs, docs[:TRAINING]).matrix[:, :WIDTH]),
        abs(aw.Adapter.fit(docs).matrix[:, :WIDTH]),
        atol=0.01,
    )


def test_descent_stops_early_and_keeps_the_best():
    x, batches, seen = torch.zeros(1, requires_grad=True), iter(range(800)), []

    def validate():
        seen.append(x.item())
        return -abs(x.item() - 1)

    descend([(x, 0.01)], lambda _: -x.sum(), batches, validate, 800, False)
    assert x.item() == min(seen, key=lambda value: abs(value - 1)) != seen[-1]
    assert next(batches) < 800


def test_progress_bar(capsys):
    train(progress=True)
    assert "ndcg=" in capsys.readouterr().err
    train()
    assert capsys.readouterr().err == ""


def test_serving_needs_no_torch(tmp_path):
    train().save(tmp_path / "adapter")
    program = (
        "import sys; sys.modules['torch'] = None; import adawidth_fast as aw, numpy as np;"
        "adapter = aw.Adapter.load(sys.argv[1]); docs = np.eye(adapter.dim);"
        "assert aw.rerank(docs[3], aw.Store.build(docs, adapter=adapter), [1, 3], 1).ids == [3]"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "adapter"], check=True, timeout=600)


def test_scale_tensors_and_grad_mode_do_not_matter():
    expected = train(metric="cosine").fingerprint
    docs, queries = torch.tensor(DOCS * 2.0**70), torch.tensor(QUERIES[:TRAINING] * 2.0**-70)
    with torch.inference_mode():
        assert train(docs, queries, metric="cosine").fingerprint == expected


@pytest.mark.parametrize(
    ("docs", "queries"),
    [
        (DOCS[:2], QUERIES[:10]),
        (DOCS[:, :1], QUERIES[:, :1]),
        (DOCS * 0, QUERIES),
        (DOCS, QUERIES * 0),
        (np.ones((30, 5)), np.ones((30, 5))),
    ],
)
def test_degenerate_data_still_gives_a_rotation(docs, queries):
    matrix = aw.Adapter.train(docs, queries, metric="cosine", steps=2).matrix
    np.testing.assert_allclose(matrix.T @ matrix, np.eye(docs.shape[1]), atol=1e-5)


def test_a_large_corpus_is_sampled_around_its_labels(monkeypatch):
    monkeypatch.setattr("adawidth_fast.adapter.closed_form.SAMPLE_VALUES", 0)
    docs = unit(np.random.default_rng(0).standard_normal((20_000, 4)))
    qrels = {i: {i * 400: 2, 19_999: 1} for i in range(40)}
    drawn = sample.draw_sample(docs, docs[:16_000:400], qrels, "cosine", 0)
    assert len(drawn.docs) < 4200
    np.testing.assert_allclose(drawn.docs[drawn.relevant[:, 0]], drawn.queries, atol=1e-6)
    np.testing.assert_array_equal(drawn.grades[:, :3], [[1, 0.5, 0]] * 40)


def test_queries_without_a_positive_are_counted():
    with pytest.warns(UserWarning, match="2 of 300 queries have no positive"):
        train(qrels={**QRELS, 0: {}, 1: {1: 0}})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"docs": DOCS[:0]}, "there are 0 and 300"),
        ({"queries": QUERIES[:3]}, "10 queries, but there are 500 and 3"),
        ({"queries": QUERIES[:, :5]}, "queries have 5 dimensions but docs have 40"),
        ({"docs": np.where(np.arange(500)[:, None] == 7, np.nan, DOCS)}, r"docs\[7, 0\] is nan"),
        ({"qrels": {0: {500: 1}}}, "names document 500"),
        ({"qrels": {0: {"a": 1}}}, "names document 'a'"),
        ({"qrels": {}}, "no positive grade"),
        ({"metric": "l1"}, "metric='l1'"),
        ({"widths": [8, 41]}, "width=41 exceeds"),
        ({"widths": [16, 8]}, "must ascend"),
        ({"reflections": 41}, "reflections=41 exceeds"),
        ({"steps": 0}, "steps=0"),
        ({"learning_rate": float("nan")}, "learning_rate=nan"),
        ({"loss_weights": {"rank": 1}}, "keys among contrastive"),
        ({"loss_weights": {"contrastive": 0, "scores": 0, "geometry": 0}}, "leaves no loss"),
        ({"device": "cuda:99"}, "device='cuda:99' is not available"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        train(**arguments)
