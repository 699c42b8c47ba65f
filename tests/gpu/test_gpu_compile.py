import json
import os
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

READERS = {"band", "gated", "rotate", "routed", "sift"}
SCANS = {"scan_bands": "s32.s8.s8", "scan_rows": "f32.bf16.bf16"}
OTHERS = {"best", "find_rows", "name_rows", "weigh_bands", "weigh_rows", "leaders", "survivors"}


@pytest.mark.triton
def test_each_kernel_compiles_for_ampere_and_hopper():
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_kernels.py"), "80", "90"],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stderr
    variants = [json.loads(line) for line in done.stdout.splitlines()]
    names = {f"{name}_kernel" for name in (*READERS, *SCANS, *OTHERS)}
    assert {(v["name"], v["card"]) for v in variants} == set(product(names, (80, 90)))
    for variant in variants:
        name, card, ptx = variant["name"].removesuffix("_kernel"), variant["card"], variant["ptx"]
        assert variant["shared"] <= (99 if card == 80 else 227) * 1024  # each generation's least
        assert variant["spilled"] <= (320 if name in READERS else 64), name
        assert f".target sm_{card}" in ptx
        assert "tf32" not in ptx
        assert ".v4.b32" in ptx or name not in READERS, f"{name} has lost its 16-byte loads"
        if name in SCANS:
            assert re.search(rf"{'wgmma' if card == 90 else 'mma.sync'}\S*{SCANS[name]}", ptx)
            assert "cp.async.cg" in ptx, f"{name} no longer loads ahead"
            assert "wgmma.wait_group.sync.aligned 1" not in ptx  # see scan_rows_kernel
