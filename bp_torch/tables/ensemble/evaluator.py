"""Evaluate the candidates on a fixed set of rows after every epoch."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from bp_torch.tables.ensemble.blending import compute_cross_entropies, compute_squared_errors
from bp_torch.tables.ensemble.candidate import Candidate
from bp_torch.tables.ensemble.folded_samples import FoldedSamples

# Limits per fold, which bound the evaluation time on a large or wide table.
MAX_VALIDATION_ROW_COUNT = 4000
MIN_VALIDATION_ROW_COUNT = 200
MAX_VALIDATION_ELEMENT_COUNT = 2_000_000  # rows × max(features, outputs)
TRAINING_ROW_COUNT = 200  # used only for the training curve


class Evaluator:
    """Runs network k of a candidate on the rows `rows_by_fold[k]`, which are encoded once per candidate."""

    def __init__(self, data: FoldedSamples, candidates: list[Candidate], rows_by_fold: list[np.ndarray]) -> None:
        self.has_classes = data.samples.has_classes
        _, targets, sample_weights = data.samples.get_batch(torch.from_numpy(np.concatenate(rows_by_fold)))
        self.targets = targets.cpu()
        self.sample_weights = sample_weights.cpu()
        self.batches_by_candidate = {}
        for candidate in candidates:
            fold_samples = [candidate.data.encode_rows(candidate.encoding, rows) for rows in rows_by_fold]
            self.batches_by_candidate[candidate.name] = [samples.get_batch(slice(None)) for samples in fold_samples]

    @classmethod
    def from_validation_rows(cls, data: FoldedSamples, candidates: list[Candidate]) -> Self:
        """Return an evaluator that runs each network on the fold excluded from its training."""
        column_count = max(data.samples.inputs.shape[1], data.samples.targets.shape[1])
        row_limit = MAX_VALIDATION_ELEMENT_COUNT / column_count
        max_count = int(np.clip(row_limit, MIN_VALIDATION_ROW_COUNT, MAX_VALIDATION_ROW_COUNT))
        rows_by_fold = [data.select_validation_rows(fold, max_count) for fold in range(data.fold_count)]
        return cls(data, candidates, rows_by_fold)

    @classmethod
    def from_training_rows(cls, data: FoldedSamples, candidates: list[Candidate]) -> Self:
        """Return an evaluator that runs each network on a subsample of its training rows."""
        rows_by_fold = [data.select_training_rows(fold, TRAINING_ROW_COUNT) for fold in range(data.fold_count)]
        return cls(data, candidates, rows_by_fold)

    def compute_outputs(self, candidate: Candidate, weights: Tensor) -> Tensor:
        """Return the outputs of all folds, concatenated to shape (rows, outputs), on the CPU."""
        fold_outputs = []
        for fold, (inputs, targets, _) in enumerate(self.batches_by_candidate[candidate.name]):
            outputs, _ = candidate.engine.evaluate({"weights": weights[fold : fold + 1]}, inputs, targets)
            fold_outputs.append(outputs[0])
        return torch.cat(fold_outputs).cpu()

    def compute_candidate_error(self, candidate: Candidate, outputs: Tensor) -> float:
        """Return the mean squared error on the candidate's own targets, which may be winsorized."""
        _, fold_targets, fold_weights = zip(*self.batches_by_candidate[candidate.name], strict=True)
        targets, sample_weights = torch.cat(fold_targets).cpu(), torch.cat(fold_weights).cpu()
        return float(compute_squared_errors(outputs, targets, sample_weights).mean())

    def compute_loss(self, outputs: Tensor) -> float:
        """Return the loss that the networks minimize: cross-entropy for classification, otherwise squared error."""
        compute_errors = compute_cross_entropies if self.has_classes else compute_squared_errors
        return float(compute_errors(outputs, self.targets, self.sample_weights).mean())

    def compute_accuracy(self, outputs: Tensor) -> float | None:
        """Return the fraction of correctly classified rows, or None for regression."""
        if not self.has_classes:
            return None
        return float((outputs.argmax(1) == self.targets.argmax(1)).double().mean())
