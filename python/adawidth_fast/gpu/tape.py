"""Records a call's allocations and launches, so that the next call of its shape can repeat them.

Working out what to launch takes Python longer than a small batch takes the GPU.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .launch import Constants, Launch, Launcher, address_of, current_stream

_Allocation = tuple[int, Callable[..., Tensor], tuple[int, ...]]  # a slot, its maker and its shape


class _Step(NamedTuple):
    allocations: list[_Allocation]
    launch: Launch
    pointers: Callable[[list[Any]], tuple[Any, ...]]  # picks them from the slots
    numbers: Constants


class Replay(NamedTuple):
    """A recorded call. It holds the addresses of the store's tensors, and none of the call's."""

    device: torch.device
    slots: list[Any]  # an address for each tensor of the call, after the inputs
    steps: list[_Step]
    outputs: Callable[[dict[int, Tensor]], tuple[Tensor, Tensor]]

    def __call__(self, *inputs: Tensor) -> tuple[Any, Any]:
        slots, made = [*map(address_of, inputs), *self.slots], {}
        stream = current_stream(self.device)
        for allocations, launch, pointers, numbers in self.steps:
            for slot, make, shape in allocations:
                made[slot] = tensor = make(shape)
                slots[slot] = address_of(tensor)
            launch(stream, *pointers(slots), *numbers)
        return self.outputs(made)


class Tape:
    """Allocates and launches on the current stream, and remembers what it did."""

    def __init__(self, queries: Tensor, candidates: Tensor, rows: Tensor, fault: Tensor) -> None:
        self.device, self.fault = queries.device, fault
        self.is_complete = True
        self._inputs = queries, candidates, rows, fault
        self._made: dict[
            int, tuple[Tensor, float | None]
        ] = {}  # by id, with what it is filled with
        self._launches: list[tuple[Launch, tuple[Tensor | None, ...], Constants]] = []

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return self._noted(torch.empty(shape, dtype=dtype, device=self.device), None)

    def full(self, value: float, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return self._noted(torch.full(shape, value, dtype=dtype, device=self.device), value)

    def _noted(self, tensor: Tensor, value: float | None) -> Tensor:
        if self.is_complete:
            self._made[id(tensor)] = tensor, value
        return tensor

    def abandon(self) -> None:
        """Stop recording, since torch does part of the work, or the work depends on the values."""
        self.is_complete = False
        self._made.clear()
        self._launches.clear()

    def launch(
        self,
        launcher: Launcher,
        programs: int,
        warps: int,
        tensors: tuple[Tensor | None, ...],
        integers: tuple[int, ...],
        constants: Constants,
    ) -> None:
        types = tuple(None if tensor is None else tensor.dtype for tensor in tensors)
        launch = launcher.bind(self.device, programs, warps, types, constants)
        pointers = [None if tensor is None else address_of(tensor) for tensor in tensors]
        launch(current_stream(self.device), *pointers, *integers, *constants)
        if self.is_complete:
            self._launches.append((launch, tensors, integers + constants))

    def began_with(self, queries: Tensor, candidates: Tensor) -> bool:
        """Whether the work read all of these in place, rather than a part or a converted copy."""
        return self._inputs[0] is not self._inputs[2] and all(
            (ours.data_ptr(), ours.numel()) == (theirs.data_ptr(), theirs.numel())
            for ours, theirs in zip(self._inputs, (queries, candidates), strict=False)
        )

    def replay(self, outputs: Sequence[Tensor]) -> Replay:
        """The same work on other inputs, in the constructor's order.

        The tape must be complete, and any tensor that it neither was given nor made must outlive
        the replay.
        """
        inputs, made = self._inputs, self._made
        places = {id(tensor): slot for slot, tensor in enumerate(inputs)}
        slots: list[Any] = []
        steps: list[_Step] = []
        for launch, tensors, numbers in self._launches:
            allocations: list[_Allocation] = []
            for tensor in tensors:
                if id(tensor) in places:
                    continue
                places[id(tensor)] = slot = len(inputs) + len(slots)
                lasting = tensor is not None and id(tensor) not in made
                slots.append(address_of(tensor) if lasting else None)
                if tensor is not None and not lasting:
                    like, (_, value) = tensor.new_empty(0), made[id(tensor)]
                    make = (
                        like.new_empty
                        if value is None
                        else partial(like.new_full, fill_value=value)
                    )
                    allocations.append((slot, make, tuple(tensor.shape)))
            pointers = itemgetter(*(places[id(tensor)] for tensor in tensors))
            steps.append(_Step(allocations, launch, pointers, numbers))
        return Replay(self.device, slots, steps, itemgetter(*(places[id(t)] for t in outputs)))
