"""Runs and qrels: a query, a document and a number on each line.

Any run of ASCII white space separates fields, as in trec_eval. A file with a header, or with commas
or semicolons between its fields, is read as CSV.
"""

import csv
import gzip
import math
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import TypeAlias

from .._util.files import PathLike, replace_file
from .output import output_file
from .text import is_gzipped, read_lines, split_fields, split_words

Run: TypeAlias = dict[str, dict[str, float]]  # {query id: {document id: score}}
Judgements: TypeAlias = dict[str, dict[str, int]]  # {query id: {document id: grade}}
_Row: TypeAlias = tuple[int, list[str]]  # a line's number and its fields

# The headings of each column. The first one present counts: PyTerrier's `docid` is internal.
_QUERY = ("qid", "queryid", "topicid", "topic", "query")
_DOCUMENT = ("docno", "corpusid", "documentid", "docid", "pid", "passageid", "document", "passage")
_SCORE = ("score", "relevancescore", "rank")
_GRADE = ("relevance", "rel", "label", "grade", "score")
# The headings that a file without a header is given, by its number of fields.
_RUN_FORMS = {6: "query Q0 document rank score tag", 3: "query passage rank"}
_QRELS_FORMS = {4: "query 0 document grade", 3: "query-id corpus-id score"}
_RECORD = re.compile(r'(?!\s*#).*[\s,;]"?-?[\d.]+"?([\s,;]|$)')  # a title has no field of digits
_CSV_START = re.compile(r'\s*(?:(?!\S+\s+Q?0\s)[^\s,;]+\s*([,;]).*\1|"[^"]*"(\s))')
_TOP_LINES = 100  # searched for a header, below titles and comments


def read_run(path: PathLike) -> Run:
    """Read a run. A repeated hit keeps its best score, and a rank alone scores minus itself."""
    run: Run = {}
    for _, query, document, score in _records(path, _SCORE, _RUN_FORMS):
        scores = run.setdefault(query, {})
        scores[document] = max(score, scores.get(document, score))
    return run


def read_qrels(path: PathLike) -> Judgements:
    """Read TREC's `query 0 document grade` or BEIR's `query-id corpus-id score`."""
    qrels: Judgements = {}
    for number, query, document, grade in _records(path, _GRADE, _QRELS_FORMS):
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
            if len(split_words(line)) != 6 or line.startswith("#"):
                raise ValueError(
                    f"query {query!r}, document {document!r} and tag {tag!r} do not fit a TREC "
                    "run, whose fields are single words and where # starts a comment; rename them"
                )
            lines.append(line)
    return "".join(lines)


def write_run(
    path: PathLike, run: Mapping[str, Mapping[str, float]], tag: str = "adawidth"
) -> None:
    content = format_run(run, tag).encode()
    replace_file(output_file(path), gzip.compress(content) if is_gzipped(path) else content)


def _records(
    path: PathLike, values: tuple[str, ...], forms: Mapping[int, str]
) -> Iterator[tuple[int, str, str, float]]:
    """(line number, query, document, value) of each line that is no title, header or comment."""
    remedy = f"write `{'` or `'.join(forms.values())}`, or name the columns in a header"
    header, rows = _table(path, values)
    if (first := next(rows, None)) is None:
        raise ValueError(f"{path} is empty; {remedy}")
    names = header or forms.get(min(len(first[1]), 6), "").split()
    query_at, document_at, value_at = _columns(names, values) or (0, 0, 0)
    ranks = bool(names) and names[value_at].lower() == "rank"
    last: dict[str, float] = {}  # each query's rank so far
    for number, fields in chain([first], rows):
        # A run may go on after its tag. A number there means that a space has split an id.
        goes_on = len(fields) > len(names) == 6 and not header and math.isnan(_number(fields[5]))
        if len(fields) != len(names) and not goes_on:
            expected = len(names) or " or ".join(map(str, forms))
            raise ValueError(
                f"{path}, line {number}: found {len(fields)} fields, not {expected}, in "
                f"{' '.join(fields)[:80]!r}; {remedy}"
            )
        query, document, value = fields[query_at], fields[document_at], _number(fields[value_at])
        if math.isnan(value) or not (query and document) or (ranks and (value % 1 or value < 0)):
            raise ValueError(
                f"{path}, line {number}: expected two ids and a {names[value_at]} such as 1, but "
                f"found {query!r}, {document!r} and {fields[value_at]!r}; mend it, or {remedy}"
            )
        if len(names) == 4 and not header and math.isnan(_number(fields[1].lstrip("Qq"))):
            raise ValueError(f"{path}, line {number}: {fields[1]!r} is not 0 or Q0; {remedy}")
        if ranks and not header:  # whole scores look like ranks, but do not count up from 0 or 1
            if value <= last[query] if query in last else value > 1:
                raise ValueError(f"{path}, line {number}: {value:g} is no next rank; {remedy}")
            last[query] = value
        yield number, query, document, -value if ranks else value


def _table(path: PathLike, values: tuple[str, ...]) -> tuple[list[str], Iterator[_Row]]:
    """The header, which is empty if there is none, and the rows below it."""
    lines = read_lines(path)
    top = list(islice(lines, _TOP_LINES))
    end, record = next(((n, line) for n, line in enumerate(top, 1) if _RECORD.match(line)), (0, ""))
    for number, line in enumerate(top[: end or None], 1):
        for delimiter in ("\t", ",", ";", None):
            names = line.removeprefix("# ").rstrip("\n\t ,;").split(delimiter)
            header, comment = [name.strip(' "') for name in names], line.startswith("# ")
            # numpy.savetxt's header is a comment, but so is prose that has the same words.
            width, columns = len(record.split(delimiter)), _columns(header, values)
            if not columns or (comment and len(header) != width):
                continue
            usual = _columns((_QRELS_FORMS | _RUN_FORMS).get(width, "").split(), values) or columns
            if comment and width > 3 and columns != usual:
                raise ValueError(f"{path}, line {number}: remove the # if a header, else the line")
            return header, _rows(path, chain(top[number:], lines), number, delimiter, header)
    match = _CSV_START.match(record)
    return [], _rows(path, chain(top, lines), 0, match and (match[1] or match[2]), [])


def _rows(
    path: PathLike, lines: Iterator[str], above: int, delimiter: str | None, header: list[str]
) -> Iterator[_Row]:
    text_first = bool(header) and _columns(header, (*_SCORE, *_GRADE))[0] > 0
    numbered = enumerate(lines, above + 1)
    for number, line in numbered:
        # Only a query's id cannot start with "#"; its text can, and so can a document's id.
        comment = line.lstrip().startswith("#")
        if comment and not (text_first and len(line.split(delimiter)) >= len(header)):
            continue
        if delimiter == "\t" and len(header) == 3:
            line = re.sub(r"\t +Q?0 ", "\t", line)  # a copy of SciFact keeps TREC's second field
        try:
            fields = split_fields(line, (more for _, more in numbered), delimiter, len(header))
        except csv.Error as error:
            raise ValueError(f"{path}, line {number}: {error}; mend its quotes") from error
        if any(fields) and fields != header:
            yield number, fields


def _columns(header: list[str], values: tuple[str, ...]) -> list[int]:
    names = [re.sub(r"[\W_]", "", name.lower()) for name in header]
    found = [[name for name in known if name in names] for known in (_QUERY, _DOCUMENT, values)]
    return [names.index(present[0]) for present in found] if all(found) else []


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
