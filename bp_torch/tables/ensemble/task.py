"""Decide whether a table is trained as an ensemble, and define the settings that apply to one."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from bp_torch.errors import require
from bp_torch.nn.ensemble import Ensemble
from bp_torch.nn.settings import NetworkSettings
from bp_torch.runs.request import RunRequest, get_loader_options
from bp_torch.runs.settings import RunSettings, Settings
from bp_torch.runs.task import Task, Trainer
from bp_torch.settings import SettingsGroup, format_flag
from bp_torch.tables.ensemble.finetuning import FinetuningTrainer
from bp_torch.tables.ensemble.trainer import EnsembleTrainer
from bp_torch.tables.folds import assign_folds, get_unusable_folds_reason
from bp_torch.tables.task import TableTask
from bp_torch.training.history import History
from bp_torch.training.settings import FitSettings

DEFAULT_EPOCHS = 25
# These apply to both kinds of model. Every other network, training or run setting configures a single network.
SHARED_SETTINGS = ("seed", "balance", "device", "graphs", "data_dir")


class EnsembleTask:
    """The `Task` of training an ensemble on the data of a `TableTask`."""

    max_divergence_retries: ClassVar[int] = 0

    def __init__(self, table_task: TableTask, fold_indices: np.ndarray, is_legacy: bool) -> None:
        self.table_task = table_task
        self.fold_indices = fold_indices
        self.is_legacy = is_legacy
        self.name = table_task.name
        self.notes = table_task.notes
        self.load_errors = table_task.load_errors
        self.application_settings: SettingsGroup = table_task.application_settings

    def get_setting_names(self) -> list[str]:
        return ["epochs", "finetune", *SHARED_SETTINGS, *self.application_settings.get_flag_specs()]

    def choose_defaults(self, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        return {"epochs": DEFAULT_EPOCHS}, []

    def compute_checksum(self) -> int:
        return self.table_task.compute_checksum()

    def create_trainer(self, settings: Settings, resume: History | None) -> Trainer:
        trainer_class = FinetuningTrainer if self.table_task.base_model else EnsembleTrainer
        return trainer_class(self.table_task, self.fold_indices, settings, resume, self.is_legacy)


def select_ensemble_or_single_network(table_task: TableTask, request: RunRequest) -> Task:
    """Return an `EnsembleTask`, or `table_task` if the overrides configure a single network or the folds are unusable.

    A resumed run keeps its kind of model, and so does a fine-tuned one.
    """
    single_network_settings = _find_single_network_settings(request.overrides)
    base_model = table_task.base_model
    if base_model and not isinstance(base_model.net, Ensemble):
        return table_task
    if request.resume_state and "hidden" in request.resume_state.metadata.settings:
        return table_task
    if request.resume_state or base_model:
        for name in single_network_settings:
            flag = format_flag(name)
            require(name == "epochs", f"{flag} applies to a single network, but that run is an ensemble; omit {flag}")
    elif single_network_settings:
        flag = format_flag(single_network_settings[0])
        table_task.notes.append(f"{flag} selects a single network instead of the ensemble.")
        return table_task

    fold_indices = assign_folds(table_task.train, table_task.ordered, table_task.groups)
    if reason := get_unusable_folds_reason(table_task.train, fold_indices):
        require(not base_model, f"--finetune of an ensemble needs folds, but {reason}; add rows")
        table_task.notes.append(f"Training a single network. An ensemble needs folds, but {reason}.")
        return table_task
    return EnsembleTask(table_task, fold_indices, get_loader_options(request.resume_state).legacy_ensemble)


def _find_single_network_settings(overrides: Mapping[str, Any]) -> list[str]:
    names = [*NetworkSettings.get_flag_specs(), *FitSettings.get_flag_specs(), *RunSettings.get_flag_specs()]
    return [name for name in names if name in overrides and name not in SHARED_SETTINGS]
