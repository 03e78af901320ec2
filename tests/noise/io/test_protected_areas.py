import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

import bp_torch as bp
from bp_torch import noise
from bp_torch.noise.io.protected_areas import load_protected_area


def read_displayed_image(path):
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_protect_and_map_use_displayed_coordinates(orientation, noisy, run_cli):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(noisy[..., 0]).save("a.png", exif=exif)
    protected_mask = np.zeros(read_displayed_image("a.png").shape, bool)
    protected_mask[-9:] = True
    Image.fromarray(255 * protected_mask.astype(np.uint8)).save("mask.png")
    protected_mask[:30, 2:22] = True  # the rectangle below

    areas = ["--protect", "2,0,20,30", "--protect", "mask.png"]
    _, stdout, _ = run_cli("denoise", "a.png", "--out", "out", "--map", *areas)

    changed_mask = read_displayed_image("out/a.png") != read_displayed_image("a.png")
    assert np.array_equal(changed_mask, read_displayed_image("out/a.png.map.png"))
    assert f"changed {changed_mask.sum()} of 2,745" in stdout
    assert not changed_mask[protected_mask].any()
    assert changed_mask[~protected_mask].mean() > 0.07


@pytest.mark.parametrize(
    ("dtype", "channel_count", "planar_config"),
    [("f8", 1, None), ("f2", 1, None), ("f4", 3, "contig"), ("f8", 3, "separate")],
)
def test_protect_accepts_a_rotated_float_tiff(dtype, channel_count, planar_config, photograph):
    noisy, _ = noise.corrupt(photograph[:64, :96], 0.2)
    Image.fromarray(noisy).save("noisy.png")
    displayed_mask = np.zeros((64, 96), bool)
    displayed_mask[:20, :50] = True
    channels = [displayed_mask[::-1, ::-1].astype(dtype)] * channel_count
    stored_mask = np.stack(channels, axis=0 if planar_config == "separate" else -1).squeeze()
    options = {"photometric": "rgb", "planarconfig": planar_config} if planar_config else {}
    rotation_tag = (ExifTags.Base.Orientation, "H", 1, tifffile.ORIENTATION.BOTRIGHT, True)  # 180°
    tifffile.imwrite("mask.tif", stored_mask, extratags=[rotation_tag], **options)

    bp.denoise_files(["noisy.png"], out="out", protect=["mask.tif"])

    assert np.array_equal(read_displayed_image("out/noisy.png"), noise.denoise(noisy, protect=displayed_mask))


@pytest.mark.parametrize("encoding", ["alpha", "infinities", "volume", "miniswhite"])
def test_load_protected_area_decodes_float_tiff_variants(encoding):
    expected = np.zeros((16, 32), bool)
    expected[2:6, 3:8] = True
    values = expected.astype(float)
    if encoding == "alpha":
        tifffile.imwrite("mask.tif", np.dstack([np.zeros((16, 32, 3)), values]), photometric="rgb")
    elif encoding == "infinities":
        values[2, 3] = np.inf
        values[0, 0] = -np.inf
        tifffile.imwrite("mask.tif", values)
    elif encoding == "volume":
        tifffile.imwrite("mask.tif", np.stack([values, values]), volumetric=True, tile=(16, 16))
    else:
        tifffile.imwrite("mask.tif", 1 - values, photometric="miniswhite")
    assert np.array_equal(load_protected_area("mask.tif"), expected)
