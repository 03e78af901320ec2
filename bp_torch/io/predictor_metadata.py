"""The typed metadata of a `Predictor`, and its conversion to and from the JSON data of `Predictor.source`."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from bp_torch.io.schemas import (
    CategoricalColumn,
    CharacterFormat,
    Column,
    DateColumn,
    InputSchema,
    NumericColumn,
    TableSchema,
    TargetEncodedColumn,
)

OPTIONAL_FIELDS = ("intervals", "central_ranges", "recall_step_count", "unusable_reason")  # omitted from JSON if None


@dataclass(frozen=True)
class PredictionInterval:
    """The interval of one regression target, as margins that are piecewise linear in the prediction."""

    knots: list[float]  # predicted values, in ascending order
    lower_margins: list[float]  # one per knot
    upper_margins: list[float]

    def compute_margins(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances from each prediction to the lower and the upper bound."""
        lower_margins = np.interp(predictions, self.knots, self.lower_margins)
        upper_margins = np.interp(predictions, self.knots, self.upper_margins)
        return lower_margins, upper_margins


@dataclass
class PredictorMetadata:
    """The input schema and the other non-tensor data of a predictor. The field names are keys in model files."""

    schema: InputSchema | None = None  # None unless the predictor was trained on a table or on characters
    intervals: list[PredictionInterval] | None = None  # one per target of a regression ensemble
    central_ranges: list[list[float] | None] | None = None  # one per feature; set together with `intervals`
    recall_step_count: int | None = None  # for `sequence`: the number of glyphs that are recalled from the first one
    unusable_reason: str | None = None  # `History.stopped` of a run that ended before the network had learned
    user_data: dict[str, Any] = field(default_factory=dict)  # the entries of `source` that bp_torch does not read

    def to_dict(self) -> dict[str, Any]:
        """Return the metadata as new JSON data. A table schema is at the top level, and an image format in "form"."""
        fields = _convert_tuples_to_lists(asdict(self))
        source = fields["user_data"]
        if isinstance(self.schema, TableSchema):
            source |= fields["schema"]
        elif isinstance(self.schema, CharacterFormat):
            source["form"] = fields["schema"]
        return source | {name: fields[name] for name in OPTIONAL_FIELDS if fields[name] is not None}

    @classmethod
    def from_dict(cls, source: Mapping[str, Any]) -> Self:
        """Invert `to_dict`. If `source` holds no valid schema, all of it becomes `user_data`."""
        entries = copy.deepcopy(dict(source))
        try:
            schema = CharacterFormat(**entries.pop("form")) if "form" in entries else _pop_table_schema(entries)
            fields = {name: entries.pop(name, None) for name in OPTIONAL_FIELDS}
            if fields["intervals"] is not None:
                fields["intervals"] = [PredictionInterval(**interval) for interval in fields["intervals"]]
        except (AttributeError, KeyError, TypeError):  # a user's own data may use the same keys
            return cls(user_data=copy.deepcopy(dict(source)))
        return cls(schema, **fields, user_data=entries)

    def get_schema[Schema](self, schema_class: type[Schema]) -> Schema:
        """Return the schema, for a caller that has already established its class."""
        assert isinstance(self.schema, schema_class)
        return self.schema


def _pop_table_schema(entries: dict[str, Any]) -> TableSchema:
    """Remove the fields of a table schema from `entries`, and return the schema. Only "columns" is required."""
    columns = tuple(_parse_column(column) for column in entries.pop("columns"))
    fields = {name: entries.pop(name) for name in TableSchema.__dataclass_fields__ if name in entries}
    fields["target_columns"] = [_parse_column(column) for column in fields.get("target_columns", ())]
    fields.setdefault("column_names", [column.name for column in columns])
    return TableSchema(columns, **_convert_lists_to_tuples(fields))


def _parse_column(entries: Mapping[str, Any]) -> Column:
    fields = _convert_lists_to_tuples(entries)
    if "effects" in fields:
        fields["effects"] = tuple(map(tuple, fields["effects"]))
        return TargetEncodedColumn(**fields)
    if "categories" in fields:
        return CategoricalColumn(**fields)
    if "cycles" in fields:
        return DateColumn(**fields)
    return NumericColumn(**fields)


def _convert_lists_to_tuples(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in entries.items()}


def _convert_tuples_to_lists(value: Any) -> Any:
    """Convert tuples to lists recursively, so that the value is unchanged by a JSON round trip."""
    if isinstance(value, dict):
        return {key: _convert_tuples_to_lists(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_convert_tuples_to_lists(item) for item in value]
    return value
