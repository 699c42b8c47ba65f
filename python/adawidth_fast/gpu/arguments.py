"""Puts a call's arrays on the documents' device, without a copy if they are there already."""

import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from .._util.arrays import Rows, as_integer_ids, as_vectors, is_on_device
from ..ids import Catalog

_QUERY_TYPES = (torch.float32, torch.float16)
_ID_TYPES = (torch.int64, torch.int32, torch.uint32)

_subsets: dict[tuple[int, torch.device], Tensor] = {}  # by the id of their rows' array


class Given(NamedTuple):
    """A call's queries."""

    queries: Any  # as they came, but for another library's array, which is now a tensor
    values: Any  # those of prepared queries, or else the same
    vectors: Tensor  # a matrix on the device
    flat: bool

    @property
    def prepared(self) -> bool:
        return self.values is not self.queries

    def returned(self, array: Tensor) -> Any:
        """NumPy in gives NumPy out."""
        return array if isinstance(self.values, Tensor) else array.cpu().numpy()


def as_tensor(value: Any) -> Any:
    """A view of another library's device array. Anything else stays as it is."""
    if isinstance(value, Tensor | np.ndarray) or not is_on_device(value):
        return value
    return from_dlpack(value) if hasattr(value, "__dlpack__") else torch.as_tensor(value)


def _check_device(tensor: Tensor, name: str, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(
            f"{name} is on {tensor.device} but the documents are on {device}; "
            f"pass {name}.to('{device}')"
        )


def _dense(values: Tensor) -> Tensor:
    return values if values.stride(-1) == 1 else values.contiguous()


def device_queries(queries: Any, device: torch.device) -> Tensor:
    if not isinstance(queries, Tensor):
        queries = torch.from_numpy(as_vectors(queries, "queries").copy()).to(device)
    _check_device(queries, "queries", device)
    if queries.dtype not in _QUERY_TYPES or not 0 < queries.ndim < 3:
        if queries.is_complex() or not 0 < queries.ndim < 3:
            as_vectors(queries.cpu(), "queries")  # raises
        queries = queries.float()
    return _dense(queries)


def device_candidates(
    candidates: Any, names: Catalog | None, skip: bool, device: torch.device
) -> Tensor:
    """Integer ids as they are, or the rows of ids that `names` holds as text."""
    if isinstance(candidates, Tensor):
        if not candidates.is_cpu:
            _check_device(candidates, "candidates", device)
        if candidates.dtype in _ID_TYPES and 0 < candidates.ndim < 3 and names is None:
            return _dense(candidates.to(device))
        candidates = candidates.cpu()
    ids = as_integer_ids(candidates) if names is None else names.to_rows(candidates, skip)
    return uploaded(ids, device)


def uploaded(rows: Rows, device: torch.device) -> Tensor:
    """One list that all queries share is copied once."""
    distinct = rows[:1] if rows.ndim == 2 and rows.strides[0] == 0 else rows
    return _dense(torch.from_numpy(np.array(distinct, order="C")).to(device)).expand(rows.shape)


def device_allowed(rows: Rows | None, device: torch.device) -> Tensor | None:
    """A subset's rows, which are read-only, stay on the device for as long as it has them."""
    if rows is None:
        return None
    key = id(rows), device
    allowed = _subsets.get(key)
    if allowed is None:
        allowed = torch.from_numpy(rows.astype(np.int32)).to(device)
        if not rows.flags.writeable:
            _subsets[key] = allowed
            weakref.finalize(rows, _subsets.pop, key, None)
    return allowed


def device_excluded(rows: Rows | None, part: slice, device: torch.device) -> Tensor | None:
    """Those of a part of the batch, ascending."""
    if rows is None or not rows.size:
        return None
    return torch.from_numpy(rows[part].astype(np.int32, order="C")).to(device).sort().values
