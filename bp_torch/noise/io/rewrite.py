"""Rewriting of an image's pixels with everything else preserved. PNG and TIFF keep their metadata byte for byte."""

import io
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin
from tifffile import ORIENTATION

from bp_torch.errors import require
from bp_torch.io.images import is_tiff, open_image, translate_decoder_errors
from bp_torch.noise.inference.arrays import get_color_channels
from bp_torch.noise.io.palette import PixelTransform, count_changed_pixels, transform_channels
from bp_torch.noise.io.png import read_16_bit_samples, read_bit_depth, write_png
from bp_torch.noise.io.tiff import rewrite_tiff

PRESERVED_METADATA_KEYS = ("exif", "icc_profile", "xmp", "comment", "dpi")  # for the formats that Pillow writes
JPEG_QUALITY = 98  # high, because every pixel is re-encoded


class RewriteResult(NamedTuple):
    """The outcome of rewriting one file."""

    format: str
    changed_count: int  # of pixels
    skip_reason: str | None = None  # why the file was copied although the transform changed pixels


class Raster(NamedTuple):
    """An image's stored samples, with the metadata that interprets them."""

    samples: np.ndarray  # (H, W, C)
    palette: np.ndarray | None  # (entry_count, 4) RGBA, if the samples are indices
    color_key: int | tuple[int, ...] | None  # the color that represents transparency


def rewrite_image_file(path: Path, file: BinaryIO, transform: PixelTransform, force: bool) -> RewriteResult:
    """Write the image at `path` to `file`, with `transform` applied to each page.

    A JPEG whose re-encoding error would exceed the correction is copied instead, unless `force` is set.
    """
    if is_tiff(path):
        return RewriteResult("TIFF", rewrite_tiff(path, file, transform))

    image, file_format = _load_image(path)
    with translate_decoder_errors(path):
        orientation = image.getexif().get(ExifTags.Base.Orientation, ORIENTATION.TOPLEFT)
        raster = _read_raster(path, image)
    image.close()  # free memory for the transform; the formats that Pillow writes are reloaded afterwards

    changed_count = _transform_raster(raster, image.mode, transform, orientation)
    if changed_count == 0:
        file.write(path.read_bytes())
    elif file_format == "PNG":
        write_png(path.read_bytes(), raster.samples, file)
    elif file_format == "JPEG":
        return _rewrite_jpeg(path, raster.samples, changed_count, file, force)
    else:
        original, _ = _load_image(path)
        _write_with_pillow(original, file_format, raster.samples, file)
    return RewriteResult(file_format, changed_count)


def transform_pillow_image(image: Image.Image, transform: PixelTransform) -> Image.Image:
    """Return a transformed copy of an in-memory image, in the same mode."""
    raster = _extract_raster(image)
    _transform_raster(raster, image.mode, transform, ORIENTATION.TOPLEFT)
    return _copy_with_samples(image, raster.samples)


def _load_image(path: Path) -> tuple[Image.Image, str]:
    """Return the decoded image and the name of its format."""
    with translate_decoder_errors(path):
        image = open_image(path)
        file_format = "JPEG" if image.format == "MPO" else str(image.format)  # MPO is JPEG with embedded previews
        _validate_rewritable(path, image, file_format)
        image.load()
    return image, file_format


def _validate_rewritable(path: Path, image: ImageFile.ImageFile, file_format: str) -> None:
    """Raise an `InputError` if rewriting the file would lose frames or bit depth."""
    if file_format != "JPEG":  # a JPEG's additional frames are only previews
        frame_count = getattr(image, "n_frames", 1)
        require(frame_count == 1, f"{path} is animated, with {frame_count} frames; save it as a TIFF stack")
    if file_format == "PPM":  # Pillow rescales the samples unless they are raw or their maximum is 255
        tile = image.tile[0]
        preserves_depth = tile.codec_name == "raw" or tile.args == (image.mode, 255)
        require(preserves_depth, f"{path} has a bit depth that cannot be preserved; save it as PNG or TIFF")


def _read_raster(path: Path, image: Image.Image) -> Raster:
    """Read the samples of the file at `path`, which Pillow has decoded as `image`, at their stored bit depth."""
    bit_depth = read_bit_depth(path) if image.format == "PNG" else 8
    if bit_depth == 16:  # Pillow truncates 16-bit color to 8 bits
        return Raster(read_16_bit_samples(path), palette=None, color_key=image.info.get("transparency"))
    return _extract_raster(image, bit_depth)


def _extract_raster(image: Image.Image, bit_depth: int = 8) -> Raster:
    """Copy the samples of a Pillow image. Grayscale of under 8 bits becomes indexed."""
    if image.mode == "1":
        bit_depth = 1
    samples = np.atleast_3d(np.array(image.convert("L") if image.mode == "1" else image))
    if image.mode in ("P", "PA"):
        return Raster(samples, _get_rgba_palette(image), color_key=None)
    color_key = image.info.get("transparency")
    if bit_depth < 8:  # Pillow scales these samples to [0, 255]; a palette restricts the result to representable ones
        scale = 255 // (2**bit_depth - 1)
        intensities = np.arange(0, 256, scale, dtype=np.uint8)
        alphas = np.full_like(intensities, 255)
        if color_key is not None and color_key >= scale:  # newer versions of Pillow also scale the color key
            color_key //= scale
        return Raster(samples // scale, np.column_stack([intensities, intensities, intensities, alphas]), color_key)
    return Raster(samples, palette=None, color_key=color_key)


def _get_rgba_palette(image: Image.Image) -> np.ndarray:
    image = image.copy()  # `apply_transparency` modifies the palette in place
    image.apply_transparency()
    return np.array(image.getpalette("RGBA"), np.uint8).reshape(-1, 4)


def _transform_raster(raster: Raster, mode: str, transform: PixelTransform, orientation: int) -> int:
    """Apply `transform` to the color channels in place, and return the number of changed pixels."""
    if mode == "CMYK":  # its fourth channel is not alpha
        channels = raster.samples.transpose(2, 0, 1)
    else:
        channels = get_color_channels(raster.samples, channels_last=True)
    transformed = transform_channels(channels, raster.palette, transform, orientation)
    if raster.color_key is not None:
        transformed = _preserve_transparency(channels, transformed, raster.color_key)
    changed_count = count_changed_pixels(channels, transformed)
    channels[:] = transformed  # a view of `raster.samples`
    return changed_count


def _preserve_transparency(
    original: np.ndarray, transformed: np.ndarray, color_key: int | tuple[int, ...]
) -> np.ndarray:
    """Revert every change to or from the transparent color."""
    transparent_color = np.reshape(color_key, (-1, 1, 1))
    was_transparent = (original == transparent_color).all(axis=0)
    is_transparent = (transformed == transparent_color).all(axis=0)
    return np.where(was_transparent | is_transparent, original, transformed)


def _rewrite_jpeg(path: Path, samples: np.ndarray, changed_count: int, file: BinaryIO, force: bool) -> RewriteResult:
    """Encode `samples`, or copy the original if that is closer to them than their re-encoding is."""
    original, _ = _load_image(path)
    buffer = io.BytesIO()
    _write_with_pillow(original, "JPEG", samples, buffer)
    if not force and _compute_squared_error(Image.open(buffer), samples) > _compute_squared_error(original, samples):
        file.write(path.read_bytes())
        reason = f"re-encoding this JPEG would add more error than repairing {changed_count:,} of its pixels removes"
        return RewriteResult("JPEG", 0, reason)
    file.write(buffer.getvalue())
    return RewriteResult("JPEG", changed_count)


def _compute_squared_error(image: Image.Image, reference: np.ndarray) -> int:
    """Sum the squared differences one row at a time, because a whole int64 image might not fit in memory."""
    total = 0
    for row_index, reference_row in enumerate(reference):
        row = np.asarray(image.crop((0, row_index, image.width, row_index + 1)), np.int64)
        total += np.square(row.ravel() - reference_row.ravel()).sum()
    return total


def _write_with_pillow(image: Image.Image, file_format: str, samples: np.ndarray, file: BinaryIO) -> None:
    """Write `samples` with the mode and metadata of `image`."""
    options: dict[str, Any] = {key: image.info[key] for key in PRESERVED_METADATA_KEYS if key in image.info}
    if file_format == "JPEG":
        options["quality"] = JPEG_QUALITY
        options["subsampling"] = max(JpegImagePlugin.get_sampling(image), 0)  # -1 (unknown) becomes 0 (none)
    # `lossless` and `exact` preserve a WebP's values, and `optimize` would reorder a GIF's palette.
    _copy_with_samples(image, samples).save(file, file_format, lossless=True, exact=True, optimize=False, **options)


def _copy_with_samples(image: Image.Image, samples: np.ndarray) -> Image.Image:
    """Return a copy of `image` whose pixel data is `samples`."""
    if image.mode == "1":
        samples = np.packbits(samples[..., 0], axis=1)
    new_image = image.copy()
    new_image.frombytes(samples.tobytes())
    return new_image
