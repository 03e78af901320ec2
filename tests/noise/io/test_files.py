import os
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import bp_torch as bp
from bp_torch import noise


@pytest.fixture
def input_directories(noisy):
    """The directories `one` and `two`, each with a different `a.png`, and `links` with a hard link to the first."""
    for channel, directory in enumerate(("one", "two")):
        Path(directory).mkdir()
        Image.fromarray(noisy[..., channel]).save(f"{directory}/a.png")
    Path("links").mkdir()
    os.link("one/a.png", "links/a.png")


def test_denoise_files_copies_a_clean_file(photograph):
    Image.fromarray(photograph[:40, :40]).save("a.jpg")
    (result,) = bp.denoise_files("a.jpg", "out")
    assert result.changed_count == 0
    assert Path("out/a.jpg").read_bytes() == Path("a.jpg").read_bytes()


@pytest.mark.parametrize("output_directory", ["one", "two/../one", "links"])
def test_denoise_command_never_overwrites_an_input(output_directory, input_directories, run_cli):
    original = Path("one/a.png").read_bytes()
    status, _, stderr = run_cli("denoise", "one/a.png", "--out", output_directory, "--overwrite")
    assert status == 2
    assert "is an input" in stderr
    assert Path("one/a.png").read_bytes() == original


def test_denoise_command_rejects_two_inputs_with_one_output_path(input_directories, noisy, run_cli):
    status, _, stderr = run_cli("denoise", "one", "two", "--out", "out", "--overwrite")
    assert status == 2
    assert "would both be written" in stderr
    assert np.array_equal(imagecodecs.imread("out/a.png"), noise.denoise(noisy[..., 0]))


def test_denoise_command_replaces_an_existing_output_only_with_overwrite(input_directories, run_cli):
    run_cli("denoise", "one", "--out", "out")
    _, _, stderr = run_cli("denoise", "two", "--out", "out")
    assert "--overwrite" in stderr
    status, _, _ = run_cli("denoise", "two", "--out", "out", "--overwrite")
    assert status == 0


def test_denoise_command_reports_invalid_files_and_processes_the_others(noisy, run_cli):
    Path("in/nested").mkdir(parents=True)
    image = Image.fromarray(noisy[..., 0])
    image.save("in/nested/valid.png")
    png_bytes = Path("in/nested/valid.png").read_bytes()
    image.save("in/animation.gif", save_all=True, append_images=[image.rotate(180)])
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + png_bytes[24:29]
    Path("in/large.png").write_bytes(png_bytes[:12] + header + struct.pack(">I", zlib.crc32(header)) + png_bytes[33:])
    Path("in/partial.png").write_bytes(png_bytes[: len(png_bytes) // 2])
    image.save("stack.tif", save_all=True, append_images=[image, image])
    Path("in/partial.tif").write_bytes(Path("stack.tif").read_bytes()[:5700])
    Path("in/text.jpg").write_text("plain text")

    status, _, stderr = run_cli("denoise", "in", "missing.png", "--out", "in/out")

    assert status == 2
    expected_messages = [
        "missing.png does not exist",
        "is animated",
        "limit of 170 megapixels",
        "partial.png is truncated",
        "partial.tif is truncated",
        "not an image",
    ]
    for expected, line in zip(expected_messages, stderr.splitlines(), strict=True):
        assert expected in line
    assert [str(path) for path in Path("in/out").rglob("*") if path.is_file()] == ["in/out/nested/valid.png"]
