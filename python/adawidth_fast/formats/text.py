"""Text files, plain or gzipped, as lines and fields."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from .._util.files import PathLike
from .parquet import is_parquet

split_words = re.compile(r"\S+", re.ASCII).findall  # str.split also splits at a no-break space


def is_gzipped(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"


def read_lines(path: PathLike) -> Iterator[str]:
    if is_parquet(path):
        raise ValueError(f"{path} is Parquet, which is read for vectors only; save it as CSV")
    try:
        with (gzip.open if is_gzipped(path) else open)(path, "rt", encoding="utf-8") as file:
            for line in file:
                yield line.removeprefix("\ufeff")  # files that were joined have several
    except (UnicodeDecodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(
            f"{path} is not UTF-8 text, or is damaged ({error}); save it as UTF-8, under a name "
            "that ends in .gz only if it is gzipped"
        ) from error


def split_fields(line: str, below: Iterator[str], delimiter: str | None, width: int) -> list[str]:
    """The fields under `width` headings, if any. A quoted one may go on in the lines `below`."""
    if not delimiter:
        return split_words(line)
    limit = csv.field_size_limit(2**31 - 1)  # the whole process shares it, so it is put back
    try:
        lines = chain([line], below)
        cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    finally:
        csv.field_size_limit(limit)
    # Many who write tabs quote nothing, so two stray quotes would join the rows between them.
    if delimiter == "\t" and any("\n" in cell and "\t" in cell for cell in cells):
        raise csv.Error("a quote opens here, and closes in what looks like another row")
    fields = [cell.strip() for cell in cells]
    while len(fields) > width and not fields[-1]:
        fields.pop()
    is_spaced = delimiter == "\t" and len(fields) != width and len(split_words(line)) == width
    return split_words(line) if is_spaced and '"' not in line else fields
