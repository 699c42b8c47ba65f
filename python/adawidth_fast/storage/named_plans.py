"""`store.plans`: plans by name, saved with their store."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping

from ..contract import Plan
from ..plans import decode_plan, encode_plan
from .snapshot import Snapshot

_LONGEST_NAME = 255

Change = Callable[[Snapshot], Snapshot]


class NamedPlans(MutableMapping[str, Plan]):
    def __init__(self, view: Callable[[], Snapshot], edit: Callable[[Change], None]) -> None:
        self._view, self._edit = view, edit

    @property
    def _plans(self) -> Mapping[str, Plan]:
        return self._view().plans

    def __getitem__(self, name: str) -> Plan:
        return self._plans[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._plans)

    def __len__(self) -> int:
        return len(self._plans)

    def __repr__(self) -> str:
        return repr(self._plans)

    def __setitem__(self, name: str, plan: Plan) -> None:
        if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME:
            raise TypeError(f"a plan's name is {name!r:.80}; use 1 to {_LONGEST_NAME} characters")
        if not isinstance(plan, Plan):
            raise TypeError(
                f"plans[{name!r}] cannot be {plan!r}; "
                "assign Exact(), Prefix(width), or a fitted Cascade or Router"
            )
        if fault := plan.misfit(self._view().traits.space):
            raise ValueError(fault)
        decode_plan(encode_plan(plan))  # a plan that cannot be read back would spoil the store
        self._edit(lambda view: view.changed(plans={**view.plans, name: plan}))

    def __delitem__(self, name: str) -> None:
        def without(view: Snapshot) -> Snapshot:
            plans = dict(view.plans)
            del plans[name]
            return view.changed(plans=plans)

        self._edit(without)
