"""Loaders for public character datasets. Images have shape (N, pixels) and keep their original intensity range."""

import contextlib
import gzip
import http.client
import io
import math
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import torch

from bp_torch.errors import InputError
from bp_torch.io.atomic import open_atomic
from bp_torch.runs.split import Split

IDX_FILENAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
IDX_MAX_HEADER_BYTES = 16  # the magic number and up to three dimensions, 4 bytes each

# The exceptions that torchvision raises for a failed download or a corrupt file.
LOADING_ERRORS = (RuntimeError, OSError, EOFError, ValueError, TypeError, AssertionError, http.client.HTTPException)


class IdxDataset(NamedTuple):
    train: Split
    test: Split
    classes: list[str]


def load_digits() -> Split:
    """Return scikit-learn's 1,797 handwritten 8×8 digits, with intensities from 0 to 16."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    return Split(torch.tensor(images, dtype=torch.float32), torch.tensor(labels))


def load_idx_dataset(name: str, data_directory: str | Path) -> IdxDataset:
    """Return torchvision's "MNIST" or "FashionMNIST" (intensities 0 to 255), downloading it if it is missing."""
    import torchvision

    dataset_class = getattr(torchvision.datasets, name)
    raw_directory = Path(data_directory, name, "raw")
    try:
        for filename in IDX_FILENAMES:
            _extract_if_incomplete(raw_directory / filename)
        with contextlib.redirect_stderr(io.StringIO()):
            train = dataset_class(data_directory, train=True, download=True)
            test = dataset_class(data_directory, train=False, download=True)
    except LOADING_ERRORS:
        incomplete_filenames = [filename for filename in IDX_FILENAMES if not _is_complete(raw_directory / filename)]
        raise InputError(
            f"{name} could not be downloaded or read; put complete copies of "
            f"{', '.join(incomplete_filenames or IDX_FILENAMES)} (gzipped or not) in {raw_directory}, "
            f"or set --data-dir to a directory that has them in {Path(name, 'raw')}"
        ) from None
    return IdxDataset(
        train=Split(train.data.flatten(1), train.targets),
        test=Split(test.data.flatten(1), test.targets),
        classes=list(train.classes),
    )


def _extract_if_incomplete(idx_path: Path) -> None:
    """Replace a missing or truncated IDX file by the contents of its gzip archive, if there is one.

    torchvision cannot do this: it rejects an archive from another source by its checksum, and it never extracts
    again once the IDX file exists, even if that file is empty.
    """
    archive_path = idx_path.with_suffix(".gz")
    if _is_complete(idx_path) or not archive_path.exists():
        return
    try:
        content = gzip.decompress(archive_path.read_bytes())
    except (EOFError, gzip.BadGzipFile, zlib.error):
        content = b""
    if content:
        with open_atomic(idx_path) as file:
            file.write(content)
    else:  # the archive is truncated too, and torchvision downloads it again only if the IDX file is missing
        idx_path.unlink(missing_ok=True)


def _is_complete(idx_path: Path) -> bool:
    """Return whether an IDX file of unsigned bytes exists and has the size that its header declares."""
    try:
        with idx_path.open("rb") as file:
            header = file.read(IDX_MAX_HEADER_BYTES)
        (dimension_count,) = struct.unpack_from(">3xB", header)
        shape = struct.unpack_from(f">{dimension_count}I", header, offset=4)
    except (OSError, struct.error):
        return False
    return idx_path.stat().st_size == 4 * (1 + dimension_count) + math.prod(shape)
