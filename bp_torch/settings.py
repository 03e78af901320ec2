"""Declare each setting once, as a dataclass field.

The command-line flag, its help text, the validation and the keyword argument are all generated from that field. Each
package keeps its dataclasses in its own `settings.py`. None of those imports torch, so that `--help` is fast.
"""

import difflib
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from numbers import Integral, Real
from typing import Any, Self

from bp_torch.errors import InputError, require, validate_choice

Validator = Callable[[str, Any], None]  # takes a setting's name and value; raises `InputError` if the value is invalid


@dataclass(frozen=True)
class SettingSpec:
    """The default, help text, parser and validator of one setting."""

    default: Any
    help: str
    metavar: str | None = None  # the flag's argument in `--help`, such as RATE; defaults to the choices
    parse: Callable[[str], Any] = str  # converts the flag's argument; `bool` creates the flags --name and --no-name
    choices: Collection[str] = ()
    check: Validator | None = None
    normalize: Callable[[Any], Any] | None = None  # converts each accepted Python type to the canonical one
    flag: bool = True  # False if the setting has no command-line flag
    multiple: bool = False  # whether the flag takes a list of values
    factor: bool = False  # whether a study can vary the setting
    resumable: bool = False  # whether the value may change on --resume
    path: bool = False  # whether the value is saved as an absolute path

    def format_docstring(self) -> str:
        """Return the help text as a sentence, followed by the choices if there are any."""
        sentence = f"{self.help[0].upper()}{self.help[1:]}."
        if not self.choices:
            return sentence
        return f"{sentence} One of {', '.join(f'`{choice!r}`' for choice in self.choices)}."

    def validate(self, name: str, value: Any) -> Any:
        """Return the normalized `value`, or raise an `InputError` if it is invalid."""
        if value is None and self.default is None:
            return value
        if getattr(value, "ndim", None) == 0:  # a NumPy or torch scalar
            value = value.item()
        if self.normalize:
            value = self.normalize(value)
        if self.choices:
            validate_choice(name, value, self.choices)
        if self.check:
            self.check(name, value)
        return value


def setting(default: Any, help: str, metavar: str | None = None, **spec_options: Any) -> Any:
    """Declare a setting, as `dataclasses.field` declares a field. The arguments are those of `SettingSpec`."""
    return field(default=default, metadata={"spec": SettingSpec(default, help, metavar, **spec_options)})


@dataclass(frozen=True)
class SettingsGroup:
    """Base class of the settings dataclasses. The constructor normalizes and validates every field."""

    def __post_init__(self) -> None:
        for name, spec in self.get_specs().items():
            object.__setattr__(self, name, spec.validate(name, getattr(self, name)))

    @classmethod
    @cache
    def get_specs(cls) -> dict[str, SettingSpec]:
        return {setting_field.name: setting_field.metadata["spec"] for setting_field in fields(cls)}

    @classmethod
    def get_flag_specs(cls) -> dict[str, SettingSpec]:
        """Return the specs of the settings that the command line and `train` accept."""
        return {name: spec for name, spec in cls.get_specs().items() if spec.flag}

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any], **extra_values: Any) -> Self:
        """Create the group from `extra_values` and from the keys of `values` that are flags of this group."""
        flag_values = {name: values[name] for name in cls.get_flag_specs() if name in values}
        return cls(**flag_values, **extra_values)

    def get_flag_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.get_flag_specs()}


def format_flag(name: str) -> str:
    """Return the command-line flag of a setting: "--batch-size" for "batch_size"."""
    return "--" + name.replace("_", "-")


def validate_setting_names(names: Collection[str], valid_names: Collection[str]) -> None:
    """Raise an `InputError`, with the closest valid name, for the first of `names` that is not in `valid_names`."""
    for name in names:
        if name not in valid_names:
            close_matches = difflib.get_close_matches(name, valid_names, 1)
            hint = f"; did you mean {close_matches[0]}?" if close_matches else ""
            raise InputError(f"unknown setting {name!r}{hint}")


def create_integer_validator(minimum: int) -> Validator:
    """Return a validator that accepts 64-bit integers of at least `minimum`."""

    def validate_integer(name: str, value: Any) -> None:
        is_valid = isinstance(value, Integral) and minimum <= int(value) < 2**63
        require(is_valid, f"{name} must be an integer of {minimum} or more, got {value!r}")

    return validate_integer


def validate_non_negative(name: str, value: Any) -> None:
    is_valid = isinstance(value, Real) and 0 <= float(value) < math.inf
    require(is_valid, f"{name} must be 0 or more, got {value!r}")


def validate_fraction(name: str, value: Any) -> None:
    is_valid = isinstance(value, Real) and 0 <= float(value) < 1
    require(is_valid, f"{name} must be at least 0 and below 1, got {value!r}")


def document_settings[Function: Callable[..., Any]](group: type[SettingsGroup]) -> Callable[[Function], Function]:
    """Return a decorator that lists the settings of `group` in a function's signature and docstring.

    The function's last parameter must be `**settings`.
    """

    def decorator(function: Any) -> Any:
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())[:-1]
        argument_lines = []
        for name, spec in group.get_specs().items():
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=spec.default))
            argument_lines.append(f"    {name}: {spec.format_docstring()}")
        function.__signature__ = signature.replace(parameters=parameters)
        function.__doc__ = _extend_args_section(inspect.getdoc(function) or "", argument_lines)
        return function

    return decorator


def _extend_args_section(docstring: str, argument_lines: list[str]) -> str:
    """Insert `argument_lines` at the end of the `Args:` section of a Google-style docstring."""
    summary, heading, sections = docstring.partition("Args:\n")
    arguments, blank_line, later_sections = sections.partition("\n\n")
    return "\n".join([summary + heading + arguments, *argument_lines]) + blank_line + later_sections
