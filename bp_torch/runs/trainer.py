"""The trainer of a single supervised network."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

from torch import Tensor, nn

from bp_torch.devices import resolve_device
from bp_torch.engines.stack import get_unsupported_reason
from bp_torch.errors import require
from bp_torch.nn.mlp import MLP
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.logging.summary import format_count
from bp_torch.runs.settings import Settings
from bp_torch.runs.split import Split
from bp_torch.runs.task import EvaluationResult, TrainingInfo
from bp_torch.studies.resizing import GrowthRunner, PruningRunner, ResizeRunner
from bp_torch.training.algorithm import get_rule
from bp_torch.training.data import prepare_data
from bp_torch.training.diagnostics import (
    compute_probe_diagnostics,
    compute_r2_score,
    compute_rate_diagnostic,
    format_error_name,
    select_probe_samples,
)
from bp_torch.training.evaluation import compute_metrics
from bp_torch.training.fit import Callback, FitRunner
from bp_torch.training.history import History
from bp_torch.training.loop import TrainingLoop

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

# The cost model that sets the validation interval. It uses constants so that results never depend on timing.
SECONDS_BETWEEN_VALIDATIONS = 0.02
SECONDS_PER_WEIGHT_AND_SAMPLE = 5e-11
SECONDS_PER_SAMPLE = 1000 * SECONDS_PER_WEIGHT_AND_SAMPLE
SECONDS_PER_WEIGHT_UPDATE = 1e-10
SECONDS_PER_PYTHON_STEP = 3e-4

MIN_VALIDATIONS_PER_RUN = 100  # the number of points on the validation curve
MIN_VALIDATIONS_PER_PATIENCE = 4  # the resolution of early stopping


class Evaluator(Protocol):
    """Computes the results of a trained predictor."""

    def evaluate(self, predictor: Predictor) -> EvaluationResult: ...

    def build_tables(self, predictor: Predictor) -> dict[str, "DataFrame"]: ...

    def plot_figures(self, predictor: Predictor) -> dict[str, "Figure"]: ...


@dataclass(frozen=True, kw_only=True)
class ScaledSplits:
    """The samples of one run, after the predictor's input and target scaling."""

    train: Split
    sample_weights: Tensor | None  # one for each row of `train`
    eval_split: Split | None  # evaluated during training
    eval_split_name: str  # "validation" or "test"
    has_standardized_targets: bool


class SupervisedTrainer:
    """Implements `Trainer` for the network of one `Predictor`."""

    def __init__(
        self,
        predictor: Predictor,
        splits: ScaledSplits,
        settings: Settings,
        evaluator: Evaluator,
        resume: History | None,
        notes: Sequence[str] = (),
    ) -> None:
        self.predictor = predictor
        self.model: nn.Module = predictor
        self.settings = settings
        self.evaluator = evaluator
        self.device = resolve_device(settings.run.device)
        self.rule = get_rule(settings.fit.optimizer)
        self.untrained_net = copy.deepcopy(predictor.net)
        self.net = predictor.net.to(self.device)

        inputs, targets = splits.train
        class_weight = "balanced" if settings.run.balance else None
        self.data = prepare_data(
            self.net, inputs, targets, settings.fit.code, class_weight, splits.eval_split, splits.sample_weights
        )
        self.probe_samples = select_probe_samples(self.data.samples)

        self.fit_settings = replace(settings.fit, every=self._compute_validation_interval())
        self.runner = self._create_runner(resume)
        self.loss = self.runner.loop.engine.algorithm.loss

        data_description = "the augmented training samples" if settings.run.distort else "the training samples"
        if splits.has_standardized_targets:
            data_description += ", with standardized targets"
        self.info = TrainingInfo(
            device=self.device,
            description=[*notes, self._describe_training(splits.eval_split_name)],
            error_name=format_error_name(settings.fit.error, self.loss),
            training_data_description=data_description,
            eval_split_name=splits.eval_split_name,
        )

    @property
    def history(self) -> History:
        return self.runner.history

    def train(self, callbacks: Sequence[Callback]) -> History:
        return self.runner.run(callbacks)

    def refit(self) -> None:
        """Keep the trained network. The test split of a benchmark is never trained on."""

    def compute_diagnostics(self, epochs: int) -> dict[str, float]:
        if self.history.stages:  # growing and pruning restart the schedule for each size
            epochs -= self.history.stages[-1].epoch
        rate = compute_rate_diagnostic(self.runner.loop, epochs)
        return rate | compute_probe_diagnostics(self.net, self.loss, self.probe_samples)

    def copy_latest_model(self) -> nn.Module:
        latest_model = copy.deepcopy(self.predictor)
        self.runner.write_latest_weights(latest_model.net)
        return latest_model

    def compute_r2(self, model: Any) -> float:
        return compute_r2_score(copy.deepcopy(model.net).to(self.device), self.loss, self.probe_samples)

    def compute_untrained_error(self) -> float:
        net = copy.deepcopy(self.untrained_net).to(self.device)
        loop = TrainingLoop(net, [self.fit_settings], self.data)
        metrics = compute_metrics(loop.engine, loop.create_initial_state(net), self.data.samples, network_count=1)
        return float(metrics.error[0])

    def evaluate(self, with_figures: bool) -> EvaluationResult:
        result = self.evaluator.evaluate(self.predictor)
        tables = self.evaluator.build_tables(self.predictor)
        figures = self.evaluator.plot_figures(self.predictor) if with_figures else {}
        return result._replace(tables=tables, figures=figures)

    def _create_runner(self, resume: History | None) -> FitRunner | ResizeRunner:
        network_settings = self.settings.network
        if not network_settings.is_resizing:
            return FitRunner(TrainingLoop(self.net, [self.fit_settings], self.data), resume)
        require(
            isinstance(self.net, MLP),
            f"--hidden {network_settings.hidden} is not supported for a recurrent network; pass a size such as 30",
        )
        runner_class = GrowthRunner if network_settings.hidden == "grow" else PruningRunner
        return runner_class(self.net, self.fit_settings, self.data, resume)

    def _compute_validation_interval(self) -> int:
        """Return a number of epochs between validations that keeps the validation and logging overhead small."""
        if not self.rule.is_elementwise:  # each epoch is one expensive step
            return 1
        fit_settings = self.settings.fit
        sample_count = len(self.data.samples)
        weight_count = sum(parameter.numel() for parameter in self.net.parameters())
        step_count = sample_count / (fit_settings.batch_size or sample_count)
        is_compiled = fit_settings.engine in ("auto", "numba") and get_unsupported_reason(self.net) is None

        step_seconds = weight_count * SECONDS_PER_WEIGHT_UPDATE if is_compiled else SECONDS_PER_PYTHON_STEP
        sample_seconds = weight_count * SECONDS_PER_WEIGHT_AND_SAMPLE + SECONDS_PER_SAMPLE
        epoch_seconds = sample_count * sample_seconds + step_count * step_seconds
        interval = min(
            int(SECONDS_BETWEEN_VALIDATIONS / epoch_seconds),
            fit_settings.epochs // MIN_VALIDATIONS_PER_RUN,
            (fit_settings.patience or fit_settings.epochs) // MIN_VALIDATIONS_PER_PATIENCE,
        )
        return max(1, interval)

    def _describe_training(self, eval_split_name: str) -> str:
        network_settings = self.settings.network
        architecture = f"{'-'.join(map(str, self.net.sizes))} ({network_settings.activation})"
        sample_text = format_count(len(self.data.samples), "sample")
        if self.data.validation and eval_split_name == "validation":
            sample_text += f" ({len(self.data.validation):,} more for validation)"
        epoch_text = f"up to {self.settings.fit.epochs:,} epochs"
        if network_settings.is_resizing:
            epoch_text += " for each size"
        return f"Training {architecture} on {sample_text}: {self._describe_optimizer()}, {epoch_text}."

    def _describe_optimizer(self) -> str:
        """Format the update rule and the hyperparameters that it uses."""
        fit_settings = self.settings.fit
        batch_size = fit_settings.batch_size
        labels = {
            "lr": f"η {fit_settings.lr:g}",
            "momentum": f"α {fit_settings.momentum:g}",
            "batch_size": {1: "online", None: "full batch"}.get(batch_size, f"batch {batch_size}"),
        }
        used_labels = [label for name, label in labels.items() if name not in self.rule.unused_settings]
        if fit_settings.optimizer != "momentum":
            used_labels.insert(0, fit_settings.optimizer)
        return ", ".join(used_labels)
