"""Rotates queries to fp32 precision on the tensor cores, without TF32.

Each operand is split into two fp16 halves, which together hold 22 bits, and three products are
summed in fp32. The order is fixed, so a query's result does not depend on its batch.
"""

# mypy: allow-untyped-decorators
import triton
import triton.language as tl

MATRIX_GAIN = tl.constexpr(2.0**14)  # keeps the matrix's low halves clear of fp16's subnormals
STEP = tl.constexpr(64)


@triton.jit
def rotate_kernel(
    queries: tl.tensor,
    halves: tl.tensor,
    rotated: tl.tensor,
    query_stride: tl.tensor,
    batch: tl.tensor,
    width: tl.tensor,
    DIM: tl.constexpr,
    COLUMNS: tl.constexpr,
    ALIGNED: tl.constexpr,
    ROW_TILE: tl.constexpr,
    COLUMN_TILE: tl.constexpr,
) -> None:
    """rotated = queries @ matrix[:, :width], for a `width` that is a multiple of 16.

    `halves` is MATRIX_GAIN * matrix.T as high then low halves, padded with zeros to
    (2, COLUMNS, a multiple of STEP). If ALIGNED, every query starts on 16 bytes.
    """
    PADDED: tl.constexpr = (DIM + STEP - 1) // STEP * STEP
    tiles = tl.cdiv(width, COLUMN_TILE)
    rows = (tl.program_id(0) // tiles).to(tl.int64) * ROW_TILE + tl.arange(0, ROW_TILE)
    columns = tl.program_id(0) % tiles * COLUMN_TILE + tl.arange(0, COLUMN_TILE)
    lanes = tl.arange(0, STEP)
    heads = queries + rows * query_stride
    if ALIGNED:
        heads = tl.multiple_of(heads, 16)
    highs = tl.multiple_of(halves + columns * PADDED, 16)[None, :] + lanes[:, None]
    total = tl.zeros([ROW_TILE, COLUMN_TILE], tl.float32)
    for at in range(0, DIM, STEP):
        inside = (rows < batch)[:, None] & (at + lanes < DIM)[None, :]
        values = tl.load(heads[:, None] + (at + lanes)[None, :], mask=inside, other=0)
        values = values.to(tl.float32)
        # A power of two takes each query's largest value in this step to fp16's top binade but one.
        exponents = tl.max(values.to(tl.int32, bitcast=True) & 0x7F800000, 1) >> 23
        exponents = tl.maximum(exponents, 28)
        values *= ((267 - exponents) << 23).to(tl.float32, bitcast=True)[:, None]
        high = values.to(tl.float16)
        low = (values - high.to(tl.float32)).to(tl.float16)
        matrix_high = tl.load(highs + at)
        part = tl.dot(high, tl.load(highs + at + COLUMNS * PADDED))
        if queries.dtype.element_ty != tl.float16:
            part = tl.dot(low, matrix_high, part)
        part = tl.dot(high, matrix_high, part)
        undo = ((exponents - 13) << 23).to(tl.float32, bitcast=True) * (1 / MATRIX_GAIN)
        total += part * undo[:, None]
    width = width // 16 * 16
    tl.store(
        tl.multiple_of(rotated + rows * width, 16)[:, None] + columns[None, :],
        total,
        mask=(rows < batch)[:, None] & (columns < width)[None, :],
    )
