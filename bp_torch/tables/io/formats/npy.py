"""Read a NumPy .npy file: a matrix with one sample per row, a vector, or a structured array."""

from pathlib import Path
from tokenize import TokenError

import numpy as np
import pandas as pd

from bp_torch.errors import InputError, require
from bp_torch.tables.columns.table import Table
from bp_torch.tables.io.frames import create_table
from bp_torch.tables.io.limits import validate_shape
from bp_torch.tables.io.read_options import ReadOptions


def read_npy(path: Path, options: ReadOptions) -> Table:
    try:
        # Memory mapping rejects a declared shape that exceeds the file, without allocating it.
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise InputError(
            f"{path} is corrupt or contains pickled objects ({error}); save an array of numbers or strings"
        ) from None

    if array.dtype.names and array.ndim == 1:
        validate_shape(path, len(array), len(array.dtype.names))
        frame = pd.DataFrame({name: _convert_cells(path, array[name], ndim=1) for name in array.dtype.names})
    else:
        if array.ndim == 1:  # one sample for a model with several inputs, and otherwise one column
            is_sample = options.schema is not None and len(options.schema.columns) > 1
            array = array[None, :] if is_sample else array[:, None]
        require(array.ndim == 2, f"{path} has shape {array.shape}, expected (samples, columns); reshape it")
        validate_shape(path, *array.shape)
        frame = pd.DataFrame(_convert_cells(path, array, ndim=2))
    return create_table(frame, str(path))


def _convert_cells(path: Path, array: np.ndarray, ndim: int) -> np.ndarray:
    """Copy the array into memory, with a dtype that pandas supports."""
    require(
        array.dtype.kind in "biufmMSU" and array.ndim == ndim,
        f"{path} has cells of dtype {array.dtype} in shape {array.shape}; expected one real number or string per cell",
    )
    if array.dtype.kind == "S":
        return np.strings.decode(array, errors="replace")
    return np.array(array, np.float64 if array.dtype.kind == "f" else array.dtype.newbyteorder("="))
