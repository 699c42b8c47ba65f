"""`store.plans`: plans by name, saved with their store."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING

from ..contract import Space
from ..plans import Cascade, Plan
from ..plans.codec import decode_plan, encode_plan

if TYPE_CHECKING:
    from .store import Store

_LONGEST_NAME = 255


def check_suits(plan: Plan, space: Space) -> None:
    plan._for(space, plan.k if isinstance(plan, Cascade) else 1)


def suits(plan: Plan, space: Space) -> bool:
    try:
        check_suits(plan, space)
    except ValueError:
        return False
    return True


def check_named_plan(name: str, plan: Plan, space: Space) -> None:
    if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME:
        raise TypeError(f"a plan's name is {name!r:.80}; use 1 to {_LONGEST_NAME} characters")
    if not isinstance(plan, Plan):
        raise TypeError(
            f"plans[{name!r}] cannot be {plan!r}; "
            "assign Exact(), Prefix(width), or a fitted Cascade or Router"
        )
    check_suits(plan, space)
    decode_plan(encode_plan(plan))  # a plan that cannot be read back would spoil the saved store


class Plans(MutableMapping[str, Plan]):
    def __init__(self, store: Store) -> None:
        self._store = store

    def __contains__(self, name: object) -> bool:
        return name in self._store._view.plans

    def __getitem__(self, name: str) -> Plan:
        return self._store._view.plans[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._store._view.plans)

    def __len__(self) -> int:
        return len(self._store._view.plans)

    def __setitem__(self, name: str, plan: Plan) -> None:
        with self._store._lock:
            view = self._store._view
            check_named_plan(name, plan, view.encoder.space)
            self._store._edit(view.changed(plans={**view.plans, name: plan}))

    def __delitem__(self, name: str) -> None:
        with self._store._lock:
            plans = dict(self._store._view.plans)
            del plans[name]
            self._store._edit(self._store._view.changed(plans=plans))

    def __repr__(self) -> str:
        return repr(self._store._view.plans)
