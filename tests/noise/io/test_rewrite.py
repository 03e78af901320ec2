"""Denoising a file preserves its format, bit depth and metadata."""

import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

import bp_torch as bp
from bp_torch import noise

ICC_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def denoise_file(filename, **options):
    """Denoise one file, assert that pixels changed, and return the output path."""
    (result,) = bp.denoise_files(filename, "out", **options)
    assert result.output == Path("out", filename)
    assert result.changed_count > 0
    return result.output


def create_exif(orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = "frame 7"
    exif[ExifTags.Base.Orientation] = orientation
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2020:01:02 03:04:05"
    return exif.tobytes()


def encode_png_chunk(chunk_type, data):
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))


@pytest.mark.parametrize(
    ("filename", "channels"),
    [
        ("a.png", 0),
        ("a.png", slice(2)),
        ("a.png", slice(3)),
        ("a.png", slice(4)),
        ("a.bmp", 0),
        ("a.bmp", slice(3)),
        ("a.webp", slice(4)),
        ("a.pgm", 0),
        ("a.tif", slice(4)),
    ],
)
def test_denoise_files_is_lossless_and_preserves_metadata(filename, channels, noisy):
    image = noisy[..., channels]
    metadata = {"exif": create_exif(), "icc_profile": ICC_PROFILE, "dpi": (300, 300)}
    Image.fromarray(image).save(filename, lossless=True, exact=True, **metadata)
    with Image.open(filename) as original, Image.open(denoise_file(filename)) as output:
        assert np.array_equal(original, image)
        assert np.array_equal(output, noise.denoise(image))
        assert output.info == original.info
        assert output.getexif().get_ifd(ExifTags.IFD.Exif) == original.getexif().get_ifd(ExifTags.IFD.Exif)


@pytest.mark.parametrize("channels", [0, slice(2), slice(3), slice(4)])
def test_denoise_files_preserves_16_bit_png(channels, noisy):
    image = noisy[..., channels].astype(np.uint16) * 257
    Path("a.png").write_bytes(imagecodecs.png_encode(image))
    assert np.array_equal(imagecodecs.imread(denoise_file("a.png")), noise.denoise(image))


def test_denoise_files_preserves_png_chunks(noisy):
    png_info = PngImagePlugin.PngInfo()
    png_info.add(b"gAMA", struct.pack(">I", 45455))
    png_info.add_itxt("Title", "白垩")
    Image.fromarray(noisy[..., 0]).save("a.png", pnginfo=png_info, transparency=0)
    with Image.open(denoise_file("a.png")) as output:
        assert output.info == {"gamma": 0.45455, "Title": "白垩", "transparency": 0}
        assert np.array_equal(np.asarray(output) == 0, noisy[..., 0] == 0)


@pytest.mark.parametrize("color_key", [1, 3])
def test_denoise_files_preserves_transparency_of_2_bit_png(color_key):
    samples = np.repeat(np.arange(4, dtype=np.uint8), 16)[None].repeat(40, 0)
    samples[3::7, 2::9] = (samples[3::7, 2::9] + 2) % 4
    packed_rows = np.packbits(np.unpackbits(samples[..., None], axis=2)[..., -2:].reshape(40, -1), axis=1)
    scanlines = np.pad(packed_rows, ((0, 0), (1, 0)))  # each row starts with filter type 0
    chunks = [
        encode_png_chunk(b"IHDR", struct.pack(">2I5B", 64, 40, 2, 0, 0, 0, 0)),
        encode_png_chunk(b"tRNS", struct.pack(">H", color_key)),
        encode_png_chunk(b"IDAT", zlib.compress(scanlines.tobytes())),
        encode_png_chunk(b"IEND", b""),
    ]
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    output = imagecodecs.png_decode(denoise_file("a.png", force=True).read_bytes())
    assert np.array_equal(output[..., 1] == 0, samples == color_key)


@pytest.mark.parametrize(
    ("filename", "color_count"), [("a.png", 64), ("a.png", 16), ("a.gif", 64), ("a.bmp", 64), ("a.tif", 64)]
)
def test_denoise_files_preserves_the_palette(filename, color_count, noisy, photograph):
    permutation = np.random.default_rng(0).permutation(color_count)
    image = Image.fromarray(permutation[noisy[..., 0] // (256 // color_count)].astype(np.uint8))
    intensities = np.linspace(0, 255, color_count)[permutation.argsort()].astype(np.uint8)
    image.putpalette(np.repeat(intensities, 3).tobytes())
    image.save(filename)
    with Image.open(filename) as original, Image.open(denoise_file(filename)) as output:
        assert output.mode == "P"
        assert output.getpalette() == original.getpalette()
        mean_error = np.abs(np.asarray(output.convert("L"), float) - photograph[:45, :61]).mean()
        assert mean_error < 0.3 * 256 / color_count + 1.5


@pytest.mark.parametrize(
    ("dtype", "white", "options"),
    [
        ("u2", 4095, {}),
        ("u2", 4095, {"bitspersample": 12}),
        ("u2", 65535, {"compression": "lzw", "predictor": True, "rowsperstrip": 7}),
        ("f4", 1, {"compression": "zlib", "predictor": True, "tile": (16, 32)}),
        ("u2", 65535, {"byteorder": ">", "bigtiff": True}),
        ("u1", 255, {"compression": "packbits"}),
        ("u2", 65535, {"imagej": True, "metadata": {"axes": "TYX", "unit": "um"}}),
    ],
)
def test_denoise_files_preserves_tiff_stack_tags(dtype, white, options, noisy):
    pages = (noisy.transpose(2, 0, 1) * (white / 255)).astype(dtype)
    tifffile.imwrite("a.tif", pages, photometric="minisblack", resolution=(3, 3), **options)
    with tifffile.TiffFile("a.tif") as original, tifffile.TiffFile(denoise_file("a.tif", save_map=True)) as output:
        assert np.array_equal(output.asarray(), [noise.denoise(page) for page in pages])
        for original_page, output_page in zip(original.pages, output.pages, strict=True):
            for tag in original_page.tags:
                if not tag.name.endswith(("Offsets", "Counts")):
                    assert output_page.tags[tag.code].value == tag.value
    assert np.array_equal(tifffile.imread("out/a.tif.map.tif"), [noise.detect(page) for page in pages])


@pytest.mark.parametrize("options", [{}, {"planarconfig": "separate", "compression": "zlib"}, {"compression": "jpeg"}])
def test_denoise_files_rewrites_color_tiff(options, noisy):
    image = noisy[..., :3] if options.get("compression") == "jpeg" else noisy[..., :3].astype(np.uint16) * 257
    axes = (2, 0, 1) if "planarconfig" in options else (0, 1, 2)
    tifffile.imwrite("a.tif", image.transpose(axes), photometric="rgb", **options)
    expected = noise.denoise(tifffile.imread("a.tif").transpose(np.argsort(axes))).transpose(axes)
    assert np.array_equal(tifffile.imread(denoise_file("a.tif")), expected)


def test_denoise_files_rewrites_12_bit_jpeg_tiff_losslessly(noisy):
    tifffile.imwrite("a.tif", 16 * noisy[..., 0].astype(np.uint16), compression="jpeg", bitspersample=12)
    assert np.array_equal(tifffile.imread(denoise_file("a.tif")), noise.denoise(tifffile.imread("a.tif")))


def test_denoise_files_applies_only_bright_to_displayed_intensities(noisy):
    tifffile.imwrite("a.tif", 255 - noisy[..., 0], photometric="miniswhite")
    actual = 255 - tifffile.imread(denoise_file("a.tif", only="bright"))
    assert np.array_equal(actual, noise.denoise(noisy[..., 0], only="bright"))


def test_denoise_command_preserves_jpeg_metadata_and_warns(noisy, run_cli):
    Image.fromarray(noisy[..., 0]).save("a.jpg", exif=create_exif(orientation=6), icc_profile=ICC_PROFILE, quality=97)
    status, stdout, _ = run_cli("denoise", "a.jpg", "--out", "out")
    assert status == 0
    assert "warning: JPEG" in stdout
    with Image.open("out/a.jpg") as output:
        assert output.size == (61, 45)
        assert output.getexif()[ExifTags.Base.Orientation] == 6
        assert output.getexif()[ExifTags.Base.ImageDescription] == "frame 7"
        assert output.info["icc_profile"] == ICC_PROFILE


def test_denoise_command_does_not_reencode_a_jpeg_for_one_pixel_unless_forced(photograph, run_cli):
    channel = np.tile(photograph, (4, 4)) // 2
    channel[200, 200] = 255
    Image.fromarray(np.dstack([channel, channel.T, channel[::-1]])).save("a.jpg", quality=96, subsampling=0)
    status, stdout, _ = run_cli("denoise", "a.jpg", "--out", "out")
    assert status == 0
    assert "--force" in stdout
    assert Path("out/a.jpg").read_bytes() == Path("a.jpg").read_bytes()
    denoise_file("a.jpg", force=True, overwrite=True)
