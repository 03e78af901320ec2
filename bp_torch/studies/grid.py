"""The hyperparameter grid of a study.

A factor is a hyperparameter that a study can vary, a level is one of its values, and a setting is one combination of
levels.
"""

import math
from collections.abc import Iterable, Mapping
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np

from bp_torch.errors import require
from bp_torch.nn.settings import NetworkSettings, format_hidden_sizes, parse_hidden_sizes
from bp_torch.training.algorithm import filter_settings_for_rule, get_rule, get_rule_defaults
from bp_torch.training.settings import FitSettings

SETTING_SPECS = NetworkSettings.get_specs() | FitSettings.get_specs()
FACTORS = tuple(name for name, spec in SETTING_SPECS.items() if spec.factor)
MAX_NETWORK_COUNT = 1_000_000


class Grid:
    """Enumerates one network per setting and seed. Network n has the setting with index n // len(seeds).

    Args:
        overrides: The user's settings. A factor may be a list of levels.
        defaults: The task's defaults. The defaults of the update rule take precedence over them.
        seeds: The number of consecutive seeds, or a list of seeds.
        base: Levels around which to vary one factor at a time, or None for every combination.
        defaults_by_rule: Replacements for `defaults`, by the name of the update rule.

    Attributes:
        factor_overrides: For each setting, the levels that the user specified.
        resolved_settings: For each setting, the overrides merged with the defaults.
        settings: For each setting, the level of every factor as the tables show it.
    """

    def __init__(
        self,
        overrides: Mapping[str, Any],
        defaults: Mapping[str, Any],
        seeds: int | Iterable[int],
        base: Mapping[str, Any] | None,
        defaults_by_rule: Mapping[str, Mapping[str, Any]] = {},
    ) -> None:
        levels = {name: _parse_levels(name, overrides[name]) for name in FACTORS if name in overrides}
        self.base = None if base is None else _complete_base(levels, base)
        combinations = _build_full_factorial(levels) if self.base is None else _build_one_at_a_time(self.base, levels)
        shared_overrides = {name: value for name, value in overrides.items() if name not in FACTORS}
        self.seeds = _parse_seeds(seeds, first_seed=shared_overrides.get("seed", defaults.get("seed", 0)))
        _validate_network_count(len(combinations) * len(self.seeds))

        self.factor_overrides: list[dict[str, Any]] = []
        self.resolved_settings: list[dict[str, Any]] = []
        self.settings: list[dict[str, Any]] = []
        has_multiple_rules = len(levels.get("optimizer", ())) > 1
        for combination in combinations:
            setting_overrides = shared_overrides | combination
            task_defaults = defaults
            unused_names: tuple[str, ...] = ()
            if has_multiple_rules:
                rule_name = combination["optimizer"]
                setting_overrides = filter_settings_for_rule(rule_name, setting_overrides)
                task_defaults = defaults_by_rule.get(rule_name, defaults)
                unused_names = get_rule(rule_name).unused_settings
            resolved = {**task_defaults, **get_rule_defaults(setting_overrides), **setting_overrides}
            if has_multiple_rules and resolved in self.resolved_settings:
                continue  # it differs from an earlier setting only in a factor that its rule does not use
            _build_fit_settings(resolved)  # validate now, before any network trains
            self.factor_overrides.append(combination)
            self.resolved_settings.append(resolved)
            self.settings.append(_extract_factors(resolved) | {name: None for name in FACTORS if name in unused_names})

    def __len__(self) -> int:
        return len(self.settings) * len(self.seeds)

    @property
    def varied_factors(self) -> list[str]:
        """The names of the factors that have more than one level."""
        return [name for name in FACTORS if len({overrides.get(name) for overrides in self.factor_overrides}) > 1]

    def get_setting_index(self, network_index: int) -> int:
        return network_index // len(self.seeds)

    def get_seed(self, network_index: int) -> int:
        return self.seeds[network_index % len(self.seeds)]

    def get_resolved_settings(self, network_index: int) -> dict[str, Any]:
        return self.resolved_settings[self.get_setting_index(network_index)]

    def build_fit_settings(self, network_index: int) -> FitSettings:
        return _build_fit_settings(self.get_resolved_settings(network_index) | {"seed": self.get_seed(network_index)})


def _build_fit_settings(settings: Mapping[str, Any]) -> FitSettings:
    fit_specs = FitSettings.get_specs()
    return FitSettings(**{name: value for name, value in settings.items() if name in fit_specs})


def _extract_factors(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _normalize_level(name, settings.get(name, SETTING_SPECS[name].default)) for name in FACTORS}


def _normalize_level(name: str, value: Any) -> Any:
    """Return a level as the tables show it: one hidden layer is an integer, and several are a string like "30x20"."""
    if name == "hidden":
        hidden_sizes = parse_hidden_sizes(value)
        return format_hidden_sizes(hidden_sizes) if len(hidden_sizes) > 1 else sum(hidden_sizes)
    if name in ("activation", "optimizer"):
        require(isinstance(value, str), f"in a study, {name} must be a name (a string), got {value!r}")
    return value.item() if isinstance(value, np.generic) else value


def _parse_levels(name: str, value: Any) -> list[Any]:
    """Return the unique levels of a factor whose `value` is one level or a sequence of levels."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    levels = value if isinstance(value, list | tuple | range) else [value]
    require(len(levels), f"{name} must have at least one value, got {value!r}")
    return list(dict.fromkeys(_normalize_level(name, level) for level in levels))


def _parse_seeds(seeds: Any, first_seed: int) -> list[int]:
    """Return the unique seeds, given either their number or an iterable of them."""
    if isinstance(seeds, Integral):
        seed_count = int(seeds)
        seeds = range(first_seed, first_seed + seed_count)
    else:
        seeds = list(seeds)
        seed_count = len(seeds)
    require(
        1 <= seed_count <= MAX_NETWORK_COUNT,
        f"the number of seeds must be from 1 to {MAX_NETWORK_COUNT:,}, got {seed_count:,}",
    )
    unique_seeds = list(dict.fromkeys(map(int, seeds)))
    require(min(unique_seeds) >= 0, f"seeds must be 0 or more, got {min(unique_seeds)}")
    return unique_seeds


def _validate_network_count(network_count: int) -> None:
    require(
        network_count <= MAX_NETWORK_COUNT,
        f"a study of {network_count:,} networks is over the limit of {MAX_NETWORK_COUNT:,}; use fewer values or seeds",
    )


def _build_full_factorial(levels: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """Return every combination of the factors' levels."""
    _validate_network_count(math.prod(map(len, levels.values())))
    return [dict(zip(levels, values, strict=True)) for values in product(*levels.values())]


def _build_one_at_a_time(base: dict[str, Any], levels: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """Return `base`, followed by each combination that differs from it in exactly one factor."""
    combinations = [base]
    for name, values in levels.items():
        combinations += [base | {name: value} for value in values if value != base[name]]
    return combinations


def _complete_base(levels: Mapping[str, list[Any]], base: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base`, with each missing factor set to its first level."""
    for name in base:
        require(name in FACTORS, f"base has the key {name!r}; expected only the factors {', '.join(FACTORS)}")
    first_levels = {name: values[0] for name, values in levels.items()}
    return first_levels | {name: _normalize_level(name, value) for name, value in base.items()}
