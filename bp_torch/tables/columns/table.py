"""An in-memory table, with column lookup by name and parsing of columns as labels or numbers."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bp_torch.errors import InputError
from bp_torch.io.schemas import PERCENT
from bp_torch.tables.columns.affixes import find_shared_affix, strip_affix
from bp_torch.tables.columns.cells import MISSING_NUMBER_PATTERN, find_decimal_marks, normalize_text, parse_number
from bp_torch.tables.columns.units import (
    format_unit,
    infer_column_unit,
    is_compatible_unit,
    parse_unit,
    strip_unit,
)

INTEGER_WITH_DECIMALS_PATTERN = re.compile(r"^([-+]?\d+)[.,]00?$")  # 3.0 or 3,00, but not 3,000
THREE_DECIMALS_PATTERN = re.compile(r"-?\d+\.\d{3}")  # as text, the point could be a thousands separator
AFFIX_SAMPLE_SIZE = 200

# Limits on what an error message quotes.
MAX_QUOTED_CELL_LENGTH = 60
MAX_LISTED_COLUMNS = 30


@dataclass(frozen=True)
class ParsedNumbers:
    """The result of parsing a column as numbers."""

    values: np.ndarray  # (rows,), float64; NaN for a missing value
    invalid_mask: np.ndarray  # (rows,); true where a cell is neither a finite number nor a missing value
    unit: str = ""


@dataclass
class Table:
    """A DataFrame of numeric or unparsed text columns, indexed by line number, with metadata about its source."""

    name: str
    frame: pd.DataFrame
    has_header: bool = True  # false if the column names were generated
    decimal: str | None = "."  # the fallback decimal mark for columns of ambiguous cells such as 1,234
    date_order: str | None = None  # the value of --date-order
    notes: list[str] = field(default_factory=list)
    blank_column_indices: tuple[int, ...] = ()  # indices of the file's columns that have neither a name nor a value
    has_typed_cells: bool = False  # true for a DataFrame or a workbook, which stores 40% as 0.4
    all_lines: pd.Index = field(default_factory=lambda: pd.Index([]))  # of all data rows, including empty ones
    converted_columns: set[str] = field(default_factory=set)  # columns whose cells `set_numbers` has replaced
    kept_columns: set[str] = field(default_factory=set)  # those of --keep
    raw_frame: pd.DataFrame = field(default_factory=pd.DataFrame)  # the cells before `mark_missing`
    row_weights: "pd.Series[float] | None" = None  # by line; an ARFF file's instance weights
    default_targets: tuple[str, ...] = ()  # if the file identifies its targets; otherwise the last column is used
    encoding: str = ""  # of a text file, if it was detected and is not Unicode
    header_line: int | None = None  # in a text file or a sheet
    is_legacy: bool = False  # the value of `LoaderOptions.legacy_table_parsing`

    def mark_missing(self, specs: Sequence[str]) -> None:
        """Replace matching cells by NaN: the spec `0` applies to every column, and `pulse=0` to one.

        A numeric spec matches by value, so `0` also matches `0.0`.
        """
        if specs:
            self.frame = self.frame.copy()
        for spec in specs:
            spec_column, marker = parse_missing_spec(spec)
            marker_value = parse_number(marker).point_value  # NaN if the marker is not a number
            for column in self.frame:
                if not spec_column or column == self.find_column(spec_column):
                    self._mask_marker(column, marker, marker_value)

    def drop_empty_rows(self, categories: Collection[str]) -> None:
        """Drop the rows in which every cell is blank, or is a marker such as NA or - that is not in `categories`."""
        empty_rows = self.frame
        for column in self.frame:
            cells = empty_rows[column]
            missing_mask = cells.isna()
            if not has_numeric_dtype(cells):
                unique_cells = cells.unique().tolist()
                markers = [cell for cell in unique_cells if MISSING_NUMBER_PATTERN.fullmatch(str(cell).strip())]
                missing_mask |= cells.isin([marker for marker in markers if str(marker).strip() not in categories])
            empty_rows = empty_rows[missing_mask]
        self.frame = self.frame.drop(empty_rows.index)

    def find_column(self, name: str) -> str | None:
        """Return the column with that name, or else the unique match ignoring case, spaces and underscores."""
        if name in self.frame:
            return name
        matches = [column for column in self.frame if _normalize_name(column) == _normalize_name(name)]
        return matches[0] if len(matches) == 1 else None

    def resolve_columns(self, specs: Sequence[str]) -> list[str]:
        """Resolve names or 1-based numbers to column names. `a,b` is split, unless a column has that name."""
        columns = []
        for spec in specs:
            names = [spec] if self.find_column(spec) else spec.split(",")
            for name in names:
                columns.append(self._resolve_column(name.strip()))
        return list(dict.fromkeys(columns))

    def parse_labels(self, column: str) -> "pd.Series[str]":
        """Return a column as a categorical series of normalized text: `3.0` becomes "3", and a blank ""."""
        cell_indices, unique_cells = pd.factorize(self.frame[column], use_na_sentinel=False)
        cell_labels = np.array([_format_label(cell) for cell in unique_cells.tolist()], object)
        label_indices, labels = pd.factorize(cell_labels)
        return pd.Series(pd.Categorical.from_codes(label_indices[cell_indices], labels), self.frame.index)

    def parse_numbers(self, column: str, expected_unit: str | None = None) -> ParsedNumbers:
        """Parse a column as numbers. Cells that are not numbers are flagged; `validate_numbers` raises for them.

        `expected_unit` is the unit that a model was trained on. If it is None, the unit is inferred from the cells.
        """
        cells = self.frame[column]
        if not has_numeric_dtype(cells):
            return self._parse_text_column(column, expected_unit)
        values = cells.to_numpy(np.float64, na_value=np.nan)
        if expected_unit == PERCENT and not self.has_typed_cells and column not in self.converted_columns:
            row_units = np.where(np.isnan(values), PERCENT, "")
            self._validate_units(column, row_units, PERCENT, is_model_unit=True)
        return ParsedNumbers(values, invalid_mask=np.isinf(values))

    def validate_numbers(self, column: str, numbers: ParsedNumbers, hint: str) -> None:
        """Raise an `InputError` for the first cell that is not a number. The message ends with `hint`."""
        if numbers.invalid_mask.any():
            raise InputError(f"{self.format_cell(column, numbers.invalid_mask.argmax())} is not a number; {hint}")

    def set_numbers(self, column: str, values: np.ndarray) -> None:
        """Replace a column's cells by their parsed values."""
        self.frame[column] = values
        self.converted_columns.add(column)

    def format_cell(self, column: str, row_index: int | np.integer) -> str:
        """Return a cell's location and text, such as "a.csv, line 9, column `mass`: `3.4x`"."""
        cell = str(self.frame[column].iloc[row_index]).strip()[:MAX_QUOTED_CELL_LENGTH]
        return f"{self._format_location(self.frame.index[row_index], column)}: `{cell}`"

    def _mask_marker(self, column: str, marker: str, marker_value: float) -> None:
        cells = self.frame[column]
        if has_numeric_dtype(cells):
            self.frame[column] = cells.mask(cells == marker_value)
        elif not has_datetime_dtype(cells):
            labels = self.parse_labels(column)
            matches = [label for label in labels.cat.categories if label == marker or _has_value(label, marker_value)]
            self.frame[column] = cells.mask(labels.isin(matches))

    def _parse_text_column(self, column: str, expected_unit: str | None) -> ParsedNumbers:
        # Parsing is slow, so each unique string is parsed once; `text_indices` maps the results back to rows.
        cells = self.frame[column].astype(object).fillna("").tolist()
        format_cell = _format_typed_cell if self.has_typed_cells and not self.is_legacy else str
        text_indices, unique_texts = pd.factorize(np.array(list(map(format_cell, cells)), object))
        texts = pd.Index(unique_texts, object)
        text_units = _parse_units(texts)
        missing_mask = _find_missing_markers(texts)

        is_model_unit = expected_unit is not None
        column_unit = expected_unit
        if column_unit is None:
            affix = self._find_affix(texts, text_indices[~missing_mask[text_indices]])
            column_unit = affix or infer_column_unit(text_units[~missing_mask].tolist())
        if column_unit not in ("", PERCENT) and not self.is_legacy:
            texts = _strip_affixes(texts, text_units, column_unit)
        if (column_unit or is_model_unit) and text_units.any():
            texts = pd.Index([strip_unit(text) for text in texts], object)

        point_values, comma_values = self._parse_with_both_marks(texts)
        ambiguous_mask = np.abs(point_values - comma_values) > 0
        marks = find_decimal_marks(point_values, comma_values)
        if self._resolve_decimal_mark(column, marks, ambiguous_mask[text_indices]) == ",":
            values = np.where(np.isnan(comma_values), point_values, comma_values)
        else:
            values = np.where(np.isnan(point_values), comma_values, point_values)

        number_mask = np.isfinite(values)
        invalid_mask = ~number_mask & ~missing_mask
        invalid_mask[invalid_mask] = [not _is_missing_marker(text) for text in texts[invalid_mask]]

        text_units[~number_mask | (values == 0)] = column_unit  # zero is valid in any unit
        if self.has_typed_cells:
            text_units[text_units == ""] = column_unit
        if not invalid_mask.any():
            self._validate_units(column, text_units[text_indices], column_unit, is_model_unit)
        return ParsedNumbers(values[text_indices], invalid_mask[text_indices], column_unit)

    def _find_affix(self, texts: pd.Index, text_indices: np.ndarray) -> str:
        """Return the affix that a sample of the rows share. `text_indices` has each row's index in `texts`."""
        if self.is_legacy:
            return ""
        stride = len(text_indices) // AFFIX_SAMPLE_SIZE + 1
        return find_shared_affix(texts[text_indices[::stride]].tolist())

    def _validate_units(self, column: str, row_units: np.ndarray, expected_unit: str, is_model_unit: bool) -> None:
        for unit in pd.unique(row_units):
            if not is_compatible_unit(unit, expected_unit):
                reference = "the model was trained on values" if is_model_unit else "the other cells are"
                raise InputError(
                    f"{self.format_cell(column, (row_units == unit).argmax())} is {format_unit(unit)}, "
                    f"but {reference} {format_unit(expected_unit)}; convert it to match"
                )

    def _parse_with_both_marks(self, texts: pd.Index) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of `texts` with a decimal point and with a decimal comma."""
        pandas_values = pd.to_numeric(pd.Series(texts), errors="coerce").to_numpy(np.float64)
        if self.decimal == "." and not texts.str.contains(",").any():
            reparse_mask = ~np.isfinite(pandas_values)  # without commas, every finite value from pandas is correct
        else:
            reparse_mask = np.ones(len(texts), bool)

        point_values, comma_values = pandas_values.copy(), pandas_values.copy()
        for index, text in zip(np.flatnonzero(reparse_mask), texts[reparse_mask], strict=True):
            point_values[index], comma_values[index] = parse_number(text)
        return point_values, comma_values

    def _resolve_decimal_mark(self, column: str, column_marks: set[str], ambiguous_mask: np.ndarray) -> str | None:
        """Return the column's decimal mark, or else the table's, or None if no value depends on it."""
        if len(column_marks) == 1:
            (mark,) = column_marks
            self.decimal = self.decimal or mark
            return mark
        if not column_marks and self.decimal is not None:
            return self.decimal
        if ambiguous_mask.any():
            line = self.frame.index[ambiguous_mask.argmax()]
            hint = "use one number format in the whole column" if column_marks else "set the mark with --decimal"
            raise InputError(
                f"{self._format_location(line, column)}: {self.frame[column][line]} could have a decimal mark "
                f"or a thousands separator; {hint}"
            )
        return None

    def _resolve_column(self, name_or_number: str) -> str:
        if column := self.find_column(name_or_number):
            return column
        columns = list(self.frame)
        if name_or_number.isdecimal() and 1 <= int(name_or_number) <= len(columns):
            return columns[int(name_or_number) - 1]
        raise InputError(
            f"{self.name} has no column `{name_or_number}`; expected one of {', '.join(columns[:MAX_LISTED_COLUMNS])}"
        )

    def _format_location(self, line: object, column: str) -> str:
        return f"{self.name}, {self.frame.index.name or 'line'} {line}, column `{column}`"


def parse_missing_spec(spec: str) -> tuple[str, str]:
    """Split a --missing value such as `pulse=0` into its column and marker. The column is "" for a bare `0`."""
    column, _, marker = spec.rpartition("=")
    return column, marker


def has_numeric_dtype(cells: pd.Series) -> bool:
    """Return whether the dtype is integer or floating point; bool does not count."""
    return cells.dtype.kind in "iuf"


def has_datetime_dtype(cells: pd.Series) -> bool:
    return cells.dtype.kind == "M"


def deduplicate_names(names: list[str]) -> list[str]:
    """Rename a blank name to `column 3`, and a repeated name to `name (2)`."""
    name_counts: Counter[str] = Counter()
    unique_names = []
    for column_number, name in enumerate(names, 1):
        name_counts[name] += 1
        if not name:
            unique_names.append(f"column {column_number}")
        elif name_counts[name] > 1:
            unique_names.append(f"{name} ({name_counts[name]})")
        else:
            unique_names.append(name)
    return unique_names


def _parse_units(texts: pd.Index) -> np.ndarray:
    """Return each text's unit or "". Texts with only numeric characters are skipped for speed."""
    units = np.full(len(texts), "", object)
    candidate_indices = np.flatnonzero(texts.str.contains(r"[^-+\d.,eE ]"))
    units[candidate_indices] = [parse_unit(text) for text in texts[candidate_indices]]
    return units


def _strip_affixes(texts: pd.Index, text_units: np.ndarray, unit: str) -> pd.Index:
    """Remove `unit` from the texts in which `parse_unit` did not recognize it, and record it in `text_units`."""
    stripped_texts = texts.to_numpy(copy=True)
    unrecognized_indices = np.flatnonzero(text_units != unit)
    stripped_texts[unrecognized_indices] = [strip_affix(text, unit) for text in texts[unrecognized_indices]]
    text_units[stripped_texts != texts.to_numpy()] = unit
    return pd.Index(stripped_texts, object)


def _format_typed_cell(cell: object) -> str:
    """Convert a cell to text that parses to the same value under either decimal mark: 1.375 becomes `1.3750`."""
    text = str(cell)
    is_ambiguous = not isinstance(cell, str) and THREE_DECIMALS_PATTERN.fullmatch(text)
    return f"{text}0" if is_ambiguous else text


def _find_missing_markers(texts: pd.Index) -> np.ndarray:
    """Return a mask of the texts that are missing-value markers. Texts with a digit are skipped for speed."""
    missing_mask = np.zeros(len(texts), bool)
    candidate_indices = np.flatnonzero(~texts.str.contains(r"\d"))
    missing_mask[candidate_indices] = [_is_missing_marker(text) for text in texts[candidate_indices]]
    return missing_mask


def _is_missing_marker(text: str) -> bool:
    return MISSING_NUMBER_PATTERN.fullmatch(normalize_text(text)) is not None


def _has_value(text: str, value: float) -> bool:
    """Return whether `text` parses to `value` under either decimal mark."""
    number = parse_number(text)
    return not np.isnan(value) and value in (number.point_value, number.comma_value)


def _normalize_name(name: str) -> str:
    return name.replace(" ", "").replace("_", "").casefold()


def _format_label(cell: object) -> str:
    if pd.isna(cell):
        return ""
    return INTEGER_WITH_DECIMALS_PATTERN.sub(r"\1", normalize_text(str(cell)))
