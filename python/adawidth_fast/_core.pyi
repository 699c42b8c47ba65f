from collections.abc import Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Floats: TypeAlias = NDArray[np.float32]
_Rows: TypeAlias = NDArray[np.int64]
_Runs: TypeAlias = tuple[_Array, _Array]
_File: TypeAlias = tuple[int, bytes, object]

MAX_WIDTH: int
MAX_ROWS: int
MAX_NORM: float
MAX_DISTANCE: float
UNDERFLOW: float
LIKELY_GAIN: float
LEAST_SCALE: float
UNIT_NORM_ABOVE: float
RESIDUAL_SHIFT: int
RESIDUAL_SHARE: float
ROUTER_DEPTH: int
ENTROPY_DEPTH: int
ENTROPY_SHARPNESS: float
FEATURE_WEIGHTS: _Floats

def isa() -> str: ...
def available_isas() -> list[str]: ...
def use_isa(name: str, /) -> None: ...
def usable_cpus() -> int: ...
def set_cpu_quota(cpus: int, /) -> None: ...
def rounding_at(width: int, /) -> float: ...
def padded_integers(lists: object, /) -> NDArray[np.int64] | None: ...
def even_floats(lists: object, /) -> NDArray[np.float64] | None: ...

class Rotation:
    def __init__(self, vectors: _Floats, /) -> None: ...
    def rotate(self, vectors: _Array, width: int, name: str, threads: int, /) -> _Floats: ...

class RowFormat:
    def __init__(self, width: int, head: int, residuals: int, /) -> None: ...
    def unpack(self, heads: _Array, bodies: _Array, /) -> _Floats: ...

class Sketch:
    def __init__(
        self,
        metric: str,
        mean: _Floats,
        planes: Sequence[tuple[int, int, int, _Floats, _Floats]],
        /,
    ) -> None: ...

def plane_capacity(plane: int, bytes: int, bits: int, metric: str, /) -> int: ...
def left_after(bytes: int, bits: int, scales: _Floats, window: _Floats, /) -> _Floats: ...
def encode(
    rotation: Rotation | None,
    normalise: bool,
    format: RowFormat,
    sketch: Sketch | None,
    docs: _Array,
    first_row: int,
    columns: list[_Array],
    /,
) -> None: ...
def read_rows(file: _File, rows: NDArray[np.uint32], out: _Array, /) -> None: ...
def router_features(best: _Floats, /) -> _Floats: ...

class Forest:
    def __init__(self, features: _Array, thresholds: _Floats, leaves: _Floats, /) -> None: ...
    def predict(self, features: _Floats, /) -> _Floats: ...

class Router:
    def __init__(self, widths: Sequence[int], forest: Forest, price: float, /) -> None: ...

class Program:
    def __init__(
        self,
        stages: Sequence[tuple[str, int, str, float]],
        router: Router | None,
        fewest: int,
        most: int,
        otherwise: Program | None,
        newest: int,
        /,
    ) -> None: ...

class Documents:
    @overload
    def __init__(self, docs: _Array, metric: str, mapped: bool, /) -> None: ...
    @overload
    def __init__(
        self,
        rotation: Rotation,
        metric: str,
        format: RowFormat,
        sketch: Sketch | None,
        columns: Sequence[tuple[_Array, _Array, _File | None]],
        removed: _Array | None,
        /,
    ) -> None: ...

class Reads:
    def __init__(
        self, documents: Documents, queries: _Array, program: Program, candidates: _Rows, k: int, /
    ) -> None: ...
    def touch(self) -> None: ...

def rerank(
    documents: Documents,
    queries: _Array,
    prepared: bool,
    threads: int,
    program: Program,
    candidates: _Rows,
    k: int,
    skip_missing: bool,
    /,
) -> tuple[_Floats, _Rows]: ...
def explain(
    documents: Documents,
    queries: _Array,
    prepared: bool,
    threads: int,
    program: Program,
    candidates: _Rows,
    k: int,
    skip_missing: bool,
    /,
) -> tuple[_Array, _Array, _Array, _Array]: ...
def search(
    documents: Documents,
    queries: _Array,
    prepared: bool,
    threads: int,
    program: Program,
    k: int,
    allowed: _Rows | None,
    excluded: _Rows | None,
    by_sums: bool,
    /,
) -> tuple[_Floats, _Rows]: ...
def pool_limit(k: int, /) -> int: ...
def range_search(
    documents: Documents,
    queries: _Array,
    prepared: bool,
    threads: int,
    program: Program,
    floor: float,
    limit: int,
    allowed: _Rows | None,
    excluded: _Rows | None,
    /,
) -> tuple[_Rows, _Floats, _Rows] | None: ...
def score(
    documents: Documents,
    queries: _Array,
    prepared: bool,
    threads: int,
    candidates: _Rows,
    start: int,
    stop: int,
    skip_missing: bool,
    /,
) -> _Floats: ...
def estimate(
    documents: Documents,
    queries: _Array,
    prepared: bool,
    threads: int,
    program: Program,
    candidates: _Rows,
    /,
) -> _Floats: ...
def check_queries(queries: _Array, dim: int, metric: str, /) -> None: ...
def check_candidates(rows: _Rows, size: int, removed: _Array | None, plain: bool, /) -> None: ...

MAX_ID_BYTES: int

class IdIndex:
    def __init__(
        self,
        strings: bool,
        seed: int,
        numbered: int,
        keys: _Runs,
        text: _Runs,
        removed: _Array | None,
        tables: Sequence[tuple[int, int, _Array]],
        /,
    ) -> None: ...
    def find_integers(self, ids: _Array, /) -> tuple[NDArray[np.int64], int]: ...
    def find_strings(self, ids: object, /) -> tuple[NDArray[np.int64], int] | None: ...
    def ids_at(self, rows: NDArray[np.int64], /) -> _Array: ...
    def fill(self, start: int, stop: int, table: _Array, /) -> tuple[int, int] | None: ...
