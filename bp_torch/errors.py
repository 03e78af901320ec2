"""The exception for invalid user input, and the checks that raise it."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any


class InputError(ValueError):
    """Raised for an invalid argument, setting or input file.

    The message names the invalid value and says how to correct it.
    """


ErrorHandler = Callable[[InputError | OSError], None]


def require(condition: object, message: str) -> None:
    """Raise an `InputError` with `message` unless `condition` is true."""
    if not condition:
        raise InputError(message)


def validate_choice(parameter_name: str, value: object, choices: Collection[str]) -> None:
    """Raise an `InputError` that lists `choices` unless `value` is one of them."""
    # A list, unlike a dict or a set, accepts an unhashable value in a membership test.
    require(value in list(choices), f"unknown {parameter_name} {value!r}; choose one of {', '.join(choices)}")


def parse_positive_float(parameter_name: str, value: float | str) -> float:
    """Convert `value` to a float, which must be finite and greater than 0."""
    try:
        number = float(value)
    except ValueError:
        raise InputError(f"{parameter_name} must be a number, got {value!r}") from None
    require(0 < number < math.inf, f"{parameter_name} must be finite and above 0, got {value}")
    return number


def map_with_error_handler(
    items: Iterable[Any], function: Callable[[Any], Any], on_error: ErrorHandler | None
) -> Iterator[tuple[Any, Any]]:
    """Yield `(item, function(item))` for each item.

    An `InputError` or `OSError` is passed to `on_error` and the item is skipped. If `on_error` is None, it is raised.
    """
    for item in items:
        try:
            yield item, function(item)
        except (InputError, OSError) as error:
            if on_error is None:
                raise
            on_error(error)
