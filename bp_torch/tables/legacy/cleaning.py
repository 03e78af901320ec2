"""Remove missing-value codes and outliers from a table, as release 0.2.0 did."""

from collections.abc import Sequence

import numpy as np

from bp_torch.tables.columns.table import Table
from bp_torch.tables.formatting import format_lines
from bp_torch.tables.preprocessing.missing_codes import (
    find_codes_by_column,
    find_isolated_codes,
    format_missing_codes_note,
)
from bp_torch.tables.preprocessing.outliers import find_outliers

# Outliers that all have one class are valid values if the probability of that by chance is below this level.
SIGNIFICANCE_LEVEL = 0.01
# If more of the rows have an outlier, as in a wide table, the outliers become NaN and the rows are kept.
MAX_DROPPED_FRACTION = 0.05


def mask_missing_codes(table: Table, numeric_names: Sequence[str]) -> dict[str, tuple[float, ...]]:
    """Replace the suspected codes in numeric columns by NaN, and return the codes of each column."""
    codes_by_name = find_codes_by_column(
        {name: table.frame[name].to_numpy() for name in numeric_names}, find_isolated_codes
    )
    for name, codes in codes_by_name.items():
        if codes:
            table.frame[name] = table.frame[name].mask(table.frame[name].isin(codes))
            table.notes.append(format_missing_codes_note(name, codes))
    return {name: tuple(codes) for name, codes in codes_by_name.items()}


def remove_outliers(
    table: Table, numeric_names: Sequence[str], target_names: Sequence[str], is_classification: bool
) -> None:
    """Drop the rows that have an outlier in a numeric column or, if they are many, replace the outliers by NaN."""
    outlier_masks = {name: find_outliers(table.frame[name].to_numpy()) for name in numeric_names}
    outlier_masks = {name: mask for name, mask in outlier_masks.items() if mask.any()}
    if is_classification and outlier_masks:
        labels = table.parse_labels(target_names[0]).cat.codes.to_numpy()
        outlier_masks = {name: mask for name, mask in outlier_masks.items() if not _is_class_specific(mask, labels)}
    if not outlier_masks:
        return

    row_mask = np.logical_or.reduce(list(outlier_masks.values()))
    should_drop_rows = row_mask.sum() <= max(1, MAX_DROPPED_FRACTION * len(row_mask))
    for name, mask in outlier_masks.items():
        values = table.frame[name]
        action = (
            "Rows with outliers are dropped" if should_drop_rows or name in target_names else "It is treated as missing"
        )
        table.notes.append(
            f"Column `{name}` has an outlier on {format_lines(values.index[mask])}: {values[mask].iloc[0]:.6g}, "
            f"while the other values range from {values[~mask].min():.6g} to {values[~mask].max():.6g}. "
            f"{action}; correct the value, or --keep the column."
        )
        table.frame[name] = values.mask(mask)
    if should_drop_rows:
        table.frame = table.frame[~row_mask]


def _is_class_specific(outlier_mask: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether the outliers all have one class beyond chance, as when all very large payments are fraudulent."""
    outlier_labels = labels[outlier_mask]
    if len(outlier_labels) < 2 or (outlier_labels != outlier_labels[0]).any():
        return False
    class_frequency = (labels == outlier_labels[0]).mean()
    return bool(class_frequency ** len(outlier_labels) < SIGNIFICANCE_LEVEL)
