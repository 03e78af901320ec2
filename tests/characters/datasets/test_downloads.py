"""Tests of recovery from an interrupted download. They use local files only."""

import gzip
import struct
from pathlib import Path

import numpy as np
import pytest

import bp_torch as bp
from bp_torch.characters.datasets.downloads import IDX_FILENAMES, load_idx_dataset

DOWNLOAD_FUNCTION = "torchvision.datasets.mnist.download_and_extract_archive"
RAW_DIRECTORY = Path("data/MNIST/raw")
IMAGES_PATH = RAW_DIRECTORY / "train-images-idx3-ubyte"
ARCHIVE_PATH = IMAGES_PATH.with_suffix(".gz")

LABELS = np.arange(10, dtype=np.uint8)
IMAGES = np.random.default_rng(0).integers(256, size=(10, 784), dtype=np.uint8)
LABELS_IDX = struct.pack(">2I", 2049, 10) + LABELS.tobytes()
IMAGES_IDX = struct.pack(">4I", 2051, 10, 28, 28) + IMAGES.tobytes()
IMAGES_ARCHIVE = gzip.compress(IMAGES_IDX)


@pytest.fixture(autouse=True)
def offline_dataset(monkeypatch):
    """All IDX files except the training images, with downloads disabled."""

    def raise_download_error(*args, **kwargs):
        raise RuntimeError("downloads are disabled in tests")

    monkeypatch.setattr(DOWNLOAD_FUNCTION, raise_download_error)
    RAW_DIRECTORY.mkdir(parents=True)
    for filename in set(IDX_FILENAMES) - {IMAGES_PATH.name}:
        (RAW_DIRECTORY / filename).write_bytes(IMAGES_IDX if "images" in filename else LABELS_IDX)


def load_training_images():
    return load_idx_dataset("MNIST", "data").train.inputs.numpy()


@pytest.mark.parametrize(
    "corrupt_archive",
    [IMAGES_ARCHIVE[:1000], b"", b"<html>Not Found</html>", gzip.compress(IMAGES_IDX[:1000])],
    ids=["truncated", "empty", "not gzip", "truncated content"],
)
@pytest.mark.parametrize(
    ("path", "content"), [(ARCHIVE_PATH, IMAGES_ARCHIVE), (IMAGES_PATH, IMAGES_IDX)], ids=["gzipped", "extracted"]
)
def test_load_idx_dataset_succeeds_after_the_reported_file_is_replaced(corrupt_archive, path, content):
    ARCHIVE_PATH.write_bytes(corrupt_archive)
    with pytest.raises(bp.InputError, match=r"complete copies of train-images-idx3-ubyte \(gzipped or not\)"):
        load_training_images()

    path.write_bytes(content)
    assert np.array_equal(load_training_images(), IMAGES)


@pytest.mark.parametrize("byte_count", [0, 10, 1000])
def test_load_idx_dataset_replaces_a_truncated_file_from_its_archive(byte_count):
    IMAGES_PATH.write_bytes(IMAGES_IDX[:byte_count])
    ARCHIVE_PATH.write_bytes(IMAGES_ARCHIVE)
    assert np.array_equal(load_training_images(), IMAGES)


def test_load_idx_dataset_repeats_an_interrupted_download(monkeypatch):
    IMAGES_PATH.write_bytes(b"")
    ARCHIVE_PATH.write_bytes(IMAGES_ARCHIVE[:1000])
    monkeypatch.setattr(DOWNLOAD_FUNCTION, lambda *args, **kwargs: IMAGES_PATH.write_bytes(IMAGES_IDX))
    assert np.array_equal(load_training_images(), IMAGES)
