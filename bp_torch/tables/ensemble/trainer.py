"""The `Trainer` of an ensemble, which produces the predictor, its metrics and its figures from a `TableTask`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from bp_torch.devices import resolve_device
from bp_torch.engines.base import Samples
from bp_torch.io.predictor_metadata import PredictorMetadata
from bp_torch.io.schemas import TableSchema
from bp_torch.nn.ensemble import Ensemble
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.inference import compute_outputs
from bp_torch.runs.settings import Settings
from bp_torch.runs.split import Split
from bp_torch.runs.task import EvaluationResult, TrainingInfo
from bp_torch.tables.ensemble.adamw import (
    CANDIDATE_CONFIGS,
    SMALL_TABLE_CONFIGS,
    SMALL_TABLE_ROW_COUNT,
    AdamWCandidate,
    CandidateConfig,
)
from bp_torch.tables.ensemble.candidate import Candidate
from bp_torch.tables.ensemble.cross_validation import CrossValidation
from bp_torch.tables.ensemble.encodings import FeatureStatistics, compute_feature_statistics
from bp_torch.tables.ensemble.folded_samples import FoldedSamples, find_isolated_rows
from bp_torch.tables.ensemble.levenberg_marquardt import create_lm_candidate
from bp_torch.tables.ensemble.linear import LinearCandidate
from bp_torch.tables.ensemble.parallel import open_thread_pool
from bp_torch.tables.ensemble.refit import refit_ensemble
from bp_torch.tables.ensemble.reporting import report
from bp_torch.tables.ensemble.reporting.importance import compute_permutation_importance
from bp_torch.tables.ensemble.robust_loss import fit_robust_targets
from bp_torch.tables.ensemble.whitened import MAX_FEATURE_COUNT, WhitenedCandidate
from bp_torch.tables.evaluation.intervals import compute_central_ranges
from bp_torch.tables.evaluation.metrics import summarize_refit
from bp_torch.tables.evaluation.prediction_table import build_prediction_table, evaluate_coverage, extract_targets
from bp_torch.tables.evaluation.winsorization import winsorize_targets
from bp_torch.tables.preprocessing.scaling import compute_target_scaling
from bp_torch.tables.task import TableTask
from bp_torch.training.data import compute_balanced_weights
from bp_torch.training.diagnostics import PROBE_SAMPLE_COUNT, compute_r2_score
from bp_torch.training.fit import Callback
from bp_torch.training.history import History
from bp_torch.training.settings import FitSettings

SQUARED_SUFFIX = "_squared"  # of the candidates that train on gross errors as they are


class EnsembleTrainer:
    """Implements the `Trainer` protocol with a `CrossValidation` loop.

    `predictor` is scored: its networks were each trained without one fold. `model` is saved: after `refit`, it is a
    copy that was trained on all rows. `is_legacy` resumes a run of release 0.2.0 with that release's candidates and
    encodings, and without a refit.
    """

    def __init__(
        self, task: TableTask, fold_indices: np.ndarray, settings: Settings, resume: History | None, is_legacy: bool
    ) -> None:
        self.task = task
        self.settings = settings
        self.is_legacy = is_legacy
        self.device = resolve_device(settings.run.device)
        self.scaling = self._compute_scaling()
        samples = self._build_samples(task.train, task.sample_weights)
        with open_thread_pool():  # single-threaded operations, as in training, so that resuming is bit-exact
            statistics = compute_feature_statistics(samples.inputs, is_bounded=not is_legacy)
            isolated_mask = find_isolated_rows(samples.inputs, statistics, fold_indices)
            self.data = FoldedSamples(samples, fold_indices, isolated_mask)
            candidates = self._prepare_candidates(statistics)
            self.cross_validation = CrossValidation(self.data.to(self.device), candidates, settings.fit.epochs, resume)
            self.predictor = self.copy_latest_model()
        self.model: Any = self.predictor

        self.loss = candidates[0].engine.algorithm.loss
        description = (
            f"Training an ensemble on {len(self.data.samples):,} samples: {len(candidates)} candidates "
            f"({', '.join(candidate.name for candidate in candidates)}), each on {self.data.fold_count} folds."
        )
        target_note = "" if task.classes else ", with standardized targets"
        self.info = TrainingInfo(
            device=self.device,
            description=[description],
            error_name=f"mean {self.loss.label}",
            training_data_description=f"the training samples{target_note}",
            eval_split_name="validation",
        )

    def _compute_scaling(self) -> dict[str, Tensor]:
        """Center the inputs on the median, which keeps the small values of a long tail distinct in float32."""
        medians = self.task.train.inputs.nanmedian(0).values.nan_to_num()
        return self.task.scaling | {"input_mean": medians.to(self.task.scaling["input_mean"].dtype)}

    def _build_samples(self, split: Split, sample_weights: Tensor | None) -> Samples:
        """Return the standardized samples, on the CPU."""
        classes = self.task.classes
        features = (split.inputs - self.scaling["input_mean"]).div_(self.scaling["input_scale"]).float()
        if sample_weights is None:
            sample_weights = torch.ones(len(features))
        if classes:
            labels, targets = split.targets, torch.eye(len(classes))
            if self.settings.run.balance:
                sample_weights = sample_weights * compute_balanced_weights(labels, len(classes))[labels]
        else:
            labels, targets = torch.arange(len(features)), self._scale_targets(split.targets)
        return Samples(features.contiguous(), labels, targets, sample_weights.float(), bool(classes))

    def _scale_targets(self, targets: Tensor) -> Tensor:
        return ((targets - self.scaling["target_mean"]) / self.scaling["target_scale"]).float().contiguous()

    def _prepare_candidates(self, statistics: list[FeatureStatistics]) -> list[Candidate]:
        """Return the candidates. If the targets have gross errors, also rescale and reweight `self.data`."""
        task, fit_settings = self.task, self.settings.fit
        data = self.data.to(self.device)
        robust_targets = None
        if not (task.classes or self.is_legacy):
            robust_targets = fit_robust_targets(data, task.train.targets, statistics, fit_settings.seed)
        is_small = len(data.samples) <= SMALL_TABLE_ROW_COUNT and not self.is_legacy
        configs = SMALL_TABLE_CONFIGS if is_small else CANDIDATE_CONFIGS
        if robust_targets is None:
            return _create_candidates(configs, data, statistics, fit_settings)

        self.scaling |= compute_target_scaling(robust_targets.winsorized)
        targets = self._scale_targets(task.train.targets)
        robust_data = data.replace_samples(targets=self._scale_targets(robust_targets.winsorized).to(self.device))
        original_data = data.replace_samples(targets=targets.to(self.device))
        huber_weights = self.data.samples.weights * robust_targets.weights
        self.data = self.data.replace_samples(targets=targets, weights=huber_weights)
        # The inputs may explain the extreme targets, so the folds choose between both losses.
        plain_configs = [config for config in configs if config.name == "plain"]
        return [
            *_create_candidates(configs, robust_data, statistics, fit_settings),
            *_create_candidates(plain_configs, original_data, statistics, fit_settings, SQUARED_SUFFIX),
        ]

    @property
    def history(self) -> History:
        return self.cross_validation.history

    def train(self, callbacks: Sequence[Callback]) -> History:
        """Train all candidates. The callbacks receive a `ModuleDict` of each candidate's network for fold 0."""
        candidates = self.cross_validation.candidates
        networks = nn.ModuleDict({candidate.name: candidate.create_network(0) for candidate in candidates})
        networks.to(self.device)

        def run_callbacks() -> None:
            for candidate, progress in zip(candidates, self.cross_validation.progresses, strict=True):
                candidate.engine.write_weights(progress.state, networks[candidate.name])
            for callback in callbacks:
                callback(networks, self.history)

        self.cross_validation.run(on_epoch_end=run_callbacks)
        self.predictor.net = self.cross_validation.build_ensemble()
        return self.history

    def refit(self) -> None:
        if self.is_legacy:
            return
        task, full_data = self.task, self.task.full_data
        if full_data is None:
            samples, schema = self._build_samples(task.train, task.sample_weights), task.schema
        else:
            samples = self._build_samples(self._winsorize_split(full_data.samples), full_data.sample_weights)
            schema = full_data.schema
        self.model = self._create_predictor(refit_ensemble(self.predictor.net, self.cross_validation, samples), schema)

    def _winsorize_split(self, all_rows: Split) -> Split:
        """Bound the gross errors among regression targets, since the folds chose the loss without the test rows."""
        if self.task.classes or self.task.test is None:
            return all_rows
        test_predictions = compute_outputs(self.predictor, self.task.test.inputs).numpy()
        predictions = np.concatenate([extract_targets(self.out_of_fold, None), test_predictions])
        return Split(all_rows.inputs, torch.from_numpy(winsorize_targets(all_rows.targets.numpy(), predictions)))

    @cached_property
    def out_of_fold(self) -> pd.DataFrame:
        """The prediction columns of the training rows. Valid only after training."""
        return report.predict_out_of_fold(self.predictor, self.task, self.data.fold_indices)

    def compute_diagnostics(self, epochs: int) -> dict[str, float]:
        if epochs == 0:
            return {}
        return {f"share of {name}": weight for name, weight in self._compute_named_blend_weights().items()}

    def _compute_named_blend_weights(self) -> dict[str, float]:
        names = [candidate.name for candidate in self.cross_validation.candidates]
        return dict(zip(names, self.cross_validation.compute_blend_weights().tolist(), strict=True))

    def copy_latest_model(self) -> Predictor:
        return self._create_predictor(self.cross_validation.build_ensemble(), self.task.schema)

    def _create_predictor(self, ensemble: Ensemble, schema: TableSchema) -> Predictor:
        predictor = Predictor(ensemble, self.task.classes, source=PredictorMetadata(schema))
        predictor.set_scaling(self.scaling)
        predictor.nonnegative_targets = self.task.nonnegative_targets
        return predictor

    def compute_r2(self, model: Any) -> float:
        stride = math.ceil(len(self.data.samples) / PROBE_SAMPLE_COUNT)
        return compute_r2_score(model.net, self.loss, self.data.samples.select(slice(None, None, stride)))

    def compute_untrained_error(self) -> float:
        """Return infinity, which disables the divergence check: only weights that lower the error are kept."""
        return math.inf

    def evaluate(self, with_figures: bool) -> EvaluationResult:
        """Return the cross-validated and test metrics. Also fit the prediction intervals."""
        task, predictor, fold_indices = self.task, self.predictor, self.data.fold_indices
        out_of_fold = self.out_of_fold
        if not task.classes:
            intervals = report.fit_intervals(out_of_fold, task, fold_indices, winsorize=not self.is_legacy)
            central_ranges = compute_central_ranges(task.train.inputs.numpy())
            for metadata in (predictor.metadata, self.model.metadata):
                metadata.intervals, metadata.central_ranges = intervals, central_ranges
        fold_numbers = fold_indices + 1
        predictions = build_prediction_table(predictor, dict(out_of_fold), task.train, task.train_lines, fold_numbers)

        cv_result = report.evaluate_out_of_fold(out_of_fold, task, fold_indices)
        tested_predictor = predictor if task.full_data else self.model  # neither has seen a --test file
        test_result = task.evaluate(tested_predictor)
        result = cv_result | test_result
        # Both results have a "targets" key, so merge the metrics of each target.
        for name, test_metrics in test_result.metrics.get("targets", {}).items():
            result.metrics["targets"][name] = cv_result.metrics["targets"][name] | test_metrics
        if task.test is not None:
            test_predictions = task.build_tables(tested_predictor)["held_out"]
            predictions = pd.concat([predictions, test_predictions.set_axis(predictions.columns, axis=1)])
            if not task.classes:
                result |= evaluate_coverage(test_predictions)
        if self.model is not predictor and (task.full_data or task.test is None):
            row_count = len(task.full_data.lines if task.full_data else task.train_lines)
            result |= summarize_refit(row_count, has_test_split=task.full_data is not None)

        importance = compute_permutation_importance(predictor.net, self.data, task.schema)
        predictions = predictions.reset_index(drop=True)
        result |= report.summarize_model(self._compute_named_blend_weights(), importance)
        result = result._replace(tables={"held_out": predictions, "importance": importance})
        if with_figures:
            from bp_torch.tables.ensemble.reporting.figures import plot_report_figures  # imports matplotlib

            result = result._replace(figures=plot_report_figures(tested_predictor, task, predictions, importance))
        return result


def _create_candidates(
    configs: Sequence[CandidateConfig],
    data: FoldedSamples,
    statistics: list[FeatureStatistics],
    settings: FitSettings,
    name_suffix: str = "",
) -> list[Candidate]:
    """Return the AdamW candidates of `configs`, the linear one and, if it applies, the Levenberg-Marquardt one."""
    candidates: list[Candidate] = []
    for config in configs:
        if len(data.samples) > config.max_row_count or (config.is_whitened and len(statistics) > MAX_FEATURE_COUNT):
            continue
        candidate_class = WhitenedCandidate if config.is_whitened else AdamWCandidate
        named_config = replace(config, name=config.name + name_suffix)
        candidates.append(candidate_class(named_config, data, statistics, settings.seed, settings.graphs))
    candidates.append(LinearCandidate(data, statistics, settings.seed, f"linear{name_suffix}"))
    if lm_candidate := create_lm_candidate(data, statistics, settings.seed, f"lm{name_suffix}"):
        candidates.append(lm_candidate)
    return candidates
