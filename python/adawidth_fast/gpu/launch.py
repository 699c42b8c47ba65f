"""Checks the device, and compiles and launches kernels on it."""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import triton
from triton.compiler import ASTSource

INTERPRETED: bool = triton.knobs.runtime.interpret
REGISTERS = 128  # a thread's; more would leave too few programs to hide the memory's latency
_OLDEST_CAPABILITY = (8, 0)
_POINTER_TYPES = {
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int8: "*i8",
    torch.uint8: "*u8",
    torch.int32: "*i32",
    torch.uint32: "*u32",
    torch.int64: "*i64",
}

Device = str | int | torch.device
Constants = tuple[float | str, ...]
Launch = Callable[..., None]  # takes a stream, then the kernel's arguments

# The interpreter takes the tensors themselves.
address_of: Callable[[Any], Any] = (lambda tensor: tensor) if INTERPRETED else torch.Tensor.data_ptr


def current_stream(device: torch.device) -> int:
    return 0 if INTERPRETED else triton.runtime.driver.active.get_current_stream(device.index)


def usable_device(device: Device) -> torch.device:
    """`device` with its index, or an error that says why the kernels cannot run there."""
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device={device!r} is not a device; pass 'cuda' or 'cuda:0'") from error
    if chosen == torch.device("cuda") and torch.cuda.is_available():
        chosen = torch.device("cuda", torch.cuda.current_device())
    return checked_device(chosen)


@cache
def checked_device(device: torch.device) -> torch.device:
    if INTERPRETED and device.type == "cpu":
        return device
    if device.type != "cuda":
        raise ValueError(f"device='{device}' is not a CUDA device; pass 'cuda' or 'cuda:0'")
    if not torch.cuda.is_available() or torch.version.hip:
        raise RuntimeError(
            f"device='{device}' needs an NVIDIA GPU, but torch {torch.__version__} finds none; "
            "install the NVIDIA driver and a CUDA build of torch (see pytorch.org/get-started), "
            "or stay on the CPU"
        )
    index = device.index
    count = torch.cuda.device_count()
    if index >= count:
        raise ValueError(f"there is no cuda:{index}; pass a device from cuda:0 to cuda:{count - 1}")
    if torch.cuda.get_device_capability(index) < _OLDEST_CAPABILITY:
        raise RuntimeError(
            f"cuda:{index} is a {torch.cuda.get_device_name(index)}, but the kernels need compute "
            "capability 8.0; use an Ampere or newer card, or stay on the CPU"
        )
    return device


@cache
def is_roomy(device: torch.device) -> bool:
    """Whether a program has the shared memory for the largest tiles."""
    card = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
    return getattr(card, "shared_memory_per_block_optin", 0) >= 200 * 1024


def power_of_two(count: int, low: int, high: int) -> int:
    """The least power of two that reaches `count`, kept within `low` and `high`."""
    return min(high, max(low, 1 << (count - 1).bit_length()))


class Launcher:
    """A kernel whose parameters are its pointers, then its integers, then its constants.

    `kernel[grid](...)` inspects every argument on every call, which takes longer than a small
    batch does. A launcher specialises on the pointers' types and the constants alone.
    """

    def __init__(self, kernel: Any, registers: int | None = None) -> None:
        self.kernel, self._registers = kernel, registers
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def bind(
        self,
        device: torch.device,
        programs: int,
        warps: int,
        types: tuple[torch.dtype | None, ...],
        constants: Constants,
    ) -> Launch:
        if INTERPRETED:
            return lambda stream, *arguments: self.kernel[(programs,)](*arguments)
        key = device, warps, types, constants
        compiled = self._compiled.get(key)
        if compiled is None:
            compiled = self._compiled.setdefault(key, self.compile(warps, types, constants))
        run = partial(compiled.run, programs, 1, 1)  # reading `run` loads the kernel
        head = compiled.function, compiled.packed_metadata, None, None, None  # no profiling hooks
        return lambda stream, *arguments: run(stream, *head, *arguments)

    def compile(
        self,
        warps: int,
        types: tuple[torch.dtype | None, ...],
        constants: Constants,
        target: Any = None,
    ) -> Any:
        """One variant of the kernel, for `target` or else the current device."""
        names = list(inspect.signature(self.kernel.fn).parameters)
        signature = {name: "i64" if name.endswith("_stride") else "i32" for name in names}
        fixed: dict[str, Any] = dict(zip(names[-len(constants) :], constants, strict=True))
        for name, dtype in zip(names, types, strict=False):
            if dtype is None:
                fixed[name] = None
            else:
                signature[name] = _POINTER_TYPES[dtype]
        signature.update(dict.fromkeys(fixed, "constexpr"))
        source = ASTSource(self.kernel, signature, fixed)
        options = {"num_warps": warps, "maxnreg": self._registers, "enable_fp_fusion": True}
        return triton.compile(source, target, options)
