"""Find, decode and convert image files."""

import io
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from bp_torch.errors import InputError, require

if TYPE_CHECKING:
    from tifffile import TiffPage

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".pgm", ".ppm", ".pbm"}
PILLOW_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # TIFF and BigTIFF, in each byte order
MAX_PIXELS = 170_000_000  # per image or page; slightly below Pillow's decompression bomb limit

# These decide whether the opaque region of a transparent image is pen strokes or a page with a background.
THUMBNAIL_SIZE = 96  # pixels per side of the thumbnail on which the region is measured
MIN_PAGE_COVERAGE = 0.6  # fraction of the region's bounding box; strokes cover less
MIN_PAGE_STD = 10  # in 8-bit intensities; below this the region has one color and contains no writing


def find_image_files(directory: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Return the sorted paths of the images in `directory` and its subdirectories, excluding hidden files."""
    image_paths = []
    for path in directory.rglob("*"):
        if path.suffix.lower() in suffixes and path.is_file() and not _is_hidden(path.relative_to(directory)):
            image_paths.append(path)
    return sorted(image_paths)


def _is_hidden(path: Path) -> bool:
    """Return whether a component of `path` is a dot file or the metadata directory that macOS adds to zip archives."""
    return any(part.startswith((".", "__MACOSX")) for part in path.parts)


def validate_pixel_count(path: Path, pixel_count: int) -> None:
    if pixel_count > MAX_PIXELS:
        raise _create_size_error(path)


def _create_size_error(path: Path) -> InputError:
    return InputError(f"{path} exceeds the limit of {MAX_PIXELS // 10**6} megapixels; split it into smaller images")


@contextmanager
def translate_decoder_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions that decoders raise for an invalid file to an `InputError` that names `path`."""
    require(path.is_file(), f"file {path} does not exist")
    try:
        # Decoders warn about unusual metadata, and about image size, which `validate_pixel_count` limits.
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, PermissionError):
        raise
    except Image.DecompressionBombError:
        raise _create_size_error(path) from None
    except UnidentifiedImageError:
        raise InputError(f"{path} is damaged or not an image in a supported format; use PNG, TIFF or JPEG") from None
    except Exception as error:  # each decoder has its own exception types
        raise InputError(f"{path} is truncated or damaged ({error}); replace it with an intact copy") from None


def open_image(path: Path) -> ImageFile.ImageFile:
    """Open an image without decoding it. Open and decode it inside `translate_decoder_errors`."""
    # Pillow corrupts a TIFF with an orientation tag if it is opened by path, but not from a file object.
    image = Image.open(io.BytesIO(path.read_bytes()), formats=PILLOW_FORMATS)
    validate_pixel_count(path, image.width * image.height)
    return image


def read_image(path: Path, min_side: int | None = None) -> Image.Image:
    """Decode an image and apply its EXIF orientation. A JPEG may be downscaled to `min_side` or more pixels a side."""
    return next(read_pages(path, min_side))


def read_pages(path: Path, min_side: int | None = None) -> Iterator[Image.Image]:
    """Yield each page of a TIFF, or the single image of another format, decoded as by `read_image`."""
    with translate_decoder_errors(path):
        pages = _decode_float_pages(path) if _is_float_tiff(path) else _decode_pages(path, min_side)
    while True:
        with translate_decoder_errors(path):
            page = next(pages, None)
            if page is None:
                return
            oriented_page = ImageOps.exif_transpose(page)
        yield oriented_page  # outside the context manager, which would suppress the caller's warnings


def _decode_pages(path: Path, min_side: int | None) -> Iterator[Image.Image]:
    image = open_image(path)
    if min_side:
        image.draft(None, (min_side, min_side))
    page_count = image.n_frames if isinstance(image, TiffImageFile) else 1
    for page_index in range(page_count):
        image.seek(page_index)
        validate_pixel_count(path, image.width * image.height)
        image.load()
        yield image


def is_tiff(path: Path) -> bool:
    with translate_decoder_errors(path), path.open("rb") as file:
        return file.read(4) in TIFF_SIGNATURES


def _is_float_tiff(path: Path) -> bool:
    if not is_tiff(path):
        return False
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        return tiff.pages.first.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP


def _decode_float_pages(path: Path) -> Iterator[Image.Image]:
    """Yield the pages of a floating-point TIFF as 8-bit images. Pillow has no float64 or float color mode."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        for page_index in range(len(tiff.pages)):
            page = tiff.pages[page_index].aspage()
            # Channels are on the first axis if the TIFF stores them separately, and on the last if interleaved.
            _, depth, height, width, _ = page.shaped
            validate_pixel_count(path, depth * height * width)
            values = page.asarray().reshape(page.shaped)
            for depth_slice in values.swapaxes(0, 1):
                yield _convert_float_page(np.concatenate(depth_slice, axis=-1), page)


def _convert_float_page(values: np.ndarray, page: "TiffPage") -> Image.Image:
    """Convert `values` of shape (H, W, C) to an 8-bit image. If C is 2 or 4, the last channel is alpha."""
    from tifffile import PHOTOMETRIC

    channel_count = values.shape[-1]
    image = _scale_to_8bit(values[..., :3] if channel_count >= 3 else values[..., 0])
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        image = ImageOps.invert(image)
    if channel_count in (2, 4):
        image.putalpha(_scale_to_8bit(values[..., -1]))
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return image


def to_opaque_8bit(image: Image.Image) -> Image.Image:
    """Convert an image of any mode to "L" or "RGB"."""
    if image.mode in ("I", "F") or image.mode.startswith("I;"):
        return _scale_to_8bit(np.asarray(image))
    if image.has_transparency_data:
        return _remove_transparency(image.convert("RGBA"))
    if image.mode in ("1", "L"):
        return image.convert("L")
    return image.convert("RGB")


def _scale_to_8bit(values: np.ndarray) -> Image.Image:
    """Rescale 16-bit, 32-bit or floating-point values to 0..255. Pillow's own conversion would clip them."""
    finite = values[np.isfinite(values)]
    values = np.nan_to_num(values.astype(np.float64), neginf=finite.min(initial=0), posinf=finite.max(initial=0))
    if values.min() < 0:
        values -= values.min()
    if values.max() > 0:
        values = values * (255 / values.max())
    return Image.fromarray(values.round().astype(np.uint8))


def _remove_transparency(image: Image.Image) -> Image.Image:
    """Convert an RGBA image to an opaque one.

    If the opaque region is pen strokes, return the alpha channel. If it is a page with writing on it, composite the
    image over the page's median color.
    """
    alpha = image.getchannel("A")
    min_alpha, _ = alpha.getextrema()
    if min_alpha == 255:
        return image.convert("RGB")

    visible_region = image.crop(alpha.getbbox())
    thumbnail = np.asarray(visible_region.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.NEAREST))
    opacity = thumbnail[..., 3]
    opaque_colors = thumbnail[opacity > opacity.max() / 2, :3]  # (pixels, 3)
    is_sparse = len(opaque_colors) < MIN_PAGE_COVERAGE * THUMBNAIL_SIZE**2
    if is_sparse or opaque_colors.std(axis=0).max() < MIN_PAGE_STD:
        return alpha

    red, green, blue = np.median(opaque_colors, axis=0).astype(int).tolist()
    background = Image.new("RGBA", image.size, (red, green, blue, 255))
    return Image.alpha_composite(background, image).convert("RGB")


def apply_jpeg_compression(image: Image.Image, quality: int, subsampling: str = "4:2:0") -> Image.Image:
    """Encode `image` as JPEG and decode it again. `subsampling="4:4:4"` keeps the full chroma resolution."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality, subsampling=subsampling)
    return Image.open(buffer)
