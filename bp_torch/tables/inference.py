"""Run inference on tables, with one output row for each input row."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from bp_torch.errors import ErrorHandler, map_with_error_handler, require
from bp_torch.io.data_files import use_python_strings
from bp_torch.io.schemas import CategoricalColumn, NumericColumn, TableSchema, TargetEncodedColumn
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.inference import compute_prediction_columns
from bp_torch.tables.columns.table import Table
from bp_torch.tables.evaluation.intervals import compute_interval_columns
from bp_torch.tables.formatting import format_lines, format_names, truncate_notes
from bp_torch.tables.io.file_formats import load_table
from bp_torch.tables.preprocessing.features import EncodedTable, encode_table
from bp_torch.tables.settings import CarrySettings, TableSettings

# If a model stores no training range, it is assumed to extend this many standard deviations around the mean.
DEFAULT_RANGE_Z_SCORE = 4


@use_python_strings()
def predict(
    predictor: Predictor,
    data: Any,
    overrides: Mapping[str, Any],
    seen_directory: Path | None,
    on_error: ErrorHandler | None,
) -> pd.DataFrame:
    """Predict for one table or a list of table files. Notes and warnings are in the result's `attrs["notes"]`."""
    require(seen_directory is None, "--seen applies only to character models, but this is a table model; omit --seen")
    settings = TableSettings.from_mapping(overrides)
    carry = CarrySettings.from_mapping(overrides).carry
    schema = _load_schema(predictor)
    is_file_list = isinstance(data, list | tuple) and all(isinstance(item, str | Path) for item in data)
    sources = list(data) if is_file_list else [data]
    notes: list[str] = []

    def predict_source(source: Any) -> pd.DataFrame:
        table = load_table(source, settings, schema, keep_raw_cells=bool(carry))
        if isinstance(source, str | Path):
            del table.notes[0]  # the summary from `read_table` is shown only in training
        result, warnings = _predict_table(predictor, schema, table, carry)
        prefix = f"{table.name}: " if len(sources) > 1 else ""
        notes.extend(prefix + note for note in truncate_notes(table.notes) + warnings)
        return result.set_axis(source.index) if isinstance(source, pd.DataFrame) else result.reset_index(drop=True)

    results = []
    for source, result in map_with_error_handler(sources, predict_source, on_error):
        if len(sources) > 1:
            result.insert(0, "file", str(source))
        results.append(result)
    predictions = pd.concat(results, ignore_index=is_file_list) if results else pd.DataFrame()
    predictions.attrs["notes"] = notes
    return predictions


def _load_schema(predictor: Predictor) -> TableSchema:
    """Return the predictor's schema, with a default range for each numeric column that stores none."""
    schema = predictor.metadata.get_schema(TableSchema)
    columns = []
    for column, feature_slice in schema.iter_feature_slices():
        if isinstance(column, NumericColumn) and column.range is None:
            mean = predictor.input_mean[feature_slice].item()
            half_width = DEFAULT_RANGE_Z_SCORE * predictor.input_scale[feature_slice].item()
            column = replace(column, range=(mean - half_width, mean + half_width))
        columns.append(column)
    return replace(schema, columns=tuple(columns))


def _predict_table(
    predictor: Predictor, schema: TableSchema, table: Table, carry: tuple[str, ...]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the predictions, indexed by `table.all_lines`, and the warnings for the user."""
    carried = table.raw_frame[_resolve_carried_columns(table, carry)]
    label_columns = [column for column in schema.columns if isinstance(column, CategoricalColumn | TargetEncodedColumn)]
    table.drop_empty_rows({category for column in label_columns for category in column.categories})

    encoded = encode_table(table, schema)
    features = torch.from_numpy(encoded.features)
    columns = compute_prediction_columns(predictor, features, schema.targets)
    columns |= compute_interval_columns(predictor, columns, features)
    result = pd.DataFrame(columns, table.frame.index).assign(outside=_build_outside_column(encoded))

    warnings = []
    if encoded.out_of_range_masks:
        out_of_range_lines = result.index[result["outside"] != ""]
        warnings.append(
            "Outside the range of the training data, so the prediction is unreliable: "
            f"{format_names(list(encoded.out_of_range_masks))} on {format_lines(out_of_range_lines)}."
        )
    if len(result) < len(table.all_lines):
        empty_lines = table.all_lines.difference(result.index)
        warnings.append(f"No values, and so no prediction, on {format_lines(empty_lines)}.")
        if predictor.classes:  # prevents reindex from converting integer labels to floats
            result["prediction"] = result["prediction"].astype(object)
        result = result.reindex(table.all_lines).fillna({"outside": ""})

    if carry:
        reserved_names = {*result, "file"}
        carried = carried.rename(columns=lambda name: f"{name} (input)" if name in reserved_names else name)
        result = pd.concat([carried.reindex(table.all_lines), result], axis=1)
    return result, warnings


def _resolve_carried_columns(table: Table, carry: tuple[str, ...]) -> list[str]:
    if carry == ("all",) and "all" not in table.frame:
        return list(table.frame)
    return table.resolve_columns(carry)


def _build_outside_column(encoded: EncodedTable) -> np.ndarray:
    """Return (rows,) strings that list each row's out-of-range inputs, separated by commas."""
    cells = np.full(len(encoded.features), "", object)
    for name, mask in encoded.out_of_range_masks.items():
        cells[mask & (cells != "")] += ", "
        cells[mask] += name
    return cells
