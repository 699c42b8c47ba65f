import gzip
import os
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import pytrec_eval

from adawidth_fast import formats
from adawidth_fast.formats.beir import read_texts
from adawidth_fast.formats.parquet import ParquetVectors

QRELS = {"q1": {"d1": 2, "d,2": 0}, "q2": {"d1": 1}}


@pytest.fixture
def written(tmp_path):
    def write(content, name="file.txt"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        "q1 0 d1 2\nq1 0 d,2 0\nq2 0 d1 1\n",
        "# judged in May\n\nq1\t0  d1 2 \nq1 0\td,2 0\nq2 0 d1 1\nq2 0 d1 1",
        "query-id\tcorpus-id\tscore\nq1\td1\t2\nq1\td,2\t0\nq2\td1\t1\n",
        "\ufeffquery-id\tcorpus-id\tscore\r\nq1\td1\t2.0\r\nq1\td,2\t0\r\n\t\t\r\nq2\td1\t1\r\n",
        "q1\td1\t2\nq1\td,2\t0\nq2\td1\t1\n",
        "\tScore\tQuery ID\tdoc_id\n0\t2\tq1\td1\n1\t0\tq1\td,2\n2\t1\tq2\td1\n",
        'qid,docno,label\nq1,d1,2\nq1,"d,2",0\nqid,docno,label\nq2,d1,1\n',
        'qid, docno, label\nq1, d1, 2\nq1, "d,2", 0\nq2, d1, 1\n',
        "qid;docno;label;\nq1;d1;2;\nq1;d,2;0;\nq2;d1;1;\n",
        "q1\t 0 d1\t2\nq1\t 0 d,2\t0\nq2\t 0 d1\t1\n",
        "query-id\tcorpus-id\tscore\nq1\t 0 d1\t2\nq1\t 0 d,2\t0\nq2\t 0 d1\t1\n",
        "q1\t\td1\t2\nq1 d,2\t0\n\ufeffq2\td1 1\n",
        "#q 0 b 1\nq1 0 d1 2\n  #q2 0 b 1\nq1 0 d,2 0\n#\nq2 0 d1 1\n",
        'Judged, by us\n,,\n#,qid,docno,score,label\n0,q1,d1,9,2\n1,q1,"d,2",9,0\n2,q2,d1,9,1\n',
        'q1,0,d1,2\nq1,0,"d,2",0\n#q,0,b,1\nq2,0,d1,1\n',
        "q1 Q0 d1 2\nq1\t4.5 d,2\t0\nq2 1\td1 1\n",
        "# docno qid label\nd1 q1 2\nd,2 q1 0\nd1 q2 1\n",
        "# query document grade\nq1 0 d1 2\nq1 0 d,2 0\nq2 0 d1 1\n",
        "query-id\tcorpus-id\tscore\nq1 d1 2\nq1\t\td,2\t0\nq2 d1\t1\n",
        'qid,docno,label\n# he said, "hi\nq1,d1,2\nq1,"d,2",0\nq2,d1,1\n',
        '"q1"\t"d1"\t2\n"q1"\t"d,2"\t0\n"q2"\t"d1"\t1\n',
    ],
)
def test_qrels_are_read_as_people_save_them(written, text):
    assert formats.read_qrels(written(text)) == QRELS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("query-id\tcorpus-id\tscore\n", "is empty"),
        ("q1 d1\n", "line 1: found 2 fields, not 4 or 3"),
        ("q1 0 d1 1\nq1 d2 1\n", "line 2: found 3 fields, not 4"),
        ("q1\tdoc a\t1\n", "line 1: 'doc' is not 0 or Q0"),
        ("# docno qid label day\n5 1 1 9\n", "line 1: remove the #"),
        ("q1 0 d1 yes\n", "line 1: expected two ids and a grade.*'yes'"),
        ("q1 0 d1 0.5\n", "the grade is 0.5"),
        ("q1 0 d1 inf\n", "the grade is inf"),
        ("q1 0 d1 1\nq1 0 d1 2\n", "line 2: document 'd1' has grade 2 .* but 1"),
        ("q1 0 d1 1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_qrels_name_the_line(written, content, message):
    with pytest.raises(ValueError, match=message):
        formats.read_qrels(written(content))


@pytest.mark.parametrize(
    ("text", "query", "document"),
    [
        ("qid,docno,label\n1,0 A.D.,1\n", "1", "0 A.D."),
        ("query-id\tcorpus-id\tscore\n1\t0 A.D.\t1\n", "1", "0 A.D."),
        ("1\ta\u00a0b\t1\n", "1", "a\u00a0b"),
        ('qid,docno,label\n"#2",a,1\n', "#2", "a"),
        ("a,b Q0 Paris,_Texas 1\n", "a,b", "Paris,_Texas"),
        ("PAR1 0 a 1\n", "PAR1", "a"),
    ],
)
def test_odd_ids_stay_whole(written, text, query, document):
    assert formats.read_qrels(written(text)) == {query: {document: 1}}


def test_parquet_is_known_under_any_name(tmp_path):
    path = tmp_path / "docs.parquet.gzip"
    pq.write_table(pa.table({"v": [[1.0, 2.0]]}), path, compression="gzip")
    assert formats.read_vectors(path).tolist() == [[1, 2]]
    with pytest.raises(ValueError, match=r"is Parquet.*save it as CSV"):
        formats.read_run(path)
    (tmp_path / "parts.parquet").mkdir()
    with pytest.raises(ValueError, match="is a folder; join its parts"):
        formats.read_vectors(tmp_path / "parts.parquet")


RUN = {"q1": {"a": 2.5, "b": 1.0}, "q2": {"a": -3.0}}


@pytest.mark.parametrize(
    "text",
    [
        "q1 Q0 a 1 2.5 t x\nq1 Q0 b 2 1 t\nq2 Q0 a 1 -3 t x y\n",
        "q1\tQ0 a\t1 2.5\tt\nq1\tQ0 b\t2 1\tt\nq2\tQ0 a\t1 -3e0\tt\n",
        "q1,Q0,a,1,2.5,t\nq1,Q0,b,2,1,t\nq2,Q0,a,1,-3,t\n",
        "qid,docno,score\nq1,a,2.5\nq1,b,1\nq2,a,-3\n",
        "qid,docid,docno,rank,score,query\nq1,7,a,0,2.5,a b\nq1,8,b,1,1,a b\nq2,7,a,0,-3,\n",
        "query\tqid\tscore_0\tscore\tdocno\na, b\tq1\t9\t2.5\ta\nc\tq1\t9\t1\tb\nc\tq2\t9\t-3\ta",
        'qid,text,docno,score\nq1,"two\n\n# lines",a,2.5\nq1,,b,1\nq2,,a,-3\n',
        "qid,docno,rank,relevance_score\nq1,a,1,2.5\nq1,b,2,1\nq2,a,1,-3\n",
        "qid pid rank score\nq1\ta\t1\t2.5\nq1\tb\t2\t1\nq2\ta\t1\t-3\n",
        "# qid,docno,score\nq1,a,2.5\nq1,b,1\nq2,a,-3\n",
        'qid\ttext\tdocno\tscore\nq1\t"two\nlines"\ta\t2.5\nq1\t\tb\t1\nq2\t\ta\t-3\n',
        pytest.param(f"qid,docno,score,t\nq1,a,2.5,{'x' * 2**18}\nq1,b,1,\nq2,a,-3,", id="long"),
        "query,qid,docno,score\n#1(a b),q1,a,2.5\n#1(a b),q1,b,1\n# note\nc,q2,a,-3\n",
    ],
)
def test_runs_are_read_as_people_save_them(written, text):
    assert formats.read_run(written(text)) == RUN
    assert formats.read_run(written(gzip.compress(text.encode()), "run.trec.GZ")) == RUN


@pytest.mark.parametrize("header", ["", "qid\tpid\trank\n"])
def test_ranks_alone_keep_their_order(written, header):
    run = formats.read_run(written(f"{header}7\t30\t1\n7\t10\t2\n7\t30\t3\n8\t10\t1\n"))
    assert run == {"7": {"30": -1, "10": -2}, "8": {"10": -1}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "q a 12.5\nq b 3\n",
            "line 1: expected two ids and a rank.*'12.5'.* name the columns in a header",
        ),
        ("q a 2\nq b 1\n", "line 1: 2 is no next rank"),
        ("q a 1\nq b 0\nr a 1\nr b 0\n", "line 2: 0 is no next rank"),
        ("q a 1\nr a 3\n", "line 2: 3 is no next rank"),
        ("7\t30\t1\t25.3\n", "found 4 fields, not 6 or 3.* name the columns in a header"),
        ('qid\tquery\tdocno\tscore\n1\t"a\ta\t2\n2\tb"\tb\t2\n', "line 2: a quote opens here"),
        ("# query and document score from bm25\nq Q0 a 1 2.5 t\n", "line 1: remove the #"),
        ("q a 1\nq b 0.9\n", "line 2: expected two ids and a rank"),
        ("q Q0 two words 1 2.5 t\n", "line 1: found 7 fields, not 6"),
        ("q\tQ0\tdoc 7\t1\t2.5\tt\n", "line 1: found 7 fields, not 6"),
        ("qid,docno,score\nq,a,2,5\n", "line 2: found 4 fields, not 3"),
        ("q Q0 a 1 2.5 t\nqid,docno,score\nq,b,1\n", "line 2: found 1 fields"),
        ('qid,docno,score\nq,"a,2\nq,b,1\n', "line 2: unexpected end of data"),
        (gzip.compress(b"q Q0 a 1 2.5 t\n"), "ends in .gz"),
    ],
)
def test_a_run_that_could_be_misread_is_refused(written, content, message):
    with pytest.raises(ValueError, match=message):
        formats.read_run(written(content))


def test_a_gzipped_run_is_written_so_and_refused_when_cut(tmp_path):
    path = tmp_path / "run.gz"
    formats.write_run(path, RUN)
    whole = path.read_bytes()
    assert pytrec_eval.parse_run(gzip.decompress(whole).decode().splitlines()) == RUN
    path.write_bytes(whole[:-9])
    with pytest.raises(ValueError, match="is damaged"):
        formats.read_run(path)


def test_a_written_run_keeps_every_digit_and_trec_eval_reads_it(tmp_path):
    close = np.float32(0.1), np.nextafter(np.float32(0.1), np.float32(1))
    run = {"q1": {"a": float(close[0]), "b": float(close[1])}, "q2": {"é": -3.0}}
    path = tmp_path / "run.txt"
    formats.write_run(path, run, tag="mine")
    lines = path.read_text(encoding="utf-8").splitlines()
    assert [line.split()[2:4] for line in lines] == [["b", "1"], ["a", "2"], ["é", "1"]]
    assert formats.read_run(path) == pytrec_eval.parse_run(lines) == run


def test_a_name_with_a_space_is_refused_and_the_old_run_stays(written):
    path = written("q Q0 d 1 1.0 old\n")
    with pytest.raises(ValueError, match=r"'two words'.*single words"):
        formats.write_run(path, {"q": {"two words": 1.0}})
    with pytest.raises(ValueError, match="# starts a comment"):
        formats.write_run(path, {"#q": {"d": 1.0}})
    assert formats.read_run(path) == {"q": {"d": 1.0}}


def test_a_run_is_written_through_a_link_and_never_over_a_pipe(tmp_path):
    link, pipe, run = tmp_path / "link", tmp_path / "pipe", {"q": {"d": 1.0}}
    link.symlink_to("run.txt")
    formats.write_run(link, run)
    assert formats.read_run(tmp_path / "run.txt") == run
    os.mkfifo(pipe)
    with pytest.raises(OSError, match="a device or a pipe"):
        formats.write_run(pipe, run)
    assert pipe.is_fifo()


def test_a_repeated_hit_keeps_its_best_score(written):
    assert formats.read_run(written("q Q0 d 1 2.5 t\nq Q0 d 2 1 t\n")) == {"q": {"d": 2.5}}


@pytest.mark.parametrize("text", ["007\na b\n", "\ufeffdoc_id\r\n007 \r\n\r\na b", '"007"\n"a b"'])
def test_ids_in_text_stay_strings(written, text):
    assert formats.read_ids(written(text), 2) == ["007", "a b"]


def test_ids_in_npy_keep_their_type(tmp_path):
    for saved, read in [([7, 3], [7, 3]), ([["a"], ["b"]], ["a", "b"]), ([b"a", b"b"], ["a", "b"])]:
        np.save(tmp_path / "ids.npy", saved)
        assert formats.read_ids(tmp_path / "ids.npy", 2) == read


def test_ids_must_match_the_rows(written):
    with pytest.raises(ValueError, match="has 3 ids but there are 2 vectors"):
        formats.read_ids(written("a\nb\nc\n"), 2)
    with pytest.raises(ValueError, match="the id 'a' 2 times"):
        formats.read_ids(written("a\na\n"), 2)


def test_vectors_are_mapped_in_any_layout(tmp_path):
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    for saved in (matrix, np.asfortranarray(matrix), matrix.astype(">f8"), matrix[:, None]):
        np.save(tmp_path / "x.npy", saved)
        read = formats.read_vectors(tmp_path / "x.npy")
        assert isinstance(read, np.memmap)
        np.testing.assert_array_equal(read, matrix)
    np.savez_compressed(tmp_path / "x.npz", matrix)
    np.testing.assert_array_equal(formats.read_vectors(tmp_path / "x.npz"), matrix)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}], object), "pickled objects"),
        (np.array([["a"]]), "holds <U1 values"),
        (np.ones((2, 8), np.uint8), "holds uint8 values"),
        (np.ones((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.ones((0, 4)), r"shape \(0, 4\)"),
    ],
)
def test_arrays_that_are_not_vectors_are_refused(tmp_path, array, message):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(ValueError, match=message):
        formats.read_vectors(tmp_path / "x.npy")


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_file_cut_anywhere_is_refused(tmp_path, save):
    path = tmp_path / "x"
    with path.open("wb") as file:
        save(file, np.ones((3, 4), np.float32))
    whole = path.read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"cut short|not a NumPy file"):
            formats.read_vectors(path)


def test_a_data_set_is_read_and_its_qrels_are_checked(tmp_path):
    path, docs = tmp_path / "set.npz", np.eye(3, dtype=np.float16)
    np.savez(path, docs=docs, doc_ids=list("abc"), test_queries=docs[:2], test_qrels=[[1, 2, 1]])
    data = formats.read_npz(path)
    assert (data.doc_ids, data.train, data.test.qrels) == (list("abc"), None, {1: {2: 1}})
    np.savez(path, docs=docs, test_queries=docs[:2], test_qrels=[[1, 3, 1]])
    with pytest.raises(ValueError, match=r"row \[1, 3, 1\], but there are 2 queries and 3 doc"):
        formats.read_npz(path)


def test_judgements_of_unknown_names_are_counted():
    with pytest.warns(UserWarning, match=r"1 judgements of unknown queries .*'q2'.* 1 .* doc"):
        assert formats.qrels_by_row(QRELS, ["q0", "q1"], ["d1"]) == {1: {0: 2}}
    with pytest.raises(ValueError, match="has only 3 judgements of unknown documents"):
        formats.qrels_by_row(QRELS, ["q1", "q2"], range(5))


def test_beir_texts_join_title_and_text(written):
    lines = '{"_id": "a", "title": "T", "text": "x\u2028y"}\n\n{"id": 7, "title": null, "text": ""}'
    assert read_texts(written(lines)) == {"a": "T x\u2028y", "7": ""}
    for bad, message in [("{", "line 1 is not JSON"), ('{"text": "x"}', "lacks an `_id`")]:
        with pytest.raises(ValueError, match=message):
            read_texts(written(bad))


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_several_saves_into_one_file_are_refused(tmp_path, save):
    with (tmp_path / "x").open("wb") as file:
        save(file, np.ones((3, 4)))
        size = file.tell()
        save(file, np.ones((3, 4)))
    with pytest.raises(ValueError, match=f"has {size} extra bytes"):
        formats.read_vectors(tmp_path / "x")


def test_a_data_set_may_have_documents_alone(tmp_path):
    np.savez(tmp_path / "set.npz", docs=np.eye(2))
    docs, *rest = formats.read_npz(tmp_path / "set.npz")
    assert (docs.tolist(), rest) == ([[1, 0], [0, 1]], [None] * 3)


def test_ids_name_rows_by_position():
    queries, docs = pd.Series(["q2", "q1"], index=[1, 0]), pa.array(["d,2", "d1"])
    assert formats.qrels_by_row(QRELS, queries, docs) == {1: {1: 2, 0: 0}, 0: {1: 1}}


MATRIX = np.arange(6000, dtype=np.float32).reshape(3000, 2)


@pytest.mark.parametrize(
    "column",
    [
        pa.array(MATRIX.tolist()),
        pa.array(list(MATRIX), pa.list_(pa.float32(), 2)),
        pa.FixedShapeTensorArray.from_numpy_ndarray(MATRIX),
    ],
)
def test_parquet_is_read_in_batches_with_its_ids(tmp_path, column):
    path, ids = tmp_path / "x.parquet", [uuid.UUID(int=row << 64) for row in range(3000)]
    uuids = pa.array([id_.bytes for id_ in ids], pa.uuid())
    table = pa.table({"tokens": [[1]] * 3000, "v": column, "n": range(3000), "u": uuids})
    pq.write_table(table, path, row_group_size=1700)
    file = ParquetVectors(path)
    assert max(map(len, file)) < 1700
    np.testing.assert_array_equal(formats.read_vectors(path), MATRIX)
    np.testing.assert_array_equal(file.matrix(1500), MATRIX[:1500])
    assert file.ids("n").tolist() == list(range(3000))
    assert file.ids("u").tolist() == list(map(str, ids))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"v": [*MATRIX, None]}, r"x.parquet: v\[3000\] is null"),
        ({"v": [*MATRIX[:2048], *MATRIX[:9, :1]]}, "2 in row 0 and 1 in row 2048"),
        (
            {"a": [[1.0]], "b": [[1.0]]},
            r"2 columns of lists of floats among \['a', 'b'\].*--column",
        ),
        ({"text": ["a"]}, "0 columns of lists"),
        ({"v": pa.array([], pa.list_(pa.float32()))}, "has no rows"),
        ({"v": [[1.0]]}, r"no column 'id'; it has \['v'\]"),
        ({"v": [[1.0]] * 2, "id": [1, None]}, r"id\[1\] is null"),
        ({"v": [[1.0]], "id": [1.0]}, "id holds double"),
    ],
)
def test_bad_parquet_is_named(tmp_path, columns, message):
    path = tmp_path / "x.parquet"
    pq.write_table(pa.table(columns), path)
    with pytest.raises(ValueError, match=message):
        formats.read_vectors(path), ParquetVectors(path).ids("id")
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(ValueError, match="not a Parquet file, or is damaged"):
        formats.read_vectors(path)
