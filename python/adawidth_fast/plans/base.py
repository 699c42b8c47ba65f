"""The plans that need no fitting, and what all plans share."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from .. import _core
from .._util.checks import whole_number
from ..contract import Space


@dataclass(frozen=True, eq=False)
class Plan:
    """A rule for who goes on after each band. Plans are immutable."""

    @cached_property
    def _native(self) -> _core.Plan:
        raise NotImplementedError

    def _for(self, space: Space, k: int) -> Plan:
        """The plan to run on documents in `space`. Raises ValueError if this one does not suit."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True)
class Exact(Plan):
    """A full pass's result, reading on only for candidates that could still reach the top k."""

    @cached_property
    def _native(self) -> _core.Plan:
        return _core.Plan.exact()


@dataclass(frozen=True)
class Prefix(Plan):
    """Score the first `width` coordinates alone. Under cosine, that is the prefixes' cosine."""

    width: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "width", whole_number("width", self.width, 1, _core.MAX_WIDTH))

    @cached_property
    def _native(self) -> _core.Plan:
        return _core.Plan.prefix(self.width)

    def _for(self, space: Space, k: int) -> Plan:
        if self.width < space.width:
            return self
        whole_number(
            "width", self.width, 1, space.width, f"the documents' {space.width} dimensions"
        )
        return Exact()


def check_fitted_space(plan: Plan, fitted: Space, space: Space) -> None:
    if fitted == space:
        return
    name = type(plan).__name__
    if space.adapter is None:
        raise ValueError(f"a {name} needs the store that it was fitted on, not a plain matrix")
    differences = " and ".join(
        f"{field} {ours!r} but the store has {theirs!r}"
        for field, ours, theirs in zip(Space._fields, fitted, space, strict=True)
        if ours != theirs
    )
    raise ValueError(f"this {name} was fitted with {differences}; call {name}.fit on this store")
