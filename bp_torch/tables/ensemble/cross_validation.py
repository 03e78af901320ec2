"""Train all candidates one epoch at a time, and keep each one's weights with the lowest out-of-fold error."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bp_torch.engines.base import State, move_state
from bp_torch.nn.ensemble import Ensemble
from bp_torch.tables.ensemble.blending import blend_outputs, fit_blend_weights, fit_temperature, shrink_blend_weights
from bp_torch.tables.ensemble.candidate import Candidate
from bp_torch.tables.ensemble.evaluator import Evaluator
from bp_torch.tables.ensemble.folded_samples import FoldedSamples
from bp_torch.tables.ensemble.linear import LinearCandidate
from bp_torch.tables.ensemble.parallel import open_thread_pool
from bp_torch.training.checkpoint import add_prefix, extract_by_prefix
from bp_torch.training.history import History, ValidationResult


class EpochSnapshot(NamedTuple):
    """A candidate's weights and outputs after one epoch."""

    weights: Tensor  # (folds, parameters)
    epoch: int
    error: float  # the out-of-fold error plus the selection penalty
    validation_outputs: Tensor  # on the rows of the validation evaluator
    training_outputs: Tensor  # on the rows of the training evaluator


class CandidateProgress(NamedTuple):
    """A candidate's latest training state, and its best epoch so far."""

    state: State
    error: float  # the out-of-fold error of `state`
    best: EpochSnapshot


class CrossValidation:
    """The training loop of an ensemble.

    For each epoch, `history` records the errors of the blend that would result from stopping after that epoch.
    """

    def __init__(
        self, data: FoldedSamples, candidates: list[Candidate], epoch_count: int, resume: History | None
    ) -> None:
        self.data = data
        self.candidates = candidates
        self.epoch_count = epoch_count
        self.validation_evaluator = Evaluator.from_validation_rows(data, candidates)
        self.training_evaluator = Evaluator.from_training_rows(data, candidates)
        self.history = resume.copy_for_resume() if resume else History()
        self.history.engine = candidates[0].engine.name
        if resume_state := self.history.resume_state:
            self.progresses = [self._restore_progress(candidate, resume_state) for candidate in candidates]
        else:
            self.progresses = [self._create_initial_progress(candidate) for candidate in candidates]

    # Training

    def run(self, on_epoch_end: Callable[[], None]) -> None:
        """Train until `epoch_count` is reached or Ctrl-C is pressed."""
        history = self.history
        start_time = time.perf_counter() - history.seconds
        completed_epochs, completed_progresses = history.epochs, self.progresses
        try:
            with open_thread_pool(self.data.samples.inputs.device) as parallel_map:
                while history.epochs < self.epoch_count:
                    self.progresses = list(parallel_map(self._train_epoch, self.candidates, self.progresses))
                    self._record_epoch()
                    completed_epochs, completed_progresses = history.epochs, self.progresses
                    history.seconds = time.perf_counter() - start_time
                    history.resume_state = self._build_resume_state()
                    if history.epochs < self.epoch_count:
                        on_epoch_end()
            history.stopped = "epochs"
        except KeyboardInterrupt:
            # Roll back to the last epoch that was recorded completely.
            history.stopped, self.progresses = "interrupted", completed_progresses
            history.truncate(completed_epochs)
            history.resume_state = self._build_resume_state()
        on_epoch_end()

    def _create_initial_progress(self, candidate: Candidate) -> CandidateProgress:
        state = candidate.create_initial_state()
        best = self._create_snapshot(candidate, state["weights"], epoch=0, error=math.inf)
        return CandidateProgress(state, math.inf, best)

    def _create_snapshot(self, candidate: Candidate, weights: Tensor, epoch: int, error: float) -> EpochSnapshot:
        validation_outputs = self.validation_evaluator.compute_outputs(candidate, weights)
        training_outputs = self.training_evaluator.compute_outputs(candidate, weights)
        return EpochSnapshot(weights, epoch, error, validation_outputs, training_outputs)

    def _train_epoch(self, candidate: Candidate, progress: CandidateProgress) -> CandidateProgress:
        """Return the candidate's progress after one more epoch, or unchanged after early stopping."""
        epoch, best = self.history.epochs, progress.best
        if candidate.patience and epoch - best.epoch >= candidate.patience:
            return progress
        state = candidate.run_epoch(progress.state, epoch, self.epoch_count)
        weights = state["weights"]
        validation_outputs = self.validation_evaluator.compute_outputs(candidate, weights)
        error = self.validation_evaluator.compute_candidate_error(candidate, validation_outputs)
        penalized_error = error + candidate.compute_selection_penalty(epoch, error)
        if penalized_error < best.error:
            training_outputs = self.training_evaluator.compute_outputs(candidate, weights)
            best = EpochSnapshot(weights, epoch + 1, penalized_error, validation_outputs, training_outputs)
        return CandidateProgress(state, error, best)

    def _record_epoch(self) -> None:
        history = self.history
        history.graphs = any(candidate.engine.has_replayed_graphs for candidate in self.candidates)
        for candidate, progress in zip(self.candidates, self.progresses, strict=True):
            history.curves.setdefault(f"{candidate.name}_validation_error", []).append(progress.error)

        blend_weights = self.compute_blend_weights()
        training_outputs = torch.stack([progress.best.training_outputs for progress in self.progresses])
        history.errors.append(self.training_evaluator.compute_loss(blend_outputs(blend_weights, training_outputs)))

        validation_outputs = blend_outputs(blend_weights, self._stack_validation_outputs())
        loss = self.validation_evaluator.compute_loss(validation_outputs)
        accuracy = self.validation_evaluator.compute_accuracy(validation_outputs)
        history.validation.append(ValidationResult(history.epochs, loss, accuracy))

    # Blending

    def compute_blend_weights(self) -> np.ndarray:
        """Return the weight of each candidate in the blend of their best epochs."""
        outputs = self._stack_validation_outputs()
        targets, sample_weights = self.validation_evaluator.targets, self.validation_evaluator.sample_weights
        blend_weights = fit_blend_weights(outputs, targets, sample_weights)
        linear_indices = [index for index, item in enumerate(self.candidates) if isinstance(item, LinearCandidate)]
        if not linear_indices:  # when fine-tuning
            return blend_weights
        baseline_index = min(linear_indices, key=lambda index: self.validation_evaluator.compute_loss(outputs[index]))
        return shrink_blend_weights(blend_weights, baseline_index, outputs, targets, sample_weights)

    def build_ensemble(self) -> Ensemble:
        """Return the best ensemble so far, on the CPU. Candidates with a blend weight of 0 are omitted."""
        blend_weights = self.compute_blend_weights()
        members = []
        for candidate, progress, blend_weight in zip(self.candidates, self.progresses, blend_weights, strict=True):
            if blend_weight:
                members.append(candidate.build_member(progress.best.weights))
        temperature = None
        if self.data.samples.has_classes:
            evaluator = self.validation_evaluator
            probabilities = blend_outputs(blend_weights, self._stack_validation_outputs())
            temperature = fit_temperature(probabilities, evaluator.targets, evaluator.sample_weights)
        return Ensemble(members, blend_weights[blend_weights > 0].tolist(), temperature).eval()

    def _stack_validation_outputs(self) -> Tensor:
        return torch.stack([progress.best.validation_outputs for progress in self.progresses])

    # Checkpoints

    def _build_resume_state(self) -> State:
        """Return the progress of all candidates as tensors, with keys prefixed by the candidate's name."""
        resume_state: State = {}
        for candidate, progress in zip(self.candidates, self.progresses, strict=True):
            tensors = add_prefix("state/", progress.state) | {"best weights": progress.best.weights}
            scalars = {"error": progress.error, "best epoch": progress.best.epoch, "best error": progress.best.error}
            for key, value in scalars.items():
                tensors[key] = torch.tensor(value, dtype=torch.float64)
            resume_state |= add_prefix(f"{candidate.name}/", tensors)
        return resume_state

    def _restore_progress(self, candidate: Candidate, resume_state: State) -> CandidateProgress:
        tensors = move_state(candidate.device, extract_by_prefix(f"{candidate.name}/", resume_state))
        best_epoch, best_error = int(tensors["best epoch"]), float(tensors["best error"])
        best = self._create_snapshot(candidate, tensors["best weights"], best_epoch, best_error)
        return CandidateProgress(extract_by_prefix("state/", tensors), float(tensors["error"]), best)
