"""How the `fused` engine divides its matrix products among GPU programs."""

import math
from typing import Any, NamedTuple

from bp_torch.engines.gpu.launching import get_dot_precision, get_padded_size

MIN_DOT_SIZE = 16  # of each dimension in `tl.dot`
MAX_SLICES = 16  # of a split-K product
TARGET_PROGRAM_COUNT = 512  # a product is split until it has about this many programs, which fill a large GPU


class Tile(NamedTuple):
    """The block of a matrix product that one program computes, `depth` terms of the sum at a time."""

    rows: int
    columns: int
    depth: int
    warp_count: int = 4
    stage_count: int = 3

    def shrink_to(self, row_count: int, column_count: int, term_count: int) -> "Tile":
        """Return the tile, reduced in each dimension in which the product is smaller."""
        rows, columns, depth = (max(get_padded_size(n), MIN_DOT_SIZE) for n in (row_count, column_count, term_count))
        return self._replace(
            rows=min(self.rows, rows), columns=min(self.columns, columns), depth=min(self.depth, depth)
        )

    def count_tiles(self, row_count: int, column_count: int) -> tuple[int, int]:
        return math.ceil(row_count / self.rows), math.ceil(column_count / self.columns)

    def choose_slice_length(self, row_count: int, column_count: int, term_count: int) -> int:
        """Return how many terms each program of a split-K product sums, which is a multiple of `depth`."""
        tile_count = math.prod(self.count_tiles(row_count, column_count))
        max_slice_count = min(math.ceil(TARGET_PROGRAM_COUNT / tile_count), MAX_SLICES)
        return self.depth * math.ceil(term_count / (max_slice_count * self.depth))

    def get_arguments(self, term_count: int) -> dict[str, Any]:
        """Return the kernel's keyword arguments for a sum of `term_count` terms."""
        return {
            "ROWS": self.rows,
            "COLUMNS": self.columns,
            "DEPTH": self.depth,
            "ITERATIONS": math.ceil(term_count / self.depth),
            "PRECISION": get_dot_precision(),
            "num_warps": self.warp_count,
            "num_stages": self.stage_count,
        }


class Tiling(NamedTuple):
    """The tile of each kernel that multiplies matrices."""

    partial_sums: Tile
    outputs: Tile
    hidden_deltas: Tile
    update: Tile
    overlaps_launches: bool  # by programmatic dependent launch, which slows kernels that fill the GPU


# By the largest step that they suit, in weights × batch size. They were tuned on an H100.
TILINGS = {
    1e7: Tiling(Tile(16, 32, 64), Tile(16, 32, 128), Tile(16, 32, 128), Tile(16, 32, 64), overlaps_launches=True),
    1e8: Tiling(Tile(64, 16, 64), Tile(16, 32, 128), Tile(16, 32, 128), Tile(32, 64, 64), overlaps_launches=True),
    3e8: Tiling(Tile(64, 16, 64), Tile(16, 32, 128), Tile(16, 32, 128), Tile(16, 64, 64), overlaps_launches=False),
    math.inf: Tiling(Tile(64, 32, 64), Tile(64, 32, 64), Tile(64, 32, 64), Tile(32, 64, 64), overlaps_launches=False),
}


def select_tiling(multiplication_count: int) -> Tiling:
    return next(tiling for limit, tiling in TILINGS.items() if multiplication_count <= limit)
