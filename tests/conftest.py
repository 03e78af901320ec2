import os
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings
from PIL import Image, ImageDraw

import bp_torch as bp
from bp_torch.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# One polyline per character, as (x, y) points in the unit square.
CHARACTER_STROKES = {
    "1": [(0.55, 0), (0.45, 1)],
    "2": [(0.2, 0.2), (0.35, 0), (0.65, 0), (0.75, 0.25), (0.5, 0.65), (0.15, 1), (0.85, 1)],
    "3": [(0.2, 0.05), (0.6, 0), (0.75, 0.2), (0.45, 0.47), (0.8, 0.65), (0.7, 0.95), (0.2, 0.97)],
    "7": [(0.15, 0), (0.85, 0), (0.4, 1)],
    "L": [(0.2, 0), (0.2, 1), (0.8, 1)],
    "V": [(0.1, 0), (0.5, 1), (0.9, 0)],
}


def pytest_configure():
    # The worker processes inherit this. Their idle OpenMP threads would otherwise spin, and double the run time.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # A shell's background job starts with SIGINT ignored, and the Ctrl-C tests would then never finish.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))


@pytest.fixture(autouse=True)
def _isolated_environment(tmp_path, monkeypatch):
    """Run each test in its own working directory."""
    monkeypatch.chdir(tmp_path)
    # Otherwise `denoise` would set this variable to 0 for all later tests.
    monkeypatch.setenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "1024")


@pytest.fixture
def run_cli(capsys):
    """A function that runs `bp-torch` in this process and returns (exit status, stdout, stderr)."""

    def run_command(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run_command


@pytest.fixture
def blobs():
    """Inputs and labels of 60 samples with 5 float64 features in 3 classes."""
    labels = torch.arange(60) % 3
    noise = torch.randn(60, 5, generator=torch.Generator().manual_seed(0)).double()
    return noise + labels[:, None], labels


@pytest.fixture
def stone_table():
    """A table of 60 rows whose 3 classes are well separated."""
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    columns = {"length": 3 + 2 * labels + rng.normal(0, 0.2, 60), "mass": 1500 - 400 * labels + rng.normal(0, 30, 60)}
    return pd.DataFrame(columns).round(2).assign(kind=np.array(["chalk", "flint", "slate"])[labels])


@pytest.fixture(scope="session")
def photograph():
    """A 128×128 grayscale image that is not in the training data of the pretrained networks."""
    import skimage.data

    return skimage.data.coins()[30:158, 20:148].copy()


@pytest.fixture(scope="session")
def digits_run(tmp_path_factory):
    """The default run, with its run directory."""
    return bp.train(out=tmp_path_factory.mktemp("digits") / "run")


@pytest.fixture(scope="session")
def draw_character():
    """A function that renders one of `CHARACTER_STROKES` as a Pillow image.

    `page` is the image size, `at` the top left corner of the character, `pen` the stroke width, `ink` the stroke
    color and `paper` the background color.
    """

    def render_character(name, page=(200, 160), at=(50, 25), size=110, pen=8, ink="black", paper="white", mode="RGB"):
        image = Image.new(mode, page, paper)
        points = [(at[0] + size * x, at[1] + size * y) for x, y in CHARACTER_STROKES[name]]
        ImageDraw.Draw(image).line(points, ink, pen, "curve")
        return image

    return render_character
