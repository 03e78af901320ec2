"""The schemas that describe a model's raw features: the columns of a table, or the format of a character image.

The field names are keys in model files.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

PERCENT = "%"
CYCLE_PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}  # in days


@dataclass(frozen=True)
class NumericColumn:
    """A column of numbers, which is one feature, followed by an indicator feature for each suspected code."""

    name: str
    needs_float64: bool = False  # whether float32 has too little precision or range for the values
    unit: str | None = None  # such as "kg" or "%"; "" for numbers without a unit
    missing_codes: tuple[float, ...] = ()  # the numbers that denote a missing value, such as -999
    range: tuple[float, float] | None = None  # the minimum and maximum in the training table
    suspected_codes: tuple[float, ...] = ()  # numbers that are either real values or denote a missing one

    @property
    def width(self) -> int:
        return 1 + len(self.suspected_codes)

    @property
    def feature_names(self) -> list[str]:
        unit = "1 for 100%" if self.unit == PERCENT else self.unit
        value_name = f"{self.name} ({unit})" if unit else self.name
        indicator_names = [f"{self.name} = {code:.10g} (then {self.name} is NaN)" for code in self.suspected_codes]
        return [value_name, *indicator_names]

    def compute_features(self, values: np.ndarray) -> np.ndarray:
        """Map (rows,) values to (rows, width) features. A suspected code becomes NaN and sets its indicator."""
        indicators = values[:, None] == np.array(self.suspected_codes)
        return np.column_stack([np.where(indicators.any(1), np.nan, values), indicators])


@dataclass(frozen=True)
class CategoricalColumn:
    """A column of labels, which is one-hot encoded."""

    name: str
    categories: tuple[str, ...]
    is_truncated: bool = False  # whether the training rows had further categories, as in some models of format 1

    @property
    def width(self) -> int:
        return len(self.categories)

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name} = {category}" for category in self.categories]


@dataclass(frozen=True)
class TargetEncodedColumn:
    """A column with many labels. Its features are each label's effects on the targets, then the one-hot features."""

    name: str
    categories: tuple[str, ...]  # in order of decreasing frequency
    one_hot_count: int  # this many of the first categories also have a one-hot feature
    effects: tuple[tuple[float, ...], ...] = ()  # (categories, effects); a blank or unseen label has effects of 0

    @property
    def effect_count(self) -> int:
        return len(self.effects[0]) if self.effects else 0

    @property
    def width(self) -> int:
        return self.effect_count + self.one_hot_count

    @property
    def feature_names(self) -> list[str]:
        effect_names = [f"{self.name}: effect {index}" for index in range(self.effect_count)]
        return effect_names + [f"{self.name} = {category}" for category in self.categories[: self.one_hot_count]]


@dataclass(frozen=True)
class DateColumn:
    """Dates or times, encoded as the days since `range[0]`, if there is a range, and each cycle's sine and cosine."""

    name: str
    order: str  # the result of `infer_date_order`
    cycles: tuple[str, ...]  # keys of CYCLE_PERIODS
    range: tuple[float, float] | None = None  # in the training table, as days since 1970; None for a time of day

    @property
    def width(self) -> int:
        return (1 if self.range else 0) + 2 * len(self.cycles)

    @property
    def feature_names(self) -> list[str]:
        names = [f"{self.name}: days since 1970 - {self.range[0]}"] if self.range else []
        for cycle in self.cycles:
            for function in ("sin", "cos"):
                names.append(f"{self.name}: {function}(2 pi days since 1970 / {CYCLE_PERIODS[cycle]})")
        return names

    def compute_features(self, days: np.ndarray) -> np.ndarray:
        """Map (rows,) days since 1970 to (rows, width) features."""
        features = [days - self.range[0]] if self.range else []
        for cycle in self.cycles:
            angle = 2 * np.pi * days / CYCLE_PERIODS[cycle]
            features += [np.sin(angle), np.cos(angle)]
        return np.column_stack(features)


Column = NumericColumn | CategoricalColumn | TargetEncodedColumn | DateColumn


@dataclass(frozen=True)
class TableSchema:
    """Everything that is needed to parse and encode a new table in the same way as a model's training table."""

    columns: tuple[Column, ...]  # the input columns, in feature order
    column_names: tuple[str, ...]  # of all columns of the training table, including the targets and the unused ones
    targets: tuple[str, ...] = ()
    has_header: bool = True  # whether the training table had a header
    decimal: str | None = None  # the training table's decimal mark
    blank_column_indices: tuple[int, ...] = ()  # of the unnamed, empty columns in the training table
    missing_specs: tuple[str, ...] = ()  # the values of --missing
    encoding: str | None = None  # the training file's, if detected and not Unicode, else ""; None in older models
    target_columns: tuple[NumericColumn, ...] = ()  # the units and codes of regression targets; empty in older models

    @property
    def input_names(self) -> list[str]:
        return [column.name for column in self.columns]

    def get_target_columns(self) -> list[NumericColumn]:
        """Return how to parse each regression target."""
        return list(self.target_columns) or [NumericColumn(name) for name in self.targets]

    def iter_feature_slices(self) -> Iterator[tuple[Column, slice]]:
        """Yield each input column with the slice of the features that it produces."""
        start = 0
        for column in self.columns:
            yield column, slice(start, start + column.width)
            start += column.width


@dataclass(frozen=True)
class CharacterFormat:
    """The geometry and intensity range of a dataset's images: a light character on a square background of zeros.

    Preprocessing converts each input image to this format.

    Attributes:
        size: Image side length in pixels.
        peak: Maximum intensity.
        box_height: Height in pixels of the box into which a character is scaled.
        box_width: Width in pixels of that box.
        stroke_width: Stroke width as a fraction of `box_height`. None disables stroke width normalization.
        center_by_mass: Whether a character is centered by its center of mass instead of its bounding box.
        stretch_fraction: Interpolates between preserving the aspect ratio (0) and stretching to the box (1).
        deslant_fraction: Fraction of a character's slant that is removed.
        has_boxed_symbols: Whether a frame around a character is part of it, as in ☑.
        has_disjoint_strokes: Whether a character may consist of horizontally disjoint strokes, as in 川.
        max_multi_character_score: An image with a higher score contains several characters.
            See `ConnectedComponents.compute_multi_character_score`.
    """

    size: int
    peak: float
    box_height: float
    box_width: float
    stroke_width: float | None
    center_by_mass: bool = False
    stretch_fraction: float = 0.0
    deslant_fraction: float = 0.0
    has_boxed_symbols: bool = False
    has_disjoint_strokes: bool = False
    max_multi_character_score: float = 2.0


InputSchema = TableSchema | CharacterFormat
