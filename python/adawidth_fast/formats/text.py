"""Text files, plain or gzipped, as lines."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from .._util.files import PathLike


def is_gzipped(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"


def read_lines(path: PathLike) -> Iterator[str]:
    try:
        with (gzip.open if is_gzipped(path) else open)(path, "rt", encoding="utf-8") as file:
            for line in file:
                yield line.removeprefix("\ufeff")  # files that were joined have several
    except (UnicodeDecodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(
            f"{path} is not UTF-8 text, or is damaged ({error}); save it as UTF-8, under a name "
            "that ends in .gz only if it is gzipped"
        ) from error
