"""The settings common to all runs, the presets, and the precedence of defaults and overrides."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from bp_torch.errors import require
from bp_torch.nn.settings import NetworkSettings
from bp_torch.settings import SettingsGroup, setting, validate_fraction
from bp_torch.training.settings import FitSettings

RUN_DEFAULTS = {"lr": 0.05, "schedule": "cosine"}  # only the defaults that differ from those of `fit`

# Both presets train online with the momentum rule.
_TEXTBOOK_SETTINGS = {
    "optimizer": "momentum",
    "batch_size": 1,
    "epochs": 50_000,
    "loss": "squared",
    "output": "sigmoid",
    "schedule": "constant",
    "distort": False,
    "weight_decay": 0.0,
    "l1": 0.0,
    "restarts": 0,
    "patience": None,
}
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        **_TEXTBOOK_SETTINGS,
        "hidden": "30",
        "activation": "sigmoid",
        "init": "small",
        "bias": True,
        "lr": 1.0,
        "momentum": 0.2,
        "error": "mean",
        "goal": 1e-4,
        "order": "shuffled",
    },
    "listing": {
        **_TEXTBOOK_SETTINGS,
        "activation": "tanh",
        "init": "unit",
        "bias": False,
        "lr": 0.1,
        "momentum": 0.1,
        "error": "sum",
        "goal": 1e-3,
        "order": "fixed",
        "per_sample": True,
    },
}


@dataclass(frozen=True)
class RunSettings(SettingsGroup):
    """The settings of a run that are arguments of neither the network nor `fit`."""

    preset: str | None = setting(None, "use the hyperparameters of a published source", choices=tuple(PRESETS))
    order: str = setting("shuffled", "sample order within an epoch", choices=("shuffled", "fixed", "interleaved"))
    validation: float = setting(
        0.1, "fraction of the training samples used for validation", "FRACTION", parse=float, check=validate_fraction
    )
    distort: bool = setting(False, "augment characters with new random distortions in each epoch", parse=bool)
    balance: bool = setting(False, "weight the loss by inverse class frequency", parse=bool)
    device: str = setting("cpu", "cpu, cuda, cuda:N, mps or auto", "DEVICE", normalize=str, resumable=True)
    data_dir: str = setting("data", "directory for downloaded datasets", "DIR", resumable=True, path=True)


@dataclass(frozen=True)
class UserDataSettings(SettingsGroup):
    """The settings shared by all user-supplied data."""

    test: Any = setting(
        None,
        "table or directory to use as the test set, instead of 20% of DATA; none trains on all of DATA",
        "PATH",
        path=True,
    )

    @property
    def needs_test_split(self) -> bool:
        """Whether the test set must be split off from the training data."""
        return self.test is None

    @property
    def has_test_data(self) -> bool:
        """Whether the user supplied a separate test set."""
        return self.test is not None and not is_test_disabled(self.test)


def _validate_base_model_location(name: str, value: Any) -> None:
    require(
        isinstance(value, str | PathLike),
        f"{name} is a {type(value).__name__}, expected a path or a pretrained name; save the model with bp.save first",
    )


@dataclass(frozen=True)
class FinetuneSettings(SettingsGroup):
    """The setting that starts a run from a trained model."""

    finetune: Any = setting(
        None,
        "start from this run, model file or pretrained model",
        "RUN",
        path=True,
        check=_validate_base_model_location,
    )


def is_test_disabled(test: Any) -> bool:
    return isinstance(test, str) and test.lower() == "none"


@dataclass(frozen=True)
class Settings:
    """The resolved settings of a run."""

    network: NetworkSettings
    fit: FitSettings
    run: RunSettings

    def get_flag_values(self) -> dict[str, Any]:
        return self.network.get_flag_values() | self.fit.get_flag_values() | self.run.get_flag_values()


def apply_preset(overrides: Mapping[str, Any], task_defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `RUN_DEFAULTS`, `task_defaults` and the preset named in `overrides`, in increasing precedence."""
    return {**RUN_DEFAULTS, **task_defaults, **PRESETS.get(overrides.get("preset", ""), {})}


def resolve_settings(overrides: Mapping[str, Any], task_defaults: Mapping[str, Any]) -> Settings:
    """Merge `task_defaults`, the preset, the update rule's defaults and `overrides`, in increasing precedence."""
    from bp_torch.training.algorithm import get_rule_defaults  # imports torch

    values = {**apply_preset(overrides, task_defaults), **get_rule_defaults(overrides), **overrides}
    run_settings = RunSettings.from_mapping(values)
    fit_settings = FitSettings.from_mapping(
        values, shuffle=run_settings.order != "fixed", interleave=run_settings.order == "interleaved"
    )
    return Settings(NetworkSettings.from_mapping(values), fit_settings, run_settings)
