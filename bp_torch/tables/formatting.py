"""Format lists of names and line numbers for notes and error messages."""

from collections.abc import Sequence

import pandas as pd

MAX_LISTED_ITEMS = 12
MAX_LISTED_LINES = 6
MAX_NOTES = 12


def pluralize(noun: str, count: int) -> str:
    return f"{noun}s" if count > 1 else noun


def format_names(names: Sequence[object]) -> str:
    """Return a string such as "`age`, `height` and 3 more"."""
    return format_list([f"`{name}`" for name in names])


def format_lines(lines: pd.Index) -> str:
    """Return a string such as "lines 9, 31 and 3 more". If the index has a name, it replaces "line"."""
    noun = pluralize(lines.name or "line", len(lines))
    line_numbers = [str(line) for line in lines.sort_values()[:MAX_LISTED_LINES]]
    return f"{noun} {format_list(line_numbers, total_count=len(lines))}"


def format_list(items: list[str], total_count: int | None = None) -> str:
    """Join the first `MAX_LISTED_ITEMS` items, and append how many of `total_count` are omitted."""
    listed_items = items[:MAX_LISTED_ITEMS]
    omitted_count = (total_count or len(items)) - len(listed_items)
    text = ", ".join(listed_items)
    if omitted_count > 0:
        text += f" and {omitted_count:,} more"
    return text


def truncate_notes(notes: list[str]) -> list[str]:
    """Return the first `MAX_NOTES` notes, followed by one that counts the omitted notes."""
    if len(notes) <= MAX_NOTES + 1:
        return list(notes)
    return [*notes[:MAX_NOTES], f"{len(notes) - MAX_NOTES:,} more notes are not shown."]
