"""The `Trainer` of a table's single network, which trains a copy of the scored network on all rows."""

import copy
from dataclasses import replace

import torch

from bp_torch.nn.predictor import Predictor
from bp_torch.runs.inference import compute_outputs
from bp_torch.runs.resume_guard import has_r2_halved
from bp_torch.runs.split import Split
from bp_torch.runs.supervised import scale_split
from bp_torch.runs.task import EvaluationResult
from bp_torch.runs.trainer import SupervisedTrainer
from bp_torch.tables.dataset import FullData
from bp_torch.tables.evaluation.metrics import summarize_refit
from bp_torch.tables.evaluation.winsorization import winsorize_targets
from bp_torch.training.data import TrainingData, prepare_data
from bp_torch.training.fit import FitRunner
from bp_torch.training.loop import TrainingLoop

REFIT_SAMPLE_FRACTION = 0.45  # of the samples that training presented
REFIT_LR_DIVISORS = (1, 5, 25)  # tried in order, until training does not diverge


class TableTrainer(SupervisedTrainer):
    """`predictor` is the network that is scored and checkpointed. After `refit`, `model` is the one that is saved."""

    full_data: FullData | None = None

    def refit(self) -> None:
        if self.full_data is None:
            return
        self.predictor.cpu().eval()
        data = self._prepare_full_data(self.full_data)
        sample_count = (self.history.best_epoch or self.history.epochs) * len(self.data.samples)
        epochs = max(int(REFIT_SAMPLE_FRACTION * sample_count / len(data.samples)), 1)
        settings = replace(self.fit_settings, epochs=epochs, patience=None, restarts=0, every=None)
        scored_r2 = self.compute_r2(self.predictor)

        for divisor in REFIT_LR_DIVISORS:
            predictor = copy.deepcopy(self.predictor)
            predictor.metadata.schema = self.full_data.schema
            loop = TrainingLoop(predictor.net.to(self.device), [replace(settings, lr=settings.lr / divisor)], data)
            stop_reason = FitRunner(loop).run().stopped
            if stop_reason == "interrupted":
                raise KeyboardInterrupt
            if stop_reason != "diverged" and not has_r2_halved(scored_r2, self.compute_r2(predictor)):
                self.model = predictor
                return

    def evaluate(self, with_figures: bool) -> EvaluationResult:
        result = super().evaluate(with_figures)
        if self.full_data is None:
            return result
        if self.model is self.predictor:
            line = "Training on all rows diverged, so the saved model is the scored one, without the test rows."
            return result | EvaluationResult({}, [line])
        return result | summarize_refit(len(self.full_data.lines), has_test_split=True)

    def _prepare_full_data(self, full_data: FullData) -> TrainingData:
        predictor = self.predictor
        inputs, targets = scale_split(predictor, _winsorize_split(predictor, full_data.samples))
        class_weight = "balanced" if self.settings.run.balance else None
        net = copy.deepcopy(predictor.net).to(self.device)
        return prepare_data(net, inputs, targets, self.fit_settings.code, class_weight, None, full_data.sample_weights)


def _winsorize_split(predictor: Predictor, split: Split) -> Split:
    """Bound the gross errors among regression targets, since the loss was chosen without the test rows."""
    if predictor.classes:
        return split
    predictions = compute_outputs(predictor, split.inputs).numpy()
    return Split(split.inputs, torch.from_numpy(winsorize_targets(split.targets.numpy(), predictions)))
