"""The plans that need no fitting."""

from dataclasses import dataclass

from .. import _core
from .._util.checks import whole_number
from ..contract import Plan, Program, Space, Stage, Traits, exact_program


@dataclass(frozen=True)
class Exact(Plan):
    """A full pass's result, reading on only for candidates that could still reach the top k."""

    def program(self, traits: Traits, k: int, searching: bool) -> Program:
        return exact_program(traits, searching=searching)


@dataclass(frozen=True)
class Prefix(Plan):
    """Score the first `width` coordinates alone. Under cosine, that is the prefixes' cosine."""

    width: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "width", whole_number("width", self.width, 1, _core.MAX_WIDTH))

    def program(self, traits: Traits, k: int, searching: bool) -> Program:
        if fault := self.misfit(traits.space):
            raise ValueError(fault)
        if self.width == traits.space.width:
            return exact_program(traits, searching=searching)
        return Program((Stage("prefix", self.width, "select"),))

    def misfit(self, space: Space) -> str | None:
        if self.width <= space.width:
            return None
        return (
            f"width={self.width} exceeds the documents' {space.width} dimensions; "
            f"pass a width from 1 to {space.width}"
        )
