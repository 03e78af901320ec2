"""The base task for classification and regression. Applications set its fields and override its methods."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch

from bp_torch.errors import require
from bp_torch.io.predictor_metadata import PredictorMetadata
from bp_torch.io.schemas import InputSchema
from bp_torch.nn.lateral import Lateral
from bp_torch.nn.mlp import MLP
from bp_torch.nn.output_codes import get_code_width
from bp_torch.nn.predictor import Predictor
from bp_torch.nn.settings import RESIZING_MODES, NetworkSettings, parse_activation_names, parse_hidden_sizes
from bp_torch.runs.finetuning import copy_for_classes, get_finetuning_defaults
from bp_torch.runs.inference import INFERENCE_BATCH_SIZE, compute_outputs
from bp_torch.runs.logging.summary import format_count
from bp_torch.runs.request import RunRequest
from bp_torch.runs.settings import RunSettings, Settings, apply_preset
from bp_torch.runs.split import Split, compute_crc32, compute_holdout_mask
from bp_torch.runs.task import EvaluationResult, Task
from bp_torch.runs.trainer import ScaledSplits, SupervisedTrainer
from bp_torch.settings import SettingsGroup
from bp_torch.studies.units import hidden_formulas
from bp_torch.training.algorithm import has_adaptive_steps
from bp_torch.training.augmentation import Augmentation
from bp_torch.training.history import History
from bp_torch.training.settings import FitSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

MAX_AUTO_HIDDEN_SIZE = 256  # with one or two inputs, the first formula gives about one unit per sample
INITIAL_HIDDEN_SIZES = {"grow": 1, "prune": 100}


@dataclass(kw_only=True)
class SupervisedTask:
    """Implements `Task` for inputs with targets, and is the `Evaluator` of the trainer that it creates."""

    name: str
    train: Split
    test: Split | None
    schema: InputSchema
    defaults: dict[str, Any]  # the task's default settings
    classes: list[Any] | None = None  # None for regression
    target_names: tuple[str, ...] = ()
    validation: Split | None = None  # if None, a fraction of `train` is used
    ordered: bool = False  # True for a time series, whose last samples are the holdout set
    groups: np.ndarray | None = None  # a group id for each row of `train`; no split separates a group
    sample_weights: torch.Tensor | None = None  # a loss weight for each row of `train`, with mean 1
    scaling: dict[str, torch.Tensor] = field(default_factory=dict)  # the scaling buffers of the `Predictor`
    augmentation: Augmentation | None = None
    application_settings: SettingsGroup = field(default_factory=SettingsGroup)
    default_study_factors: dict[str, list[Any]] = field(default_factory=dict)  # used if a study varies no setting
    notes: list[str] = field(default_factory=list)
    load_errors: list[str] = field(default_factory=list)
    unreadable_test_count: int = 0  # test samples that could not be loaded; they count as misclassified
    base_model: Predictor | None = None  # the model of --finetune

    max_divergence_retries: ClassVar[int] = 0
    trainer_class: ClassVar[type[SupervisedTrainer]] = SupervisedTrainer

    def select_training_task(self, request: RunRequest) -> Task:
        """Return the task that `train` runs, such as an ensemble. `study` and `trace` always use `self`."""
        return self

    # The `Task` protocol

    def get_setting_names(self) -> list[str]:
        return [
            *NetworkSettings.get_flag_specs(),
            *FitSettings.get_flag_specs(),
            *RunSettings.get_flag_specs(),
            *self.application_settings.get_flag_specs(),
            *(["finetune"] if self.base_model else []),
        ]

    def choose_defaults(self, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        return self.add_validation_defaults(self.get_defaults(overrides), overrides), []

    def compute_checksum(self) -> int:
        weights = () if self.sample_weights is None else (self.sample_weights,)
        return compute_crc32([*self.train, *(self.test or ()), *weights])

    def create_trainer(self, settings: Settings, resume: History | None) -> SupervisedTrainer:
        predictor = self.build_predictor(settings)
        splits = self._build_scaled_splits(predictor, settings)
        notes = [self._describe_formula_sizes(settings)] if settings.network.hidden == "auto" else []
        settings = replace(settings, fit=self.build_fit_settings(settings))
        return self.trainer_class(predictor, splits, settings, evaluator=self, resume=resume, notes=notes)

    # Settings

    def get_defaults(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return the default settings that need no hyperparameter search."""
        defaults = dict(self.defaults)
        if self.base_model:
            defaults |= get_finetuning_defaults(self.base_model, defaults)
        if has_adaptive_steps(overrides.get("optimizer")):
            defaults["distort"] = False  # these rules compare consecutive steps, which needs identical samples
        if overrides.get("optimizer") == "lm":
            defaults["init"] = "auto"  # Nguyen-Widrow initialization for this rule
        return defaults

    @staticmethod
    def add_validation_defaults(defaults: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Add a validation fraction to `defaults` if growing, pruning or early stopping has no `goal` to use."""
        values = {**apply_preset(overrides, defaults), **overrides}
        if values.get("hidden") in RESIZING_MODES:
            defaults = defaults | {"restarts": 0}  # a restart would discard the trained units
            if not values.get("goal"):
                defaults["validation"] = 0.2
        elif values.get("patience") and values.get("validation") == 0 and not values.get("goal"):
            defaults = defaults | {"validation": 0.1}
        return defaults

    def build_fit_settings(self, settings: Settings) -> FitSettings:
        """Return `settings.fit` with the task's augmentation, and with the default loss of binary codes."""
        fit_settings = settings.fit
        if settings.run.distort:
            require(self.augmentation, f"--distort is for characters, and {self.name} has no augmentation; omit it")
            fit_settings = replace(fit_settings, distort=self.augmentation)
        if fit_settings.code == "binary" and not (fit_settings.loss or settings.network.output):
            fit_settings = replace(fit_settings, loss="cross-entropy")
        return fit_settings

    # The network

    def get_output_count(self, settings: Settings) -> int:
        code = settings.fit.code
        if self.classes:
            return get_code_width(len(self.classes), code)
        require(code == "one-hot", f"--code {code} needs classes, but {self.name} is a regression task; omit it")
        return self.train.targets.shape[-1]

    def compute_formula_sizes(self, settings: Settings) -> tuple[int, int, int]:
        """Return the three hidden sizes that `hidden_formulas` suggests."""
        inputs = self.train.inputs
        return hidden_formulas(inputs.shape[-1], self.get_output_count(settings), len(inputs))

    def _describe_formula_sizes(self, settings: Settings) -> str:
        first, second, third = self.compute_formula_sizes(settings)
        return (
            f"The three formulas give {first}, {second} and {third} hidden units; "
            f"the largest is used, up to {MAX_AUTO_HIDDEN_SIZE}."
        )

    def get_hidden_sizes(self, settings: Settings) -> list[int]:
        hidden = settings.network.hidden
        if hidden == "auto":
            return [min(max(self.compute_formula_sizes(settings)), MAX_AUTO_HIDDEN_SIZE)]
        if hidden in INITIAL_HIDDEN_SIZES:
            return [INITIAL_HIDDEN_SIZES[hidden]]
        return parse_hidden_sizes(hidden)

    def get_network_options(self, settings: Settings) -> dict[str, Any]:
        """Return the arguments of `MLP`, except `sizes`, `activation` and `seed`."""
        network = settings.network
        if network.output:
            output = network.output
        elif not self.classes:
            output = "linear"
        elif settings.fit.code == "one-hot" and settings.fit.loss != "squared":
            output = "softmax"
        else:
            output = "sigmoid"
        return {"output": output, "bias": network.bias, "init": network.init, "dropout": network.dropout}

    def build_network(self, sizes: list[int], **options: Any) -> torch.nn.Module:
        return MLP(sizes, **options)

    def build_predictor(self, settings: Settings) -> Predictor:
        """Return an untrained predictor with the task's scaling, or a copy of `base_model`."""
        if self.base_model:
            return copy_for_classes(self.base_model, self.classes, settings.fit.seed)
        net = self.build_network(
            [self.train.inputs.shape[-1], *self.get_hidden_sizes(settings), self.get_output_count(settings)],
            activation=parse_activation_names(settings.network.activation),
            seed=settings.fit.seed,
            **self.get_network_options(settings),
        )
        output_stage = None
        if winner_count := settings.network.winners:
            class_count = len(self.classes or ())
            require(
                winner_count <= class_count,
                f"--winners is {winner_count}, expected at most the number of classes, {class_count}",
            )
            output_stage = Lateral(winner_count)
        metadata = PredictorMetadata(self.schema)
        predictor = Predictor(net, self.classes, settings.fit.code, metadata, settings.network.per_sample, output_stage)
        predictor.set_scaling(self.scaling)
        return predictor

    # Splits

    def split_validation(self, fraction: float) -> tuple[Split, Split | None]:
        """Return the training and validation samples. The latter are `validation`, or else `fraction` of `train`."""
        if self.validation:
            return self.train, self.validation
        return self.train.train_test_split(fraction, ordered=self.ordered, groups=self.groups)

    def get_training_weights(self, fraction: float) -> torch.Tensor | None:
        """Return the weights of the training samples of `split_validation(fraction)`."""
        if self.sample_weights is None:
            return None
        validation_mask = compute_holdout_mask(
            len(self.sample_weights), fraction, self.train.labels, ordered=self.ordered, groups=self.groups
        )
        return self.sample_weights[~validation_mask]

    def get_study_validation_fraction(self, settings: Settings) -> float:
        """Return the fraction of `train` on which a study compares settings. If it is 0, the study uses `test`."""
        return settings.run.validation

    def _build_scaled_splits(self, predictor: Predictor, settings: Settings) -> ScaledSplits:
        """Select and scale the training samples and the split that is evaluated during training."""
        train, eval_split = self.split_validation(settings.run.validation)
        eval_split_name = "validation"
        is_resizing = settings.network.is_resizing
        if self.validation and is_resizing and settings.fit.goal:
            eval_split = None  # hidden sizes are compared by `goal` alone
        elif not (eval_split or settings.fit.patience or settings.fit.restarts or is_resizing):
            eval_split, eval_split_name = self.test, "test"  # only plotted: it does not affect training
        return ScaledSplits(
            train=scale_split(predictor, train),
            sample_weights=self.get_training_weights(settings.run.validation),
            eval_split=scale_split(predictor, eval_split) if eval_split else None,
            eval_split_name=eval_split_name,
            has_standardized_targets="target_scale" in self.scaling,
        )

    # The `Evaluator` protocol

    def evaluate(self, predictor: Predictor) -> EvaluationResult:
        """Return the accuracy or the RMSE of `predictor` on the test samples."""
        if self.test is None:
            return EvaluationResult({"test_accuracy" if self.classes else "test_rmse": None}, [])
        inputs, targets = self.test
        outputs = compute_outputs(predictor, inputs)
        sample_count = len(targets) + self.unreadable_test_count
        if self.classes:
            correct_count = int((outputs.argmax(-1) == targets).sum())
            accuracy = correct_count / sample_count
            summary_line = f"Test accuracy {accuracy:.2%} ({correct_count:,} of {sample_count:,})."
            if self.unreadable_test_count:
                summary_line += f" That counts {format_count(self.unreadable_test_count, 'unreadable image')} as wrong."
            return EvaluationResult({"test_accuracy": accuracy, "test_samples": sample_count}, [summary_line])
        rmse = float((outputs.double() - targets).square().mean().sqrt())
        return EvaluationResult({"test_rmse": rmse, "test_samples": sample_count}, [f"Test RMSE {rmse:.4g}."])

    def build_tables(self, predictor: Predictor) -> dict[str, "DataFrame"]:
        return {}

    def plot_figures(self, predictor: Predictor) -> dict[str, "Figure"]:
        """Plot the predictions for the test samples, or for the training samples if `test` is None."""
        from bp_torch.runs.logging.figures import plot_confusion_matrix, plot_predicted_vs_actual  # imports matplotlib

        inputs, targets = self.test or self.train
        outputs = compute_outputs(predictor, inputs)
        if self.classes:
            return {"confusion": plot_confusion_matrix(targets.numpy(), outputs.argmax(-1).numpy(), self.classes)}
        if self.target_names:
            return {"predictions": plot_predicted_vs_actual(targets.numpy(), outputs.numpy(), self.target_names)}
        return {}


def scale_split(predictor: Predictor, split: Split) -> Split:
    """Apply the input and target scaling of `predictor` to `split`, in float32."""
    inputs = torch.empty(split.inputs.shape, dtype=torch.float32)
    for start in range(0, len(inputs), INFERENCE_BATCH_SIZE):
        batch = slice(start, start + INFERENCE_BATCH_SIZE)
        inputs[batch] = predictor.scale_inputs(split.inputs[batch])
    if predictor.classes:
        return Split(inputs, split.targets)
    return Split(inputs, predictor.scale_targets(split.targets).float())
