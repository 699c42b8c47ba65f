"""TREC runs, and qrels in TREC or BEIR form."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import TypeAlias

from .._util.files import PathLike, replace_file
from .text import numbered_rows, output_file

Run: TypeAlias = dict[str, dict[str, float]]  # {query id: {document id: score}}
Qrels: TypeAlias = dict[str, dict[str, int]]  # {query id: {document id: grade}}

# By the number of columns: where the query, the document and the value stand.
_RUN_LAYOUTS = {6: (0, 2, 4)}
_QRELS_LAYOUTS = {4: (0, 2, 3), 3: (0, 1, 2)}
_HEADINGS = (
    {"queryid", "qid", "query", "topic", "topicid"},
    {"corpusid", "docid", "docno", "documentid", "pid"},
    {"score", "relevance", "rel", "label", "grade"},
)


def read_run(path: PathLike) -> Run:
    """Read lines of `query Q0 document rank score tag`. A repeated hit keeps its best score."""
    run: Run = {}
    form = "`query Q0 document rank score tag`"
    for _, query, document, score in _triples(path, _RUN_LAYOUTS, form):
        scores = run.setdefault(query, {})
        scores[document] = max(score, scores.get(document, score))
    return run


def read_qrels(path: PathLike) -> Qrels:
    """Read TREC's `query 0 document grade` or BEIR's `query-id corpus-id score`."""
    qrels: Qrels = {}
    form = "`query 0 document grade` (TREC) or `query-id corpus-id score` (BEIR)"
    for number, query, document, grade in _triples(path, _QRELS_LAYOUTS, form):
        if not grade.is_integer():
            raise ValueError(f"{path}, line {number}: the grade is {grade}; use whole numbers")
        earlier = qrels.setdefault(query, {}).setdefault(document, int(grade))
        if earlier != grade:
            raise ValueError(
                f"{path}, line {number}: document {document!r} has grade {grade:.0f} for query "
                f"{query!r}, but {earlier} on an earlier line; keep one of them"
            )
    return qrels


def format_run(run: Mapping[str, Mapping[str, float]], tag: str = "adawidth") -> str:
    """The run's lines, best first, with every digit of the scores so that no new ties arise."""
    lines = []
    for query, scores in run.items():
        ranked = sorted(scores.items(), key=lambda hit: -hit[1])
        for rank, (document, score) in enumerate(ranked, 1):
            line = f"{query} Q0 {document} {rank} {float(score)!r} {tag}\n"
            if len(line.split()) != 6:
                raise ValueError(
                    f"query {query!r}, document {document!r} and tag {tag!r} do not fit a TREC "
                    "run, whose fields are single words; use names without spaces"
                )
            lines.append(line)
    return "".join(lines)


def write_run(
    path: PathLike, run: Mapping[str, Mapping[str, float]], tag: str = "adawidth"
) -> None:
    replace_file(output_file(path), format_run(run, tag).encode())


def _triples(
    path: PathLike, layouts: Mapping[int, tuple[int, ...]], form: str
) -> Iterator[tuple[int, str, str, float]]:
    """(line number, query, document, value) for each row below the header, if there is one."""
    rows = numbered_rows(path, layouts)
    first = next(rows, None)
    named = _named_columns(first[1]) if first else None
    top = next(rows, None) if named else first
    if first is None or top is None:
        raise ValueError(f"{path} is empty; pass a file with lines of {form}")
    width = len(first[1])
    layout = named or layouts.get(width)
    for number, fields in chain([top], rows):
        if layout is None or len(fields) != width:
            expected = " or ".join(map(str, layouts)) if layout is None else width
            raise ValueError(
                f"{path}, line {number}: found {len(fields)} fields, not {expected}, in "
                f"{' '.join(fields)[:80]!r}; write each line as {form}"
            )
        query, document, value = fields[layout[0]], fields[layout[1]], _number(fields[layout[2]])
        if math.isnan(value) or not (query and document):
            if named and fields == first[1]:
                continue  # joined files repeat their header
            raise ValueError(
                f"{path}, line {number}: expected two ids and a number, but found {query!r}, "
                f"{document!r} and {fields[layout[2]]!r}; write each line as {form}"
            )
        yield number, query, document, value


def _named_columns(fields: list[str]) -> tuple[int, ...] | None:
    names = ["".join(filter(str.isalpha, field.lower())) for field in fields]
    places = [[i for i, name in enumerate(names) if name in known] for known in _HEADINGS]
    return tuple(found[0] for found in places) if all(places) else None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
