"""Rewriting of a TIFF file's pixels, page by page, in a copy that preserves every other byte."""

import io
import shutil
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, DATATYPE, EXTRASAMPLE, FILLORDER, ORIENTATION, PHOTOMETRIC, PREDICTOR

from bp_torch.errors import require
from bp_torch.io.images import translate_decoder_errors, validate_pixel_count
from bp_torch.noise.io.palette import PixelTransform, count_changed_pixels, transform_channels

MAX_STACK_PIXELS = 20_000_000_000
LOSSLESS_COMPRESSIONS = {
    COMPRESSION.NONE,
    COMPRESSION.LZW,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.PACKBITS,
    COMPRESSION.LZMA,
    COMPRESSION.ZSTD,
}
FALLBACK_COMPRESSION = COMPRESSION.ADOBE_DEFLATE  # replaces lossy compression, which would change every pixel


def rewrite_tiff(path: Path, file: BinaryIO, transform: PixelTransform) -> int:
    """Write the TIFF at `path` to `file` with `transform` applied to each page. Return the changed pixel count."""
    with translate_decoder_errors(path):
        source = tifffile.TiffFile(path)
    with source, path.open("rb") as original:
        with translate_decoder_errors(path):
            pages: list[Any] = [page.aspage() for page in source.pages]
            _validate_rewritable(path, source, pages)
        shutil.copyfileobj(original, file)

        total_changed_count = 0
        for page in pages:
            with translate_decoder_errors(path):
                samples = _read_samples(page)
            channels = _get_color_channels(page, samples)
            transformed = _transform_page(page, channels, transform)
            changed_count = count_changed_pixels(channels, transformed)
            if changed_count:
                channels[:] = transformed  # a view of `samples`
                segments = _encode_segments(source, page, samples)
                offsets = _write_segments(page, segments, file)
                _update_tags(source, page, offsets, [len(segment) for segment in segments], file)
                total_changed_count += changed_count
    return total_changed_count


def _validate_rewritable(path: Path, source: Any, pages: list[Any]) -> None:
    """Raise an `InputError` if the file is truncated, too large, or stores several images in one page."""
    # A truncated file still opens, but its last readable page has a nonzero offset to the next page.
    source.filehandle.seek(source.pages.next_page_offset)
    has_next_page = any(source.filehandle.read(source.tiff.offsetsize))
    require(pages and not has_next_page, f"{path} is truncated or corrupt; replace it with a complete copy")

    for page in pages:
        channel_count = min(page.samplesperpixel, 4)  # channels beyond RGBA's four count as additional pixels
        validate_pixel_count(path, page.size // channel_count)
    total_size = sum(page.size for page in pages)
    require(
        total_size <= MAX_STACK_PIXELS,
        f"{path} has {total_size / 10**9:.1f} gigapixels, "
        f"over the limit of {MAX_STACK_PIXELS // 10**9} gigapixels; split the stack",
    )
    require(
        all(page.imagedepth == 1 for page in pages) and not any(series.is_truncated for series in source.series),
        f"{path} stores several images in one page; save it with one page per image",
    )


def _read_samples(page: Any) -> np.ndarray:
    """Return the stored samples: (H, W, C) if the channels are interleaved, and otherwise (C, H, W)."""
    samples = page.asarray(squeeze=False)  # (separate channels, depth, H, W, interleaved channels)
    if _is_interleaved(page):
        return samples[0, 0]
    return samples[:, 0, :, :, 0]


def _is_interleaved(page: Any) -> bool:
    return bool(page.shaped[-1] > 1)


def _get_color_channels(page: Any, samples: np.ndarray) -> np.ndarray:
    """Return a (C, H, W) view of the channels other than alpha."""
    channels = samples.transpose(2, 0, 1) if _is_interleaved(page) else samples
    # Extra samples are alpha, unless their type is unspecified, as it is for a microscope's channels.
    alpha_count = sum(sample_type != EXTRASAMPLE.UNSPECIFIED for sample_type in page.extrasamples)
    return channels[: len(channels) - alpha_count]


def _transform_page(page: Any, channels: np.ndarray, transform: PixelTransform) -> np.ndarray:
    """Apply `transform` to the displayed colors, and return the result in the page's photometric interpretation."""
    orientation = page.tags.valueof("Orientation", ORIENTATION.TOPLEFT)
    if page.photometric == PHOTOMETRIC.PALETTE:
        return transform_channels(channels, _get_rgba_palette(page), transform, orientation)
    is_unsigned = channels.dtype.kind in "ub"
    if page.photometric == PHOTOMETRIC.MINISWHITE and is_unsigned:
        bit_mask = np.array(2**page.bitspersample - 1, channels.dtype)
        inverted = channels ^ bit_mask  # inverting every bit swaps black and white
        return transform(inverted, orientation) ^ bit_mask
    return transform(channels, orientation)


def _get_rgba_palette(page: Any) -> np.ndarray:
    colors = page.colormap.T  # (entry_count, 3)
    if colors.max() > 255:  # the standard specifies 16 bits, but some writers use 8
        colors = colors >> 8
    alphas = np.zeros(len(colors))  # a TIFF palette has no alpha; the entries only need equal values
    return np.column_stack([colors, alphas]).astype(np.uint8)


def _is_packed(page: Any) -> bool:
    """Return whether the page's samples are packed across byte boundaries, as 12-bit samples are."""
    return page.bitspersample not in (1, 8 * page.dtype.itemsize)


def _select_compression(page: Any) -> COMPRESSION:
    if _is_packed(page):  # tifffile cannot compress packed samples
        return COMPRESSION.NONE
    return page.compression if page.compression in LOSSLESS_COMPRESSIONS else FALLBACK_COMPRESSION


def _encode_segments(source: Any, page: Any, samples: np.ndarray) -> list[memoryview]:
    """Encode `samples` as the page's strips or tiles, through an in-memory TIFF with the same layout."""
    options: dict[str, Any] = {"byteorder": source.byteorder}
    options["compression"] = _select_compression(page)
    options["predictor"] = page.predictor if options["compression"] == page.compression else PREDICTOR.NONE
    if page.tile:
        options["tile"] = page.tile
    else:
        options["rowsperstrip"] = page.rowsperstrip
    if page.samplesperpixel > 1:
        options["planarconfig"] = page.planarconfig
    if _is_packed(page):
        options["bitspersample"] = page.bitspersample

    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, photometric=PHOTOMETRIC.MINISBLACK, metadata=None, bigtiff=True, **options)
    encoded = buffer.getvalue()
    segments = []
    with tifffile.TiffFile(io.BytesIO(encoded)) as encoded_tiff:
        new_page = encoded_tiff.pages[0]
        for offset, size in zip(new_page.dataoffsets, new_page.databytecounts, strict=True):
            segments.append(memoryview(encoded)[offset : offset + size])
    return segments


def _write_segments(page: Any, segments: list[memoryview], file: BinaryIO) -> list[int]:
    """Write each strip or tile at its old offset, or append it if it does not fit. Return the offsets."""
    has_shared_segments = len(set(page.dataoffsets)) < len(page.dataoffsets)  # identical segments may be stored once
    offsets = []
    for segment, old_offset, old_size in zip(segments, page.dataoffsets, page.databytecounts, strict=True):
        if len(segment) <= old_size and not has_shared_segments:
            file.seek(old_offset)
        else:
            file.seek(0, io.SEEK_END)
        offsets.append(file.tell())
        file.write(segment)
    return offsets


def _update_tags(source: Any, page: Any, offsets: list[int], sizes: list[int], file: BinaryIO) -> None:
    """Update the tags in `file` to describe the new strips or tiles."""
    file.seek(0)
    with tifffile.TiffFile(file, mode="r+", name="copy") as output:
        output.filehandle.seek(page.offset)
        tags = tifffile.TiffPage(output, page.index).tags

        tag_prefix = "Tile" if page.tile else "Strip"
        offset_dtype = DATATYPE.LONG8 if source.is_bigtiff else DATATYPE.LONG  # the old tags may be 16-bit
        _overwrite_tag(tags, f"{tag_prefix}Offsets", offsets, offset_dtype)
        _overwrite_tag(tags, f"{tag_prefix}ByteCounts", sizes, offset_dtype)
        was_lossy = page.compression not in LOSSLESS_COMPRESSIONS
        if _select_compression(page) != page.compression:
            _overwrite_tag(tags, "Compression", [_select_compression(page)])
            _overwrite_tag(tags, "Predictor", [PREDICTOR.NONE])
        _overwrite_tag(tags, "FillOrder", [FILLORDER.MSB2LSB])
        if was_lossy and page.photometric == PHOTOMETRIC.YCBCR:  # the decoder converted it to RGB
            _overwrite_tag(tags, "PhotometricInterpretation", [PHOTOMETRIC.RGB])
            _overwrite_tag(tags, "YCbCrSubSampling", [1, 1])


def _overwrite_tag(tags: tifffile.TiffTags, name: str, values: list[int], dtype: DATATYPE | None = None) -> None:
    """Set a tag's values, unless the tag is absent or already has them."""
    if name in tags and list(np.ravel(tags[name].value)) != values:
        tags[name].overwrite(values, dtype=dtype)
