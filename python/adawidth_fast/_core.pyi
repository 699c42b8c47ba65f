from collections.abc import Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Floats: TypeAlias = NDArray[np.float32]
_Runs: TypeAlias = tuple[_Array, _Array]

MAX_WIDTH: int
MAX_ROWS: int
BAND_CODES: int
BAND_BYTES: int
MIN_SCALE: float
ROUTER_DEPTH: int
ENTROPY_DEPTH: int
ENTROPY_SHARPNESS: float
FEATURE_WEIGHTS: _Floats

def isa() -> str: ...
def available_isas() -> list[str]: ...
def use_isa(name: str, /) -> None: ...
def usable_cpus() -> int: ...
def padded_integers(lists: object, /) -> NDArray[np.int64] | None: ...
def even_floats(lists: object, /) -> NDArray[np.float64] | None: ...

class Rotation:
    def __init__(self, vectors: _Floats, /) -> None: ...
    def rotate(self, vectors: _Array, width: int, name: str, threads: int, /) -> _Floats: ...
    def encode(
        self,
        docs: _Array,
        width: int,
        normalise: bool,
        rows: _Array,
        norms: _Floats,
        first_row: int,
        threads: int,
        /,
    ) -> None: ...

def sketch_bands(width: int, /) -> int: ...
def sketch(rows: _Array, scales: _Floats, head: _Array, rest: _Array, threads: int, /) -> None: ...
def router_features(best: _Floats, /) -> _Floats: ...

class Forest:
    def __init__(self, features: _Array, thresholds: _Floats, leaves: _Floats, /) -> None: ...
    def predict(self, features: _Floats, /) -> _Floats: ...

class Plan:
    @staticmethod
    def exact() -> Plan: ...
    @staticmethod
    def prefix(width: int, /) -> Plan: ...
    @staticmethod
    def cascade(widths: Sequence[int], factors: Sequence[float], /) -> Plan: ...
    @staticmethod
    def router(widths: Sequence[int], forest: Forest, price: float, /) -> Plan: ...

class Documents:
    @overload
    def __init__(self, docs: _Array, cosine: bool, /) -> None: ...
    @overload
    def __init__(
        self,
        rotation: Rotation,
        width: int,
        cosine: bool,
        rows: _Runs,
        norms: _Runs,
        sketch: tuple[_Floats, _Runs, _Runs] | None,
        removed: _Array | None,
        /,
    ) -> None: ...
    def __len__(self) -> int: ...

class Reads:
    def __init__(
        self, documents: Documents, plan: Plan, queries: _Array, candidates: _Array, k: int, /
    ) -> None: ...
    def touch(self) -> None: ...

def rerank(
    documents: Documents,
    plan: Plan,
    queries: _Array,
    prepared: bool,
    candidates: _Array,
    k: int,
    skip_missing: bool,
    threads: int,
    /,
) -> tuple[_Floats, NDArray[np.int64]]: ...
def explain(
    documents: Documents,
    plan: Plan,
    queries: _Array,
    prepared: bool,
    candidates: _Array,
    k: int,
    skip_missing: bool,
    threads: int,
    /,
) -> tuple[NDArray[np.float64], NDArray[np.int64]]: ...
def search(
    documents: Documents,
    plan: Plan,
    queries: _Array,
    prepared: bool,
    allowed: _Array | None,
    k: int,
    threads: int,
    /,
) -> tuple[_Floats, NDArray[np.int64]]: ...
def score(
    documents: Documents,
    queries: _Array,
    prepared: bool,
    candidates: _Array,
    start: int,
    stop: int,
    skip_missing: bool,
    threads: int,
    /,
) -> _Floats: ...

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
