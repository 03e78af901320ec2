"""Tiling of an image, with overlapping margins so that the results join without seams."""

from typing import NamedTuple

TILE_SIDE = 512  # a multiple of 4, like every margin, so that all tiles align with the U-Nets' coarsest grid

Region = tuple[slice, slice]  # rows and columns


class Tile(NamedTuple):
    """The slices that select one tile."""

    region: Region  # the tile, in image coordinates
    padded_region: Region  # the tile and its margin, in image coordinates
    without_margin: Region  # the tile, relative to `image[padded_region]`


def split_into_tiles(shape: tuple[int, ...], margin: int, side: int | None = None) -> list[Tile]:
    """Return the tiles of an (H, W) shape in row-major order. The image border clips tiles and margins."""
    height, width = shape
    side = side or TILE_SIDE
    tiles = []
    for top in range(0, height, side):
        for left in range(0, width, side):
            bottom, right = top + side, left + side
            top_margin, left_margin = min(top, margin), min(left, margin)
            tile = Tile(
                region=(slice(top, bottom), slice(left, right)),
                padded_region=(slice(top - top_margin, bottom + margin), slice(left - left_margin, right + margin)),
                without_margin=(slice(top_margin, top_margin + side), slice(left_margin, left_margin + side)),
            )
            tiles.append(tile)
    return tiles
