"""Folders in BEIR's layout: corpus.jsonl, queries.jsonl and qrels/{train,dev,test}.tsv."""

import json
from pathlib import Path

from .._util.files import PathLike
from ..embedding import Encoder
from .dataset import Dataset, Split, qrels_by_row
from .text import read_lines
from .trec import read_qrels


def read_texts(path: PathLike) -> dict[str, str]:
    """{id: title and text} from JSON lines with `_id` (or `id`), `text` and an optional `title`."""
    texts: dict[str, str] = {}
    form = 'write one object a line, like {"_id": "d1", "title": "...", "text": "..."}'
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path}, line {number} is not JSON ({error}); {form}") from error
        fields = record if isinstance(record, dict) else {}
        name, text = fields.get("_id", fields.get("id")), fields.get("text")
        if type(name) not in (str, int) or "text" not in fields:
            raise ValueError(f"{path}, line {number} lacks an `_id` or a `text`; {form}")
        text = f"{fields.get('title') or ''} {text or ''}".strip()
        if texts.setdefault(str(name).strip(), text) != text:
            raise ValueError(
                f"{path}, line {number}: the id {name!r} has another text on an earlier line; "
                "give each its own id"
            )
    if not texts:
        raise ValueError(f"{path} is empty; {form}")
    return texts


def read_beir(folder: PathLike, model: str | Encoder, *, max_tokens: int | None = None) -> Dataset:
    """Embed a BEIR folder with an encoder, or the sentence-transformers model of that name.

    `dev.tsv` stands in for a missing `test.tsv`, or else for a missing `train.tsv`. With no qrels
    at all, every query is in `train`.
    """
    folder = Path(folder)
    corpus, texts = read_texts(folder / "corpus.jsonl"), read_texts(folder / "queries.jsonl")
    doc_ids = list(corpus)
    encoder = Encoder(model, max_tokens) if isinstance(model, str) else model
    files = {path.stem: path for path in folder.glob("qrels/*.tsv")}
    test_file = files.get("test") or files.pop("dev", None)

    # Every file is checked before the slow work of embedding starts.
    judged = []
    for path in (files.get("train") or files.get("dev"), test_file):
        qrels = read_qrels(path) if path else {}
        ids = [query for query in qrels if query in texts]
        judged.append((ids, qrels_by_row(qrels, ids, doc_ids, str(path)) if path else None))
    if not any(ids for ids, _ in judged):
        judged[0] = (list(texts), None)

    train, test = (
        Split(encoder.queries([texts[query] for query in ids]), ids, qrels) if ids else None
        for ids, qrels in judged
    )
    return Dataset(encoder.documents(list(corpus.values())), doc_ids, train, test)
