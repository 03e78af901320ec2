"""Load the variables of a MATLAB .mat file as matrices."""

import math
import warnings
import zlib
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bp_torch.errors import InputError
from bp_torch.tables.io.limits import BYTES_PER_CELL, validate_byte_count

# A file of version 5 to 7 is a header followed by one element per variable. An element's tag is its type and size.
HEADER_BYTE_COUNT = 128
TAG_BYTE_COUNT = 8
COMPRESSED_TYPE = 15
COMPRESSED_PREFIX_BYTE_COUNT = 1024  # enough to decompress the tag within a compressed element


def load_variables(path: Path) -> dict[str, np.ndarray | None]:
    """Return each variable, and each field of a struct, as a 2-D array; None if it is not a matrix."""
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            validate_byte_count(path, _compute_decompressed_size(path))
            _validate_shapes(path, [shape for _, shape, _ in whosmat(file)])
            content = loadmat(file, spmatrix=False)
    except InputError:
        raise
    except NotImplementedError:
        raise InputError(f"{path} is a MATLAB 7.3 file, which is HDF5; save it with `save -v7`") from None
    except (MatReadError, ValueError, TypeError, IndexError, OSError, zlib.error):
        raise InputError(
            f"{path} is corrupt, or has a MATLAB object such as a table; save matrices, or use `writetable`"
        ) from None

    variables: dict[str, Any] = {}
    for name, value in content.items():
        if name.startswith("__"):  # SciPy's own entries
            continue
        if type(value) is np.ndarray and value.dtype.names and value.size == 1:
            variables |= {f"{name}.{field}": value[field].item() for field in value.dtype.names}
        else:
            variables[name] = value
    _validate_shapes(path, [np.shape(value) for value in variables.values()])  # a struct may hold sparse matrices
    return {name: _convert_to_matrix(value) for name, value in variables.items()}


def _validate_shapes(path: Path, shapes: list[tuple[int, ...]]) -> None:
    cell_count = sum(math.prod(map(int, shape)) for shape in shapes)
    validate_byte_count(path, cell_count * BYTES_PER_CELL, "expands to")


def _compute_decompressed_size(path: Path) -> int:
    """Sum the declared sizes of the compressed variables. Unlike their shapes, these include nested arrays."""
    byte_count = 0
    with path.open("rb") as file:
        header = file.read(HEADER_BYTE_COUNT)
        if not header.startswith(b"MATLAB 5"):  # version 4 has no compression
            return 0
        byte_order: Literal["little", "big"] = "little" if header.endswith(b"IM") else "big"
        while tag := file.read(TAG_BYTE_COUNT):
            next_offset = file.tell() + int.from_bytes(tag[4:], byte_order)
            if int.from_bytes(tag[:4], byte_order) == COMPRESSED_TYPE:
                inner_tag = zlib.decompressobj().decompress(file.read(COMPRESSED_PREFIX_BYTE_COUNT), TAG_BYTE_COUNT)
                byte_count += int.from_bytes(inner_tag[4:], byte_order)
            file.seek(next_offset)
    return byte_count


def _convert_to_matrix(value: Any) -> np.ndarray | None:
    """Convert a real, sparse or character matrix, or a cell array of scalars and strings. Otherwise return None."""
    from scipy.sparse import issparse

    array = value.toarray() if issparse(value) else np.asarray(value)
    if array.dtype.kind == "U" and array.ndim == 1:  # one padded string per row
        return np.strings.strip(array).astype(object)[:, None]
    if array.ndim != 2 or array.size == 0:
        return None
    if array.dtype.kind in "biuf":
        return array.astype(np.float64)
    if array.dtype.kind == "O" and all(map(_is_scalar_cell, array.flat)):
        cells = [cell.item() if cell.size else None for cell in array.flat]
        return np.array(cells, object).reshape(array.shape)
    return None


def _is_scalar_cell(cell: Any) -> bool:
    return isinstance(cell, np.ndarray) and cell.size <= 1 and cell.dtype.kind in "biufU"
