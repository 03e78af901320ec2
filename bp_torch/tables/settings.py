"""Settings for loading, training on and predicting for tables."""

from dataclasses import dataclass
from typing import Any

from bp_torch.runs.settings import UserDataSettings
from bp_torch.settings import SettingsGroup, setting


def _normalize_to_strings(value: Any) -> tuple[str, ...]:
    """Convert None, a single value or a sequence of values to a tuple of strings."""
    if value is None:
        return ()
    values = value if isinstance(value, list | tuple) else [value]
    return tuple(map(str, values))


def _declare_list(help: str, metavar: str = "COLUMN") -> Any:
    """Declare a setting that takes a list of strings, which is empty by default."""
    return setting((), help, metavar, normalize=_normalize_to_strings, multiple=True)


@dataclass(frozen=True)
class TableSettings(UserDataSettings):
    """Settings that control how a table is parsed and split."""

    target: tuple[str, ...] = _declare_list("the columns to predict; by default the last")
    ignore: tuple[str, ...] = _declare_list("columns to exclude from the inputs")
    keep: tuple[str, ...] = _declare_list(
        "columns whose values are all real: not an ID, and with no missing-value code"
    )
    categorical: tuple[str, ...] = _declare_list("columns whose numbers are categories, such as postal codes")
    numeric: tuple[str, ...] = _declare_list("columns that must be parsed as numbers")
    missing: tuple[str, ...] = _declare_list("missing-value markers: VALUE for all columns, or COLUMN=VALUE", "VALUE")
    task: str | None = setting(None, "by default inferred from the target", choices=("classify", "regress"))
    split: str | None = setting(
        None,
        "ordered uses the last rows as the test set, and is the default for rows in time order",
        choices=("random", "ordered"),
    )
    group: str | None = setting(
        None, "keep rows with equal values in this column on one side of every split", "COLUMN", normalize=str
    )
    sheet: str | None = setting(
        None,
        "the workbook sheet, by name or number, by default the largest visible one; or .mat variables, as P,T",
        "NAME",
        normalize=str,
    )
    date_order: str | None = setting(
        None, "the field order of ambiguous dates such as 01/02/2024", choices=("dmy", "mdy")
    )
    header: bool | None = setting(None, "whether the table has a header row; by default detected", parse=bool)
    decimal: str | None = setting(None, "the decimal mark; by default detected", "MARK", choices=(".", ","))
    encoding: str | None = setting(None, "the text encoding, such as cp1252; by default detected", "NAME")


@dataclass(frozen=True)
class CarrySettings(SettingsGroup):
    """Settings that apply only to `predict`."""

    carry: tuple[str, ...] = _declare_list("input columns to copy to the output, such as an ID; or all")
