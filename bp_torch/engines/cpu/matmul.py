"""Register-tiled matrix products. Each keeps enough independent accumulators to saturate the FMA units."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from bp_torch.engines.cpu.memory import broadcast, create_zero_vector, load, store, store_horizontal_sums
from bp_torch.engines.cpu.simd import LANES, inline

# The number of accumulators that fit in registers together with their operands. It does not affect any result.
# AVX-512 has 32 registers, and a float32 vector takes one; AVX2 has 16, and a float32 vector takes two.
TILE_ROWS = 8 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 6
TILE_LEADING_ROWS = TILE_ROWS - 4  # the rows of a tile before its last four
TILE_GROUP_ROWS = math.lcm(TILE_ROWS, 4)

FourVectors = tuple[Any, Any, Any, Any]


class StridedMatrix(NamedTuple):
    """A matrix view of a flat array: entry (n, k) is `array[offset + n * row_stride + k * column_stride]`."""

    array: np.ndarray
    offset: int
    row_stride: int
    column_stride: int


@inline
def _multiply_add(sums: FourVectors, a: StridedMatrix, a_offset: int, b: StridedMatrix, b_offset: int) -> FourVectors:
    """Add one term to each of four accumulators, from four consecutive rows of `a` and `b`."""
    return (
        sums[0] + broadcast(a.array, a_offset) * load(b.array, b_offset),
        sums[1] + broadcast(a.array, a_offset + a.row_stride) * load(b.array, b_offset + b.row_stride),
        sums[2] + broadcast(a.array, a_offset + 2 * a.row_stride) * load(b.array, b_offset + 2 * b.row_stride),
        sums[3] + broadcast(a.array, a_offset + 3 * a.row_stride) * load(b.array, b_offset + 3 * b.row_stride),
    )


@inline
def multiply_four_rows(a: StridedMatrix, b: StridedMatrix, term_count: int) -> FourVectors:
    """Return Σₖ a(n, k)·b(n, k) for n = 0…3, where the entries of `a` are scalars and those of `b` are vectors."""
    zero = create_zero_vector(b.array)
    sums = (zero, zero, zero, zero)
    for k in range(term_count):
        sums = _multiply_add(sums, a, a.offset + k * a.column_stride, b, b.offset + k * b.column_stride)
    return sums


@inline
def multiply_tile(a: StridedMatrix, b: StridedMatrix, term_count: int) -> tuple[Any, ...]:
    """Return the sums of `multiply_four_rows` for `TILE_ROWS` rows of `a`. `b.row_stride` must be 0.

    The tile is computed as its first four and its last four rows. Where they overlap, LLVM removes the unused sums.
    """
    zero = create_zero_vector(b.array)
    first_sums = last_sums = (zero, zero, zero, zero)
    for k in range(term_count):
        a_offset = a.offset + k * a.column_stride
        b_offset = b.offset + k * b.column_stride
        first_sums = _multiply_add(first_sums, a, a_offset, b, b_offset)
        last_sums = _multiply_add(last_sums, a, a_offset + TILE_LEADING_ROWS * a.row_stride, b, b_offset)
    return first_sums[:TILE_LEADING_ROWS] + last_sums


@inline
def count_tiled_rows(row_count: int) -> int:
    """Return how many rows to process in tiles: a multiple of four, so that the rest stay in groups of four."""
    return row_count - row_count % TILE_GROUP_ROWS


@inline
def compute_weighted_sum(
    scalars: np.ndarray, scalar_offset: int, vectors: np.ndarray, vector_offset: int, stride: int, term_count: int
) -> Any:
    """Return Σₖ scalars[scalar_offset + k]·(the vector at vector_offset + k·stride).

    `term_count` is rounded up to a multiple of four, so the operands must be zero-padded.
    """
    group_count = (term_count + 3) >> 2
    a = StridedMatrix(scalars, scalar_offset, 1, 4)
    b = StridedMatrix(vectors, vector_offset, stride, 4 * stride)
    sum0, sum1, sum2, sum3 = multiply_four_rows(a, b, group_count)
    return (sum0 + sum1) + (sum2 + sum3)


@inline
def store_four_dot_products(
    a: np.ndarray, a_offset: int, length: int, b: StridedMatrix, out: np.ndarray, out_offset: int
) -> None:
    """Set `out[out_offset + n]` to the dot product of `a[a_offset : a_offset + length]` and row n = 0…3 of `b`."""
    sum0 = sum1 = sum2 = sum3 = create_zero_vector(b.array)
    b_offset = b.offset
    for k in range(a_offset, a_offset + length, LANES):
        a_vector = load(a, k)
        sum0 += a_vector * load(b.array, b_offset)
        sum1 += a_vector * load(b.array, b_offset + b.row_stride)
        sum2 += a_vector * load(b.array, b_offset + 2 * b.row_stride)
        sum3 += a_vector * load(b.array, b_offset + 3 * b.row_stride)
        b_offset += b.column_stride
    store_horizontal_sums(out, out_offset, sum0, sum1, sum2, sum3)


@inline
def _store_rows(out: np.ndarray, offset: int, stride: int, vectors: tuple[Any, ...]) -> None:
    for n in range(len(vectors)):
        store(out, offset + n * stride, vectors[n])


@inline
def multiply_panel(
    a: StridedMatrix,
    row_count: int,
    column_count: int,
    panels: np.ndarray,
    panel_offset: int,
    out: np.ndarray,
    out_offset: int,
) -> None:
    """Multiply `a` (row_count, column_count) by the panel at `panel_offset`. `out` has the row stride of `a`."""
    stride = a.row_stride
    panel = StridedMatrix(panels, panel_offset, 0, LANES)
    tiled_end = count_tiled_rows(row_count)
    grouped_end = row_count // 4 * 4
    for row in range(0, tiled_end, TILE_ROWS):
        tile_sums = multiply_tile(StridedMatrix(a.array, a.offset + row * stride, stride, 1), panel, column_count)
        _store_rows(out, out_offset + row * stride, stride, tile_sums)
    for row in range(tiled_end, grouped_end, 4):
        sums = multiply_four_rows(StridedMatrix(a.array, a.offset + row * stride, stride, 1), panel, column_count)
        _store_rows(out, out_offset + row * stride, stride, sums)
    for row in range(grouped_end, row_count):
        row_sum = compute_weighted_sum(a.array, a.offset + row * stride, panels, panel_offset, LANES, column_count)
        store(out, out_offset + row * stride, row_sum)
