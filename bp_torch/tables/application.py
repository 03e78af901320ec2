"""The entry points of the tables application: `load` for training, `predict` and `evaluate`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bp_torch.errors import require
from bp_torch.io.schemas import TableSchema
from bp_torch.pretrained import load_by_name_or_path
from bp_torch.runs.finetuning import validate_base_model
from bp_torch.runs.request import ResumeState, RunRequest, get_loader_options
from bp_torch.runs.task import Task
from bp_torch.tables.dataset import load_dataset
from bp_torch.tables.ensemble.task import select_ensemble_or_single_network
from bp_torch.tables.finetuning import get_finetuning_scaling, load_finetuning_dataset
from bp_torch.tables.inference import predict as predict
from bp_torch.tables.legacy.dataset import compute_legacy_scaling, load_legacy_dataset
from bp_torch.tables.legacy.uncleaned_dataset import load_uncleaned_dataset
from bp_torch.tables.preprocessing.scaling import MAX_STANDARD_SCORE, compute_scaling
from bp_torch.tables.scoring import evaluate as evaluate
from bp_torch.tables.settings import TableSettings
from bp_torch.tables.task import TableTask
from bp_torch.tables.tuning import compute_default_schedule

LARGE_TABLE_ROW_COUNT = 5000  # from this size on, a wider hidden layer lowers the error


class AutoTableTask(TableTask):
    """A `TableTask` for which `train` selects the model: the ensemble by default, otherwise a single network.

    The selection is made here, above both alternatives, because the ensemble is built on `TableTask`.
    """

    def select_training_task(self, request: RunRequest) -> Task:
        require(
            self.classes or not request.overrides.get("balance"),
            f"--balance needs classes, but the target `{self.target_names[0]}` is numeric; omit --balance",
        )
        return select_ensemble_or_single_network(self, request)


def load(data: Any, overrides: Mapping[str, Any], resume_state: ResumeState | None) -> AutoTableTask:
    """Load a table from a path or from memory, and return it as a task with its default settings."""
    settings = TableSettings.from_mapping(overrides)
    loader_options = get_loader_options(resume_state)
    base_model = None
    if overrides.get("finetune"):
        base_model = load_by_name_or_path(overrides["finetune"])
        validate_base_model(base_model, TableSchema, overrides, expected="a model of a table")
        dataset = load_finetuning_dataset(data, settings, base_model)
        scaling = get_finetuning_scaling(dataset, base_model)
    elif resume_state and not loader_options.clean_tables:
        dataset = load_uncleaned_dataset(data, settings, resume_state.directory)
        scaling = compute_legacy_scaling(dataset, max_z_score=math.inf)
    elif loader_options.legacy_table_parsing:
        dataset = load_legacy_dataset(data, settings)
        scaling = compute_legacy_scaling(dataset, max_z_score=MAX_STANDARD_SCORE)
    else:
        dataset = load_dataset(data, settings)
        scaling = compute_scaling(dataset.train, dataset.full_data.samples if dataset.full_data else dataset.train)

    row_count, feature_count = dataset.train.inputs.shape
    hidden_size = 64 if row_count < LARGE_TABLE_ROW_COUNT else 128
    return AutoTableTask(
        name=dataset.name,
        train=dataset.train,
        test=dataset.test,
        schema=dataset.schema,
        defaults=compute_default_schedule(row_count, feature_count) | {"hidden": hidden_size, "validation": 0.0},
        classes=dataset.classes,
        target_names=dataset.schema.targets,
        ordered=dataset.is_ordered,
        groups=dataset.groups,
        sample_weights=dataset.sample_weights,
        scaling=scaling.buffers,
        input_limit=scaling.input_limit,
        robust_target_scaling=scaling.robust_target_buffers,
        nonnegative_targets=scaling.nonnegative_targets,
        full_data=dataset.full_data,
        base_model=base_model,
        application_settings=replace(settings, split="ordered" if dataset.is_ordered else "random"),
        notes=dataset.notes,
        train_lines=dataset.train_lines,
        test_lines=dataset.test_lines,
    )
