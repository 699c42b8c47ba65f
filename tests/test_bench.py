import numpy as np
import pytest

from adawidth_fast.bench import Workload, headline, synthetic
from adawidth_fast.cli import main


def test_every_exact_contender_is_right_and_a_wrong_one_is_caught():
    work = Workload.of(*synthetic(500, 200, 256), rows=1500, depth=100)
    lines = {line.name: line for line in headline(work, batch=30, rounds=1)}
    lossy = {"Cascade, 0.99", "Router, 96", "Prefix(64)"}
    assert len(lines) == 11
    assert all(line.recall == 1 for name, line in lines.items() if name not in lossy)
    assert 0.5 < lines["Prefix(64)"].recall < 1
    assert lines["Prefix(64)"].bytes_read == 100 * 128
    best_first = work.candidates(shuffled=False)
    assert work.recall(best_first[:, -10:], best_first) == 0


def test_the_command_takes_a_users_vectors(tmp_path, capsys):
    docs, queries = synthetic(300, 200, 48)
    np.save(tmp_path / "docs.npy", docs)
    np.save(tmp_path / "queries.npy", queries)
    arguments = ["bench", str(tmp_path / "docs.npy"), "--rows", "600", "--depth", "20"]
    with pytest.raises(SystemExit, match="1"):
        main(arguments)
    assert "holds no queries; pass some with --queries" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                *arguments,
                "--queries",
                str(tmp_path / "queries.npy"),
                "--plot",
                str(tmp_path / "a.svg"),
            ]
        )
    assert "<svg" in (tmp_path / "a.svg").read_text("utf-8")
    printed = capsys.readouterr()
    assert "600 x 48, 20 candidates" in printed.err
    assert "Faiss by index" in printed.out
    assert "Cascade" in printed.out


def test_a_data_sets_documents_are_read_once(tmp_path, monkeypatch):
    docs, queries = synthetic(300, 200, 16)
    np.savez(tmp_path / "set.npz", docs=docs, test_queries=queries)
    read, get = [], np.lib.npyio.NpzFile.__getitem__
    monkeypatch.setattr(
        np.lib.npyio.NpzFile, "__getitem__", lambda file, key: read.append(key) or get(file, key)
    )
    with pytest.raises(SystemExit, match="0"):
        main(["bench", str(tmp_path / "set.npz"), "--rows", "300", "--depth", "20"])
    assert read.count("docs") == 1
