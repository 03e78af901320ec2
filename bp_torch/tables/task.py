"""The task of training a single network on a table. Studies, traces and the ensemble build on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch import Tensor

from bp_torch.io.predictor_metadata import PredictorMetadata
from bp_torch.io.schemas import TableSchema
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.inference import compute_outputs, compute_prediction_columns
from bp_torch.runs.settings import Settings
from bp_torch.runs.supervised import SupervisedTask
from bp_torch.runs.task import EvaluationResult
from bp_torch.tables.dataset import FullData
from bp_torch.tables.evaluation.metrics import evaluate_classification, evaluate_regression
from bp_torch.tables.evaluation.prediction_table import build_prediction_table
from bp_torch.tables.settings import TableSettings
from bp_torch.tables.trainer import TableTrainer
from bp_torch.tables.tuning import tune_defaults
from bp_torch.training.history import History

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STUDY_VALIDATION_FRACTION = 0.2
FINETUNING_VALIDATION_FRACTION = 0.2
LM_FIRST_LAYER_WEIGHT_COUNT = 100
LM_MIN_HIDDEN_SIZE = 3
LM_MAX_HIDDEN_SIZE = 20


@dataclass(kw_only=True)
class TableTask(SupervisedTask):
    """A `SupervisedTask` with tuned defaults, and with metrics and reports that refer to the table's rows."""

    schema: TableSchema
    application_settings: TableSettings
    train_lines: pd.Index  # the line number of each training row in the source table
    test_lines: pd.Index
    full_data: FullData | None = None  # None unless `test` is a part of the table
    input_limit: float | None = None  # the argument of `Predictor`, for a single network
    robust_target_scaling: dict[str, Tensor] | None = None  # computed without the targets' outliers, if there are any
    nonnegative_targets: list[bool] | None = None

    max_divergence_retries = 3
    trainer_class = TableTrainer

    def create_trainer(self, settings: Settings, resume: History | None) -> TableTrainer:
        trainer = super().create_trainer(settings, resume)
        assert isinstance(trainer, TableTrainer)
        trainer.full_data = self.full_data
        return trainer

    def get_defaults(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        defaults = super().get_defaults(overrides)
        if overrides.get("optimizer") == "lm":
            # Levenberg-Marquardt overfits easily, so it gets a small, smooth, regularized network.
            hidden_size = LM_FIRST_LAYER_WEIGHT_COUNT // self.train.inputs.shape[1]
            hidden_size = min(max(hidden_size, LM_MIN_HIDDEN_SIZE), LM_MAX_HIDDEN_SIZE)
            defaults |= {"hidden": hidden_size, "activation": "tanh", "weight_decay": "auto", "epochs": 200}
        elif self.robust_target_scaling:
            defaults["loss"] = "huber"
        if self.base_model:  # early stopping keeps a few new rows from overwriting what the model has learned
            defaults |= {"validation": FINETUNING_VALIDATION_FRACTION, "patience": max(defaults["epochs"] // 4, 3)}
        return defaults

    def build_predictor(self, settings: Settings) -> Predictor:
        predictor = super().build_predictor(settings)
        predictor.metadata = PredictorMetadata(self.schema)  # replaces that of a base model
        predictor.input_limit = self.input_limit
        predictor.nonnegative_targets = self.nonnegative_targets
        # Under this scaling an outlier has a very large error, which only a loss with a bounded gradient tolerates.
        if self.robust_target_scaling and str(settings.fit.loss).startswith("huber"):
            predictor.set_scaling(self.robust_target_scaling)
        return predictor

    def choose_defaults(self, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        defaults, notes = tune_defaults(self, overrides)
        return self.add_validation_defaults(defaults, overrides), notes

    def get_study_validation_fraction(self, settings: Settings) -> float:
        return settings.run.validation or STUDY_VALIDATION_FRACTION

    def evaluate(self, predictor: Predictor) -> EvaluationResult:
        if self.test is None:
            return super().evaluate(predictor)
        outputs = compute_outputs(predictor, self.test.inputs)
        actual, train_targets = self.test.targets.numpy(), self.train.targets.numpy()
        if self.classes:
            result = evaluate_classification(outputs.argmax(1).numpy(), actual, train_targets, self.classes, "test")
        else:
            result = evaluate_regression(outputs.double().numpy(), actual, train_targets, self.target_names, "test")
        if self.ordered and not self.application_settings.has_test_data:
            result.summary_lines.insert(0, "The split is ordered: the test rows come after the training rows.")
        return result

    def build_tables(self, predictor: Predictor) -> dict[str, pd.DataFrame]:
        if self.test is None:
            return {}
        columns = compute_prediction_columns(predictor, self.test.inputs, self.target_names)
        return {"held_out": build_prediction_table(predictor, columns, self.test, self.test_lines, "test")}

    def plot_figures(self, predictor: Predictor) -> dict[str, "Figure"]:
        from bp_torch.tables.evaluation.fit_plot import plot_fit  # imports matplotlib, which is slow

        return super().plot_figures(predictor) | plot_fit(predictor, self.schema, self.train, self.test)
