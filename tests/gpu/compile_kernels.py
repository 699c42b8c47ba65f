"""Compiles, without a GPU, the variants that typical calls launch. Prints a JSON line for each."""

import json
import sys

import numpy as np
import torch
from triton.backends.compiler import GPUTarget

import adawidth_fast as aw
from adawidth_fast import gpu
from adawidth_fast.gpu.launch import Launcher
from adawidth_fast.plans.cascade_fitting import Evidence

seen = set()


def compile_instead(launcher, device, programs, warps, types, constants):
    if (variant := (launcher, warps, types, constants)) not in seen:
        seen.add(variant)
        for card in map(int, sys.argv[1:]):
            compiled = launcher.compile(warps, types, constants, GPUTarget("cuda", card, 32))
            print(json.dumps([compiled.name, card, compiled.metadata.shared, compiled.asm["ptx"]]))
    return lambda *arguments: None


def main():
    Launcher.bind = compile_instead
    gpu.store.usable_device = gpu.matrix.checked_device = torch.device
    gpu.tape.current_stream = lambda device: 0
    rows = np.random.default_rng(0).standard_normal((8, 768), np.float32)
    queries, candidates = torch.zeros(2048, 768), torch.zeros(2048, 500, dtype=torch.int64)

    aw.rerank(queries, gpu.CudaMatrix(torch.from_numpy(rows).half(), "ip"), candidates)
    aw.score(queries, gpu.CudaMatrix(torch.from_numpy(rows), "ip"), candidates)
    aw.rerank(queries, gpu.CudaMatrix(torch.from_numpy(rows).bfloat16(), "cosine"), candidates)

    store = aw.Store.build(
        rows, adapter=aw.Adapter.fit(rows, reflections=2), metric="cosine", ids=range(8)
    )
    store.remove([0])
    placed, space = gpu.CudaStore(store, "cpu"), store.backend.traits.space
    trees = np.zeros((1, 1, 1), np.uint8), np.zeros((1, 1, 1), "f4"), np.zeros((1, 1, 2), "f4")
    for plan in (
        aw.Exact(),
        aw.Cascade(space, 10, 0.9, (62,), (0.5,), evidence=Evidence(None, 8, 8, 1, 500)),
        aw.Router(space, (64, 128), 0.0, 64.0, *trees),
    ):
        aw.rerank(queries, placed, candidates, plan=plan)
    with gpu.unchecked():
        aw.rerank(queries[:99], placed, torch.zeros(99, 5000, dtype=torch.int32))


if __name__ == "__main__":
    main()
