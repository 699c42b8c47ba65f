"""Compiles, without a GPU, the variants that typical calls launch, for compute capabilities such as
80 and 90. Prints a JSON line for each, with what it takes of the card."""

import json
import re
import subprocess
import sys
import tempfile

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

import adawidth_fast as aw
from adawidth_fast import gpu
from adawidth_fast.bench import synthetic
from adawidth_fast.gpu.launch import Launcher

seen = set()


def describe(compiled, card):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.check_output([tool, "-res-usage", file.name], text=True)
    registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    sizes = {"registers": registers, "spilled": spilled, "shared": compiled.metadata.shared}
    return {"name": compiled.name, "card": card, **sizes, "ptx": compiled.asm["ptx"]}


def compile_instead(launcher, device, programs, warps, types, constants):
    """The first variant of each kernel."""
    if launcher not in seen:
        seen.add(launcher)
        for card in map(int, sys.argv[1:]):
            compiled = launcher.compile(warps, types, constants, GPUTarget("cuda", card, 32))
            print(json.dumps(describe(compiled, card)))
    return lambda *arguments: None


def main():
    Launcher.bind = compile_instead
    gpu.store.usable_device = gpu.matrix.checked_device = torch.device
    gpu.tape.current_stream = lambda device: 0
    gpu.search.group_for = lambda rows, k: 64  # as for millions of rows
    rows, _ = synthetic(100, 1, 768)
    queries, candidates = torch.zeros(2048, 768), torch.zeros(2048, 500, dtype=torch.int64)
    adapter = aw.Adapter.fit(rows)
    store = aw.Store.build(rows, adapter=adapter, metric="l2", ids=range(100))
    store.remove([0])
    placed, space = gpu.CudaStore(store, "cpu"), store.backend.traits.space
    trees = np.zeros((1, 1, 1), np.uint8), np.zeros((1, 1, 1), "f4"), np.zeros((1, 1, 2), "f4")
    aw.rerank(queries, placed, candidates)
    aw.rerank(queries, placed, candidates, plan=aw.Router(space, (64, 128), 0.0, 64.0, *trees))
    aw.search(queries, placed)
    aw.search(queries, gpu.CudaMatrix(torch.from_numpy(rows).bfloat16(), "cosine"))


if __name__ == "__main__":
    main()
