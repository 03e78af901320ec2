"""Convert a DataFrame or other in-memory data to a `Table`."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from bp_torch.errors import require
from bp_torch.tables.columns.cells import normalize_text
from bp_torch.tables.columns.table import Table, deduplicate_names


def get_column_names(frame: pd.DataFrame) -> list[str]:
    """Return the normalized, unique names that the DataFrame's columns have in a `Table`."""
    return deduplicate_names([normalize_text(str(name)) if _has_header(frame) else "" for name in frame.columns])


def convert_to_frame(data: Any) -> pd.DataFrame:
    """Convert in-memory data to a DataFrame. A flat list, array or dictionary becomes one row."""
    if isinstance(data, pd.DataFrame):
        return pd.DataFrame(data)
    if isinstance(data, Tensor):
        data = data.detach().cpu().numpy()
    require(
        isinstance(data, pd.Series | np.ndarray | list | dict),
        f"data of type {type(data).__name__} is not a table; "
        "expected a path, DataFrame, Series, tensor, array, list or dict",
    )
    items = data.values() if isinstance(data, dict) else data
    if all(pd.api.types.is_scalar(item) for item in items):
        return pd.DataFrame([data])
    return pd.DataFrame(data)


def create_table(frame: pd.DataFrame, name: str = "the table") -> Table:
    """Return a table of the typed cells, with rows numbered from 0. `name` is used in error messages."""
    has_header, names = _has_header(frame), get_column_names(frame)
    require(not frame.empty, f"{name} has no rows")
    frame = frame.apply(_convert_durations_to_seconds)
    frame = frame.set_axis(names, axis="columns")
    frame = frame.set_axis(pd.RangeIndex(len(frame), name="row"), axis="index")
    return Table(name, frame, has_header, has_typed_cells=True, all_lines=frame.index)


def _has_header(frame: pd.DataFrame) -> bool:
    return not isinstance(frame.columns, pd.RangeIndex)


def _convert_durations_to_seconds(column: pd.Series) -> pd.Series:
    is_duration = column.dtype.kind == "m"
    return column.dt.total_seconds() if is_duration else column
