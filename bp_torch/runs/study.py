"""Run a study of a task for `bp-torch study`, and write it to a directory."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from bp_torch.errors import InputError, require
from bp_torch.io.data_files import write_json
from bp_torch.nn.mlp import MLP
from bp_torch.nn.predictor import Predictor
from bp_torch.nn.settings import SIZING_MODES
from bp_torch.runs.directory import create_run_directory, lock_directory
from bp_torch.runs.logging.console import print_message
from bp_torch.runs.logging.study_report import write_report
from bp_torch.runs.settings import Settings, resolve_settings
from bp_torch.runs.supervised import SupervisedTask, scale_split
from bp_torch.studies import distributed
from bp_torch.studies.grid import FACTORS, Grid
from bp_torch.studies.results import Study
from bp_torch.studies.study import StudyData, StudyRunner
from bp_torch.training.algorithm import filter_settings_for_rule, has_adaptive_steps
from bp_torch.training.logging.progress_bar import ProgressBar
from bp_torch.training.settings import FitSettings

CONFIG_FILENAME = "study.json"
DEFAULT_SEED_COUNT = 20


@dataclass
class StudyConfig:
    """The arguments of a study, as they are saved in study.json."""

    data: str
    overrides: dict[str, Any]  # each name in FACTORS maps to a list of values
    seeds: int = DEFAULT_SEED_COUNT
    one_at_a_time: bool = False

    @classmethod
    def from_arguments(
        cls, data: str, seeds: int = DEFAULT_SEED_COUNT, one_at_a_time: bool = False, **overrides: Any
    ) -> Self:
        """Create a configuration from the flat arguments of the command line or of study.json."""
        return cls(data, overrides, seeds, one_at_a_time)

    @classmethod
    def load(cls, directory: Path) -> Self:
        try:
            return cls.from_arguments(**json.loads((directory / CONFIG_FILENAME).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            raise InputError(
                f"--resume {directory} has no readable {CONFIG_FILENAME}; expected a study directory"
            ) from None

    def save(self, directory: Path) -> None:
        arguments = asdict(self)
        overrides = arguments.pop("overrides")
        write_json(directory / CONFIG_FILENAME, overrides | arguments)

    @property
    def factors(self) -> dict[str, list[Any]]:
        """The settings that have several values."""
        return {name: self.overrides[name] for name in FACTORS if len(self.overrides.get(name, ())) > 1}

    @property
    def fixed_settings(self) -> dict[str, Any]:
        """The settings that have a single value."""
        settings = {name: value for name, value in self.overrides.items() if name not in self.factors}
        return {name: value[0] if name in FACTORS else value for name, value in settings.items()}


def build_grid_defaults(task: SupervisedTask, settings: Settings) -> dict[str, Any]:
    """Convert the settings of a run to the defaults of a `Grid`."""
    hidden_settings = {"hidden": settings.network.hidden, "activation": settings.network.activation}
    return vars(task.build_fit_settings(settings)) | hidden_settings | task.get_network_options(settings)


def run_task_study(
    task: SupervisedTask, config: StudyConfig, output_directory: str, resume: str | None
) -> tuple[Study, list[str]]:
    """Return the study and its summary lines. Under torchrun, only rank 0 writes the report and has a summary."""
    with distributed.open_process_group(config.overrides.get("device", "cpu")) as device, ExitStack() as exit_stack:
        runner, target_scales = _create_runner(task, config, device)
        is_main_process = distributed.get_rank() == 0
        directory = Path(resume or "")
        if is_main_process:
            if resume:
                exit_stack.enter_context(lock_directory(directory))
            else:
                name = f"{task.name}-study"
                directory = exit_stack.enter_context(create_run_directory(output_directory, name, config.save))
            print_message(*task.notes)
        directory = distributed.gather_objects(directory)[0]

        with ProgressBar(len(runner.grid), "network", disable=not is_main_process) as progress_bar:

            def update_progress(partial_study: Study) -> None:
                progress_bar.update(partial_study.finished_count - progress_bar.n)

            study = runner.run(directory / "networks", [update_progress])
        study = replace(study, target_scales=target_scales)
        summary_lines = write_report(study, directory) if is_main_process else []
        return study, summary_lines


def _create_runner(
    task: SupervisedTask, config: StudyConfig, device: torch.device
) -> tuple[StudyRunner, Mapping[str, float] | None]:
    """Return the runner and, for regression, the scale of each target in its original units."""
    for hidden in config.overrides.get("hidden", ()):
        require(hidden not in SIZING_MODES, f"--hidden is {hidden}, but a study takes hidden sizes such as 10 or 30x20")
    factors = config.factors
    fixed_settings = config.fixed_settings
    one_at_a_time = config.one_at_a_time
    if task.default_study_factors and not factors:
        factors = {name: values for name, values in task.default_study_factors.items() if name not in fixed_settings}
        one_at_a_time = True
    rule_names = factors.get("optimizer", [])
    settings = _resolve_study_settings(task, fixed_settings, rule_names)
    predictor = task.build_predictor(settings)
    require(
        isinstance(predictor.net, MLP),
        f"a study needs a feed-forward network, but {task.name} has a recurrent one; pass --feedback none",
    )

    defaults = build_grid_defaults(task, settings)
    fit_overrides = {name: value for name, value in fixed_settings.items() if name in FitSettings.get_flag_specs()}
    baseline = {name: defaults[name] for name in factors} if one_at_a_time else None
    defaults_by_rule = {}
    for rule_name in rule_names:
        rule_settings = _resolve_study_settings(task, filter_settings_for_rule(rule_name, fixed_settings), rule_names)
        defaults_by_rule[rule_name] = build_grid_defaults(task, rule_settings)
    grid = Grid(factors | fit_overrides, defaults, config.seeds, baseline, defaults_by_rule)

    target_scales = dict(zip(task.target_names, predictor.target_scale.tolist(), strict=False))
    return StudyRunner(grid, _build_study_data(task, settings, predictor, device)), target_scales or None


def _resolve_study_settings(task: SupervisedTask, overrides: Mapping[str, Any], rule_names: list[str]) -> Settings:
    defaults = task.get_defaults(overrides)
    if any(has_adaptive_steps(rule_name) for rule_name in rule_names):
        defaults = defaults | {"distort": False}  # all compared rules must train on the same samples
    return resolve_settings(overrides, defaults)


def _build_study_data(
    task: SupervisedTask, settings: Settings, predictor: Predictor, device: torch.device
) -> StudyData:
    """Scale the samples. The test split is used only if there is no validation split to compare settings on."""
    validation_fraction = task.get_study_validation_fraction(settings)
    train, validation = task.split_validation(validation_fraction)
    inputs, targets = scale_split(predictor, train)
    class_weight = "balanced" if settings.run.balance else None
    sample_weights = task.get_training_weights(validation_fraction)
    data = StudyData(inputs.to(device), targets, class_weight=class_weight, sample_weight=sample_weights)
    if validation:
        return replace(data, validation=scale_split(predictor, validation))
    if task.test:
        return replace(data, test=scale_split(predictor, task.test))
    return data
