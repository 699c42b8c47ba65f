"""Ids, arguments and errors on the GPU back end."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import adawidth_fast as aw
from adawidth_fast.gpu import backend, unchecked
from backends import DEVICE, INTERPRETED, KERNELS, Kernels
from vectors import embeddings, shortlists, true_scores

pytestmark = KERNELS
gpu = Kernels("store")
DOCS = np.array([[1, 0], [0, 1], [9, 9]], np.float16)
QUERY = [[1.0, 0.0]]


def test_integer_ids_go_in_and_come_out():
    store = aw.Store.build(DOCS, ids=[2**40, 7, 0])
    store.add([[2, 0]], ids=[7])  # replaces a row
    placed = gpu.place(store)
    for candidates in (gpu.argument([[7, -1, 0, 2**40]]), [[7, -1, 0, 2**40]]):
        found = aw.rerank(gpu.argument(QUERY), placed, candidates, 4)
        assert found.ids.tolist() == [[0, 7, 2**40, -1]]
    for unknown in (1, -2, 2**41):
        with pytest.raises(IndexError, match=rf"candidates\[0, 1\] is {unknown}, which is not in"):
            gpu.rerank(QUERY, placed, [[7, unknown]])
    assert gpu.rerank(QUERY, placed, [[1, 7]], 2, missing="skip").ids.tolist() == [[7, -1]]
    assert (7 in placed, 1 in placed, len(placed)) == (True, False, 3)


@pytest.mark.parametrize("spacing", [1, 2**32, 2**54 + 1])
def test_every_integer_id_is_found_and_no_other(spacing):
    ids = np.arange(500) * spacing
    store = aw.Store.build(np.arange(250.0)[:, None], ids=ids[::2])
    sums = gpu.score([[1.0]], gpu.place(store), ids[None], missing="skip")
    assert_array_equal(sums, aw.score([[1.0]], store, ids[None], missing="skip"))


def test_ids_survive_compaction_and_an_emptied_store():
    store = aw.Store.build(DOCS)
    store.remove([0])
    store.compact()
    assert gpu.rerank(QUERY, gpu.place(store), [[1, 2]], 2).ids.tolist() == [[2, 1]]
    store.remove([1, 2])
    assert gpu.rerank(QUERY, gpu.place(store), [[1]], 1, missing="skip").ids.tolist() == [[-1]]


def test_string_ids_go_in_and_come_out():
    placed = gpu.place(aw.Store.build(DOCS, ids=["a", "b", "ç"]))
    found = aw.rerank(gpu.argument(QUERY), placed, [["a", "ç"]], 3)
    assert found.ids.tolist() == [["ç", "a", None]]
    assert found.scores.device.type == DEVICE
    with pytest.raises(IndexError, match=r"candidates\[0, 0\] is 'z'"):
        gpu.rerank(QUERY, placed, [["z"]])
    assert aw.rerank(placed.prepare(QUERY[0]), placed, ["b", "a"], 1).ids.tolist() == ["a"]
    with pytest.raises(TypeError, match="string"):
        gpu.rerank(QUERY, placed, [[0]])


def test_langchain_skips_only_the_documents_that_a_copy_lacks():
    from langchain_core.documents import Document
    from langchain_core.embeddings import DeterministicFakeEmbedding

    from adawidth_fast.integrations.langchain import AdaWidthReranker

    model, names = DeterministicFakeEmbedding(size=8), ["a", "b", "c"]
    store = aw.Store.build(model.embed_documents(names), ids=names, metric="cosine")
    reranker = AdaWidthReranker(store=gpu.place(store), embeddings=model, missing="skip")
    store.remove(["c"])
    found = reranker.compress_documents([Document(name, id=name) for name in "zabc"], "b")
    assert [document.id for document in found] == ["b", "a"]


def test_a_saved_store_with_added_and_removed_rows(tmp_path):
    rows, queries = embeddings(60, 1, 260)
    store = aw.Store.build(rows[:30], path=tmp_path / "docs.aw")
    store.add(rows[30:])
    store.remove([0, 41])
    store.plans["short"] = aw.Prefix(16)
    placed, everyone = gpu.place(store), np.arange(60)[None]
    for plan in (None, "short"):
        found = gpu.rerank(queries, placed, everyone, 4, plan=plan, missing="skip")
        expected = aw.rerank(queries, store, everyone, 4, plan=plan, missing="skip")
        assert_array_equal(found.ids, expected.ids)
    with pytest.raises(IndexError, match=r"candidates\[0, 40\] is 41, which was removed"):
        gpu.rerank(queries, placed, everyone[:, 1:], 1)
    assert_array_equal(placed.to("cpu").ids, placed.ids)


def test_prepared_queries_and_numpy_arguments():
    rows, queries = embeddings(30, 2, 24)
    store, candidates = aw.Store.build(rows, width=20), shortlists(queries, rows, 9)
    placed = gpu.place(store)
    expected = aw.rerank(queries, store, candidates, 3)
    for asked in (queries, store.prepare(queries), placed.prepare(queries)):
        found = aw.rerank(asked, placed, candidates, 3)
        assert type(found.ids) is np.ndarray
        assert_array_equal(found.ids, expected.ids)
    prepared = placed.prepare(gpu.argument(queries[1]))
    assert prepared.values.shape == (20,)
    assert_allclose(gpu.rerank(prepared, placed, candidates[1], 3).scores, expected.scores[1], 1e-5)
    with pytest.raises(ValueError, match=r"queries\[0, 0\] is nan"):
        placed.prepare(gpu.argument(queries * np.nan))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_matrix_is_read_in_place_by_its_strides(dtype):
    rows, queries = embeddings(20, 1, 48)
    whole = torch.tensor(rows, dtype=dtype, device=DEVICE)
    candidates = np.array([[3, 9, 0]])
    for view in (whole[::2], whole[:, 1:17], whole[:, 8:24], whole[:, ::3], whole.T[:10]):
        asked = queries[:, : view.shape[1]]
        expected = true_scores(asked, view.double().cpu(), candidates)
        assert_allclose(gpu.score(asked, gpu.place(view), candidates), expected, atol=1e-6)


def test_cosine_takes_rows_whose_squares_leave_float32():
    rows = np.array([[3e-30, 4e-30], [4e30, 3e30], [0, 0]], np.float32)
    found = gpu.rerank(QUERY, gpu.place(rows, "cosine"), [[0, 1, 2]], 3, metric="cosine")
    assert_allclose(found.scores, [[0.8, 0.6, 0]], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_score_that_overflows_is_named():
    with pytest.raises(ValueError, match=r"the score of docs\[1\] overflows float32"):
        gpu.rerank([[1e20, 0]], gpu.place(np.array([[1, 0], [1e20, 0]], np.float32)), [[0, 1]])


def test_a_batch_in_parts_gives_the_same(monkeypatch):
    rows, queries = embeddings(50, 5, 130)
    placed, candidates = gpu.place(aw.Store.build(rows)), shortlists(queries, rows, 12)
    expected = gpu.rerank(queries, placed, candidates, 2)
    monkeypatch.setattr(backend, "SCRATCH_BYTES", 5000)
    found = gpu.rerank(queries, placed, candidates, 2)
    assert_array_equal(found.ids, expected.ids)
    assert_array_equal(found.scores, expected.scores)
    candidates[4, 3] = 50
    with pytest.raises(IndexError, match=r"candidates\[4, 3\] is 50"):
        gpu.score(queries, placed, candidates)


@pytest.mark.parametrize("plan", [None, aw.Prefix(9)], ids=["exact", "prefix"])
def test_calls_of_one_shape_each_read_their_own_arguments(plan):
    rows, queries = embeddings(40, 3, 130)
    store, candidates = aw.Store.build(rows), shortlists(queries, rows, 14)
    placed = gpu.place(store)
    for turn in range(3):
        asked, lists, matrix = queries[[turn]], candidates[[turn]], np.roll(rows, turn, axis=0)
        for ours, theirs in ((placed, store), (gpu.place(matrix), matrix)):
            found = gpu.rerank(asked, ours, lists, 2, plan=plan)
            assert_allclose(
                found.scores, aw.rerank(asked, theirs, lists, 2, plan=plan).scores, 1e-5
            )
    assert len(placed.backend.replays) == 1
    with pytest.raises(IndexError, match=r"candidates\[0, 0\] is"):
        gpu.rerank(asked, placed, lists + 40, 2, plan=plan)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_repeated_call_never_reads_an_earlier_calls_copy(dtype):
    docs = gpu.place(DOCS.astype(dtype))
    for query, best in (([1, -2], 0), ([-2, 1], 1)):
        assert gpu.rerank(np.array([query], dtype), docs, [[0, 1, 2]], 1).ids.tolist() == [[best]]
        assert gpu.rerank(np.array(query, dtype), docs, [0, 1, 2], 1).ids.tolist() == [best]


def test_unchecked_calls_take_a_bad_id_as_padding():
    docs = gpu.documents(DOCS)
    with unchecked():
        assert gpu.rerank(QUERY, docs, [[0, 2**40]], 2).ids.tolist() == [[0, -1]]
    assert gpu.rerank(QUERY, docs, [[0]], 1).ids.tolist() == [[0]]
    with pytest.raises(IndexError):
        gpu.rerank(QUERY, docs, [[3]])


class Foreign:
    """Another library's array on a GPU, which offers DLPack alone."""

    def __init__(self, values):
        self.tensor = gpu.argument(values)

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**({} if INTERPRETED else options))

    def __dlpack_device__(self):
        return (13, 0) if INTERPRETED else self.tensor.__dlpack_device__()  # managed memory


def test_other_libraries_arrays_are_read_in_place():
    docs, queries = Foreign(DOCS), Foreign(np.float32(QUERY))
    placed, candidates = gpu.place(docs), Foreign(np.uint32([[0, 1]]))
    docs.tensor[1, 0] = 5
    assert aw.rerank(queries, placed, candidates, 3).ids.tolist() == [[1, 0, -1]]
    assert aw.search(queries, placed, 2).ids.tolist() == [[2, 1]]
    with pytest.raises(IndexError, match=r"candidates\[0, 1\] is 4294967295"):
        aw.rerank(queries, placed, Foreign(np.uint32([[0, 2**32 - 1]])))
    on_cpu = torch.tensor([[2, 0]])
    assert aw.rerank(queries, placed, on_cpu, 1).ids.device.type == DEVICE


def test_arguments_of_the_wrong_kind():
    docs, elsewhere = gpu.documents(DOCS), torch.zeros(1, 2, device="meta")
    with pytest.raises(ValueError, match=f"queries is on meta but the documents are on {DEVICE}"):
        aw.rerank(elsewhere, docs, [[0]])
    with pytest.raises(ValueError, match="candidates is on meta"):
        aw.rerank(QUERY, docs, elsewhere.long())
    with pytest.raises(TypeError, match=r"candidates\[0, 0\] is 0.5"):
        gpu.rerank(QUERY, docs, [[0.5]])
    with pytest.raises(ValueError, match=r"queries has shape \(1, 1, 2\)"):
        gpu.rerank(np.zeros((1, 1, 2)), docs, [[0]])
    with pytest.raises(TypeError, match=r"docs has dtype torch\.int8"):
        gpu.rerank(QUERY, gpu.place(DOCS.astype(np.int8)), [[0]])
    with pytest.raises(ValueError, match="device='meta' is not a CUDA device"):
        aw.Store.build(DOCS).to("meta")


def test_without_a_gpu_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="install the NVIDIA driver and a CUDA build of torch"):
        aw.Store.build(DOCS).to("cuda")


def test_without_triton_the_error_says_what_to_install():
    script = (
        "import sys; sys.modules['triton'] = None; import adawidth_fast as aw; "
        "aw.Store.build([[1.0, 0.0]]).to('cuda')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=600)
    assert b"this needs triton, which is not installed; run `pip install '.[gpu]'`" in done.stderr
