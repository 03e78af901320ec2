"""Join the matrices of a MATLAB .mat file into a table. The samples may be their rows or their columns."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from bp_torch.errors import require
from bp_torch.io.schemas import TableSchema
from bp_torch.tables.columns.table import Table
from bp_torch.tables.formatting import format_list, format_names
from bp_torch.tables.io.formats.matlab_variables import load_variables
from bp_torch.tables.io.frames import create_table
from bp_torch.tables.io.limits import validate_column_count
from bp_torch.tables.io.read_options import ReadOptions

type Matrices = dict[str, np.ndarray]

# T, y, labels, irisTargets or data.y_train
TARGET_NAME_PATTERN = re.compile(r"(.*\.)?([ty]|.*(target|label|output)s?|class(es)?)(_?(train|test))?", re.IGNORECASE)


def read_matlab(path: Path, options: ReadOptions) -> Table:
    """Read a .mat file. A vector `T` gives the column `T`, and a matrix `P` gives `P_row1` or `P_col1` and so on."""
    schema = options.schema
    variables = load_variables(path)
    matrices = _select_matrices(path, variables, options)
    target_name = _find_target_name(matrices)
    if target_name:
        matrices[target_name] = matrices.pop(target_name)  # last, as in other tables
    sample_count = _find_sample_count(path, matrices, schema)
    validate_column_count(path, sum(matrix.size for matrix in matrices.values()) // sample_count)

    notes = []
    if skipped_names := [name for name in variables if name not in matrices and not options.settings.sheet]:
        notes.append(f"Skipped the variables {format_names(skipped_names)}, which are not matrices of samples.")
    frames = {}
    for name, matrix in matrices.items():
        is_transposed = _has_samples_in_columns(name, matrices, sample_count, schema)
        samples = matrix.T if is_transposed else matrix
        if name == target_name and _is_one_hot(samples) and (schema is None or name in schema.targets):
            samples = samples.argmax(1, keepdims=True) + 1
            notes.append(f"`{name}` is one-hot, so its classes are numbered from 1.")
        axis_name = "row" if is_transposed else "col"
        names = [f"{name}_{axis_name}{number}" for number in range(1, samples.shape[1] + 1)]
        frames[name] = pd.DataFrame(samples, columns=names if len(names) > 1 else [name]).infer_objects()

    frame = pd.concat(frames.values(), axis=1)
    has_one_input_matrix = len(matrices.keys() - {target_name}) == 1
    if schema and has_one_input_matrix and not frame.columns.isin(schema.input_names).any():
        frame.columns = pd.RangeIndex(frame.shape[1])  # `P_test` is matched to `P` by position
    table = create_table(frame, str(path))
    table.notes = notes
    if target_name and frames[target_name].shape[1] > 1:
        table.default_targets = tuple(frames[target_name])
    return table


def _select_matrices(path: Path, variables: dict[str, np.ndarray | None], options: ReadOptions) -> Matrices:
    """Return the variables that --sheet lists, or else all matrices but the scalars that are not a model's columns."""
    matrices = {name: matrix for name, matrix in variables.items() if matrix is not None}
    require(matrices, f"{path} has no real 2-D matrix; save one, or use `writetable` for a MATLAB table")
    if options.settings.sheet:
        names = [name.strip() for name in options.settings.sheet.split(",")]
        for name in names:
            require(name in matrices, f"{path} has no matrix `{name}`; --sheet takes {format_names(list(matrices))}")
    else:
        model_names = options.schema.column_names if options.schema else ()
        names = [name for name, matrix in matrices.items() if matrix.size > 1 or name in model_names]
    return {name: matrices[name] for name in names or matrices}


def _find_target_name(matrices: Matrices) -> str | None:
    """Return the variable that is named as a target, or else the only vector. `save` sorts the variables by name."""
    if len(matrices) == 1:
        return None
    if target_names := [name for name in matrices if TARGET_NAME_PATTERN.fullmatch(name)]:
        return max(target_names, key=lambda name: name.lower() != "t")  # beside `y`, `t` is the time
    vector_names = [name for name, matrix in matrices.items() if 1 in matrix.shape]
    return vector_names[0] if len(vector_names) == 1 else None


def _find_sample_count(path: Path, matrices: Matrices, schema: TableSchema | None) -> int:
    """Return the length of the axis that all matrices share; raise if there is none, or if it is ambiguous."""
    shapes = [matrix.shape for matrix in matrices.values()]
    shared_lengths = set(shapes[0]).intersection(*shapes)
    shape_list = format_list([f"`{name}` ({matrix.shape[0]}×{matrix.shape[1]})" for name, matrix in matrices.items()])
    mismatch_message = f"{path}: the sample counts of {shape_list} differ; select variables with --sheet, as P,T"
    require(shared_lengths, mismatch_message)

    if schema:
        cell_count = sum(matrix.size for matrix in matrices.values())
        column_counts = (len(schema.column_names), len(schema.column_names) - len(schema.targets), len(schema.columns))
        sample_axis = 1 if _was_trained_on_columns(schema) else 0

        def score_length(length: int) -> tuple[bool, bool, int]:
            return cell_count // length in column_counts, length == shapes[0][sample_axis], length

        return max(shared_lengths, key=score_length)

    sample_count = max(shared_lengths)
    require(any(max(shape) == sample_count for shape in shapes), mismatch_message)  # training and test inputs
    require(
        len(shapes) > 1 or shapes[0][0] == sample_count,
        f"{path}: the samples of {shape_list} could be its rows or its columns; save the target as a second variable",
    )
    return sample_count


def _has_samples_in_columns(name: str, matrices: Matrices, sample_count: int, schema: TableSchema | None) -> bool:
    """Return whether a matrix must be transposed. A square one follows the training file, or the other matrices."""
    if matrices[name].shape != (sample_count, sample_count):
        return len(matrices[name]) != sample_count
    if schema:
        return _was_trained_on_columns(schema)
    return any(len(matrix) != sample_count for matrix in matrices.values())


def _was_trained_on_columns(schema: TableSchema) -> bool:
    return schema.column_names[0].endswith("_row1")


def _is_one_hot(samples: np.ndarray) -> bool:
    if samples.shape[1] == 1 or samples.dtype.kind != "f":
        return False
    return bool(np.isin(samples, (0, 1)).all() and (samples.sum(1) == 1).all())
