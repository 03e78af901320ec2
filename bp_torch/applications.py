"""The registry of applications and their settings. This module does not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from bp_torch.characters.settings import CHARACTER_TASKS, SequenceSettings
from bp_torch.classics.settings import CLASSIC_TASKS
from bp_torch.errors import require
from bp_torch.nn.settings import NetworkSettings
from bp_torch.noise.settings import NoiseSettings
from bp_torch.runs.settings import FinetuneSettings, RunSettings, UserDataSettings
from bp_torch.settings import SettingsGroup, SettingSpec, validate_setting_names
from bp_torch.tables.settings import CarrySettings, TableSettings
from bp_torch.training.settings import FitSettings


@dataclass(frozen=True)
class Application:
    """A subpackage whose `application.py` defines `load`, as `runs/task.py` describes, and optionally more."""

    package_name: str
    task_names: tuple[str, ...] = ()  # the built-in tasks

    @property
    def module(self) -> ModuleType:
        """The application module. It is imported lazily, because its dependencies are slow to import."""
        return import_module(f"bp_torch.{self.package_name}.application")


CHARACTERS = Application("characters", CHARACTER_TASKS)
TABLES = Application("tables")
NOISE = Application("noise", ("noise",))
APPLICATIONS = (CHARACTERS, TABLES, Application("classics", CLASSIC_TASKS), NOISE)
TASKS = {task_name: application for application in APPLICATIONS for task_name in application.task_names}

# The keys are the section headings of `--help`.
SETTINGS_GROUPS: dict[str, type[SettingsGroup]] = {
    "network": NetworkSettings,
    "training": FitSettings,
    "run": RunSettings,
    "your own data": UserDataSettings,
    "fine-tuning": FinetuneSettings,
    "tables": TableSettings,
    "output": CarrySettings,
    "sequence": SequenceSettings,
    "noise": NoiseSettings,
}
SETTING_DECLARATIONS: dict[str, SettingSpec] = {
    name: spec for group in SETTINGS_GROUPS.values() for name, spec in group.get_flag_specs().items()
}
PREDICT_SETTINGS = ("device", "carry", "missing", "sheet", "header", "date_order", "decimal", "encoding")
EVALUATE_SETTINGS = (*(name for name in PREDICT_SETTINGS if name != "carry"), "data_dir")


def validate_settings(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Validate each of `overrides` independently, and return the normalized values."""
    validate_setting_names(overrides, SETTING_DECLARATIONS)
    return {name: SETTING_DECLARATIONS[name].validate(name, value) for name, value in overrides.items()}


def is_builtin_task(data: Any) -> bool:
    return isinstance(data, str) and data in TASKS


def find_application(data: Any) -> Application:
    """Return the application for a built-in task name, a DataFrame, or the path of a table, images or text grids."""
    if is_builtin_task(data):
        return TASKS[data]
    if not isinstance(data, str | Path):
        return TABLES
    path = Path(data)
    require(path.exists(), f"DATA {data} does not exist; expected a file, a directory or one of {', '.join(TASKS)}")
    from bp_torch.characters.text_grids import is_text_grid_file  # imports numpy

    return CHARACTERS if path.is_dir() or is_text_grid_file(path) else TABLES
