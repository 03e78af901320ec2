"""Match the columns of a new table to those of a model's training table."""

from bp_torch.errors import InputError
from bp_torch.io.schemas import TableSchema
from bp_torch.tables.columns.table import Table
from bp_torch.tables.formatting import format_names, pluralize


def match_columns(table: Table, schema: TableSchema) -> None:
    """Rename the table's columns in place: by name if both tables have a header, and otherwise by position."""
    if table.has_header and schema.has_header:
        _match_by_name(table, schema)
    else:
        _match_by_position(table, schema)


def _match_by_name(table: Table, schema: TableSchema) -> None:
    new_names = {}
    for training_name in schema.column_names:
        if column := table.find_column(training_name):
            new_names[column] = training_name
    table.frame = table.frame.rename(columns=new_names)

    missing_names = [name for name in schema.input_names if name not in table.frame]
    if missing_names:
        noun = pluralize("column", len(missing_names))
        raise InputError(f"{table.name} lacks the {noun} {format_names(missing_names)}, which the model requires")


def _match_by_position(table: Table, schema: TableSchema) -> None:
    """Infer from the column count whether the table has all training columns, all but the targets, or the inputs."""
    _drop_extra_blank_columns(table, schema)
    column_count = len(table.frame.columns)
    non_target_names = [name for name in schema.column_names if name not in schema.targets]
    for names in (schema.column_names, non_target_names, schema.input_names):
        if len(names) == column_count:
            table.frame.columns = list(names)
            return
    raise InputError(
        f"{table.name} has {column_count} columns, which are matched by position; "
        f"expected {len(non_target_names)}: {format_names(non_target_names)}"
    )


def _drop_extra_blank_columns(table: Table, schema: TableSchema) -> None:
    """Drop the blank columns that the training table also had, and outer blank columns that exceed its width."""
    blank_indices = set(table.blank_column_indices)
    common_blank_indices = blank_indices.intersection(schema.blank_column_indices)
    kept_indices = [index for index in range(len(table.frame.columns)) if index not in common_blank_indices]
    for end_index in (-1, 0):
        while len(kept_indices) > len(schema.column_names) and kept_indices[end_index] in blank_indices:
            del kept_indices[end_index]
    table.frame = table.frame.iloc[:, kept_indices]
