"""Checks the ids that users pass, and packs them as the id columns hold them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal
from uuid import UUID

import numpy as np

from .. import _core
from .._util.arrays import Array, Rows, as_integer_ids, is_array, to_numpy

IdKind = Literal["rows", "integers", "strings", "uuids"]

IDS_AT_ONCE = 2**18


def is_one_id(ids: object) -> bool:
    return np.isscalar(ids) or isinstance(ids, UUID)


def as_sequence(ids: Any, name: str) -> Any:
    """`ids` as a list, a tuple or an array; a lone id becomes a list of one."""
    if isinstance(ids, list | tuple):
        return ids
    if isinstance(ids, str | bytes | int | UUID):
        return [ids]
    if is_array(ids):
        return np.atleast_1d(to_numpy(ids, name))
    if not isinstance(ids, Iterable):
        raise TypeError(f"{name}={ids!r} is not a list of ids; pass integers or strings")
    return list(ids)


def as_new_ids(ids: Any) -> Any:
    """The ids of rows about to be stored, as a flat sequence."""
    if isinstance(ids, set | frozenset):
        raise TypeError("ids is a set, which has no order; pass a list with one id for each row")
    ids = as_sequence(ids, "ids")
    if len(ids) and np.ndim(ids[0]):
        raise ValueError(f"ids[0] is {ids[0]!r}; pass a flat list with one id for each row")
    return ids


def kind_of(ids: Any) -> IdKind:
    if len(ids) and isinstance(ids[0], bytes):
        raise TypeError(f"ids[0] is {bytes(ids[0])!r}; decode the ids to strings first")
    if len(ids) and isinstance(ids[0], UUID):
        return "uuids"
    strings = isinstance(ids[0], str) if len(ids) else np.asarray(ids).dtype.kind in "UO"
    return "strings" if strings else "integers"


def checked_integers(ids: Any) -> Rows:
    try:
        integers = as_integer_ids(ids, "ids")
    except IndexError as error:
        raise ValueError(str(error).split(";")[0] + "; pass smaller ids, or strings") from error
    if integers.ndim != 1:
        raise ValueError("ids mixes ids and lists; pass a flat list with one id for each row")
    if len(integers) and integers.min() < 0:
        place = np.argmax(integers < 0)
        raise ValueError(f"ids[{place}] is {integers[place]}; pass ids of 0 or more, or strings")
    return integers


def as_uuid(item: Any) -> Any:
    """The UUID that `item` spells in any way, or else `item` itself."""
    try:
        return UUID(item) if isinstance(item, str) else item
    except ValueError:
        return item


def canonical(item: Any) -> Any:
    """A UUID in any spelling as the text that it is stored under; anything else as it is."""
    uuid = as_uuid(item)
    return str(uuid) if isinstance(uuid, UUID) else item


def checked_uuids(ids: Any) -> list[str]:
    """The ids in their canonical text, which is how they are stored."""
    texts = []
    for place, item in enumerate(ids):
        if not isinstance(uuid := as_uuid(item), UUID):
            raise TypeError(f"ids[{place}] is {item!r} but the ids are UUIDs; pass UUIDs")
        texts.append(str(uuid))
    return texts


def as_uuids(texts: Array) -> Array:
    uuids = np.empty(texts.size, object)
    uuids[:] = [text and UUID(text) for text in texts.ravel().tolist()]
    return uuids.reshape(texts.shape)


def packed_strings(ids: Any) -> Iterator[tuple[Rows, Array]]:
    """For one group of ids after another: their lengths in bytes, and their UTF-8 end to end."""
    remaining = enumerate(ids)
    while group := [_utf8(item, place) for place, item in islice(remaining, IDS_AT_ONCE)]:
        lengths = np.fromiter(map(len, group), np.int64, len(group))
        yield lengths, np.frombuffer(b"".join(group), np.uint8)


def _utf8(item: Any, place: int) -> bytes:
    item = str(item) if isinstance(item, UUID) else item
    if not isinstance(item, str):
        raise TypeError(f"ids[{place}] is {item!r} but the ids are strings; pass only strings")
    try:
        text = item.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"ids[{place}] is {item!r}, which is not valid Unicode") from error
    if len(text) > _core.MAX_ID_BYTES:
        raise ValueError(
            f"ids[{place}] is {len(text)} bytes long; pass ids of at most {_core.MAX_ID_BYTES}"
        )
    return text


def as_string_lists(ids: Any, name: str) -> list[Any]:
    """String ids in any container as the plain list, or list of lists, that the core reads."""
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        raise ValueError(f"{name} is {ids!r}; pass a list of ids, or one list for each query")
    items = list(as_sequence(ids, name))
    nested = [isinstance(item, Iterable) and not isinstance(item, str | bytes) for item in items]
    if not any(nested):
        return [_string_or_padding(item, f"{name}[{i}]") for i, item in enumerate(items)]
    if not all(nested):
        raise ValueError(f"{name} mixes ids and lists; pass one list of ids for each query")
    return [
        [_string_or_padding(item, f"{name}[{i}, {j}]") for j, item in enumerate(shortlist)]
        for i, shortlist in enumerate(items)
    ]


def _string_or_padding(item: Any, place: str) -> str | None:
    item = item.item() if isinstance(item, np.generic) else item
    if item is None or isinstance(item, str):
        return item
    if isinstance(item, UUID):
        return str(item)
    if type(item) is int and item == -1:
        return None
    raise TypeError(
        f"{place} is {item!r} but this store has string ids; pass strings, with None or -1 for "
        "padding"
    )
