"""`grow` and `prune`: search for the size of the last hidden layer by training one size after another."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import nn

from bp_torch.devices import disable_autocast
from bp_torch.engines.autograd import derive_seed
from bp_torch.errors import require
from bp_torch.nn.mlp import MLP
from bp_torch.studies.units import add_unit, compute_saliency, load_resized_state, remove_units, require_hidden_layer
from bp_torch.training.data import TrainingData
from bp_torch.training.fit import Callback, FitRunner, prepare_fit
from bp_torch.training.history import History, Stage
from bp_torch.training.loop import MIN_RELATIVE_IMPROVEMENT, TrainingLoop
from bp_torch.training.settings import FitSettings

DEFAULT_MAX_UNITS = 64
GROWTH_PATIENCE = 5  # growing stops after this many consecutive sizes without improvement
DEFAULT_TOLERANCE = 0.1


def grow(
    net: MLP,
    inputs: Any,
    targets: Any,
    *,
    most: int = DEFAULT_MAX_UNITS,
    callbacks: Sequence[Callback] = (),
    resume: History | None = None,
    **options: Any,
) -> History:
    """Train `net` in place, and add a unit to its last hidden layer whenever training stalls.

    Growing ends when the error is below `goal` or the layer has `most` units. Without a goal, it also ends after five
    consecutive sizes that do not lower the error (the validation error, if there is one), and restores the best size.
    `net` is left in evaluation mode.

    Args:
        net: An `MLP` with at least one hidden layer.
        inputs: The training inputs, as a tensor or an array.
        targets: The training targets, as for `fit`.
        most: The maximum number of units in the last hidden layer.
        callbacks: Functions `callback(net, history)`, as for `fit`.
        resume: The history of an earlier call. Growing continues after the last size that it completed.
        **options: The other arguments of `fit` except `log_dir` and `progress`, which apply to each size.
            `optimizer` must be a name.

    Returns:
        The history of all sizes. Its `stages` has one entry per size.

    Raises:
        InputError: If `net` is not an `MLP` with a hidden layer, or the data or a setting is invalid.
    """
    settings, data = prepare_fit(net, inputs, targets, **options)
    return GrowthRunner(net, settings, data, resume, max_units=most).run(callbacks)


def prune(
    net: MLP,
    inputs: Any,
    targets: Any,
    *,
    tolerance: float = DEFAULT_TOLERANCE,
    callbacks: Sequence[Callback] = (),
    resume: History | None = None,
    **options: Any,
) -> History:
    """Train `net` in place, then repeatedly remove the least salient units of its last hidden layer and retrain.

    A smaller network is accepted if it reaches `goal` whenever the unpruned network did, and if its validation error
    is within `tolerance` of the unpruned network's. If neither condition applies, the training errors are compared.
    `net` is left at the smallest accepted size, in evaluation mode.

    Args:
        net: An `MLP` with at least one hidden layer.
        inputs: The training inputs, as a tensor or an array.
        targets: The training targets, as for `fit`.
        tolerance: The permitted relative increase of the error: 0.1 is 10%.
        callbacks: Functions `callback(net, history)`, as for `fit`.
        resume: The history of an earlier call. Pruning continues after the last size that it completed.
        **options: The other arguments of `fit` except `log_dir` and `progress`, which apply to each size.
            `optimizer` must be a name.

    Returns:
        The history of all sizes. Its `stages` has one entry per size.

    Raises:
        InputError: If `net` is not an `MLP` with a hidden layer, or the data or a setting is invalid.
    """
    settings, data = prepare_fit(net, inputs, targets, **options)
    return PruningRunner(net, settings, data, resume, tolerance).run(callbacks)


class ResizeRunner(ABC):
    """Trains one stage per size, and rolls back each stage that is rejected. `history` spans all stages."""

    def __init__(self, net: MLP, settings: FitSettings, data: TrainingData, resume: History | None) -> None:
        require_hidden_layer(net)
        require(
            isinstance(settings.optimizer, str),
            f"growing and pruning replace the parameters that a {type(settings.optimizer).__name__} instance holds; "
            "pass the name of an update rule as optimizer",
        )
        self.net = net
        self.settings = settings
        self.data = data
        self.loop = TrainingLoop(net, [settings], data)  # rebuilt for each size
        self.history = replace(resume or History(), stopped=None, progress=None)
        completed_stages = self.history.stages
        self.history.truncate(completed_stages[-1].epoch if completed_stages else 0)  # discard an incomplete stage

    @abstractmethod
    def resize_network(self, stages: list[Stage]) -> bool:
        """Resize `net`, which holds the last accepted weights, for the next stage. Return False if there is none."""

    @abstractmethod
    def is_acceptable(self, stage: Stage, previous_stages: list[Stage]) -> bool:
        """Return whether to accept the stage that has just been trained."""

    def write_latest_weights(self, net: MLP) -> None:
        """Write the weights of the last accepted stage, from which a resume would continue, into `net`."""
        if self.history.resume_state:
            load_resized_state(net, self.history.resume_state)

    @disable_autocast()
    def run(self, callbacks: Sequence[Callback] = ()) -> History:
        """Train all stages, and leave the network at the last accepted size, in evaluation mode."""
        try:
            stop_reason = self._train_stages(callbacks)
        except KeyboardInterrupt:
            stop_reason = "interrupted"
        history = self.history
        self.write_latest_weights(self.net)
        self.net.eval()  # needed when a resumed search has no stage left to train
        if stop_reason is None:
            stop_reason = "goal" if (history.error or 0) < self.settings.goal else "patience"
        history.stopped = stop_reason
        for callback in callbacks:
            callback(self.net, history)
        return history

    def _train_stages(self, callbacks: Sequence[Callback]) -> str | None:
        """Train until no size is left and return None, or return the stop reason of a stage that did not complete."""

        def run_callbacks(net: nn.Module, stage_history: History) -> None:
            if stage_history.stopped is None:  # `run` makes the final call, after the last stage
                for callback in callbacks:
                    callback(net, _concatenate_histories(self.history, stage_history))

        while True:
            if self.history.resume_state:
                load_resized_state(self.net, self.history.resume_state)
                if not self.resize_network(self.history.stages):
                    return None
                self.loop = TrainingLoop(self.net, [self.settings], self.data)
            stage_history = FitRunner(self.loop).run([run_callbacks] if callbacks else [])
            if stage_history.stopped in ("diverged", "interrupted") or stage_history.error is None:
                self.history = _concatenate_histories(self.history, stage_history)
                return stage_history.stopped
            self.history = self._append_stage(stage_history, stage_history.error)

    def _append_stage(self, stage_history: History, training_error: float) -> History:
        """Return a copy of `history` that includes the stage just trained, and its weights if it is accepted."""
        history = _concatenate_histories(self.history, stage_history)
        selected_epoch = stage_history.best_epoch or stage_history.epochs
        stage = Stage(self.net.sizes[-2], history.epochs, training_error, None, None, kept=True)
        validation_results = [result for result in stage_history.validation if result.epoch <= selected_epoch]
        if validation_results:
            last_result = validation_results[-1]
            stage = stage._replace(validation_error=last_result.error, accuracy=last_result.accuracy)

        is_accepted = not history.stages or self.is_acceptable(stage, history.stages)
        if is_accepted:
            history.resume_state = {name: tensor.clone() for name, tensor in self.net.state_dict().items()}
            history.best_epoch = self.history.epochs + selected_epoch
        history.stages = [*history.stages, stage._replace(kept=is_accepted)]
        return history


class GrowthRunner(ResizeRunner):
    """Implements `grow`: each stage has one more unit than the previous one."""

    def __init__(
        self,
        net: MLP,
        settings: FitSettings,
        data: TrainingData,
        resume: History | None,
        max_units: int = DEFAULT_MAX_UNITS,
    ) -> None:
        if data.validation is None and not settings.patience:  # early stopping detects that a stage has stalled
            settings = replace(settings, patience=max(settings.epochs // 10, 10))
        super().__init__(net, settings, data, resume)
        self.max_units = max_units

    def resize_network(self, stages: list[Stage]) -> bool:
        next_size = stages[-1].hidden + 1
        has_recent_improvement = any(stage.kept for stage in stages[-GROWTH_PATIENCE:])
        if stages[-1].error < self.settings.goal or next_size > self.max_units or not has_recent_improvement:
            return False
        for unit_index in range(self.net.sizes[-2], next_size):  # several units after a rejected stage
            add_unit(self.net, derive_seed(self.settings.seed, len(stages), unit_index))
        return True

    def is_acceptable(self, stage: Stage, previous_stages: list[Stage]) -> bool:
        if self.settings.goal > 0:
            return True
        best_error = min(_get_monitored_error(previous) for previous in previous_stages if previous.kept)
        return _get_monitored_error(stage) < (1 - MIN_RELATIVE_IMPROVEMENT) * best_error


class PruningRunner(ResizeRunner):
    """Implements `prune`: each stage removes the units with the lowest saliency."""

    def __init__(
        self,
        net: MLP,
        settings: FitSettings,
        data: TrainingData,
        resume: History | None,
        tolerance: float = DEFAULT_TOLERANCE,
    ) -> None:
        super().__init__(net, settings, data, resume)
        self.tolerance = tolerance

    def resize_network(self, stages: list[Stage]) -> bool:
        """Remove a quarter of the units, halved for each consecutive rejection, until removing one unit is rejected."""
        unit_count = self.net.sizes[-2]
        rejection_count = 0
        while not stages[-1 - rejection_count].kept:
            rejection_count += 1
        is_single_removal_rejected = rejection_count > 0 and stages[-1].hidden == unit_count - 1
        if unit_count == 1 or is_single_removal_rejected:
            return False
        removal_count = max(1, unit_count // (4 * 2**rejection_count))
        inputs = self.data.samples.inputs
        units_by_saliency = compute_saliency(self.net, inputs).argsort(stable=True)
        remove_units(self.net, units_by_saliency[:removal_count].tolist(), inputs)
        return True

    def is_acceptable(self, stage: Stage, previous_stages: list[Stage]) -> bool:
        unpruned_stage, goal = previous_stages[0], self.settings.goal
        if unpruned_stage.error < goal:
            if stage.error >= goal:
                return False
            if stage.validation_error is None:
                return True
        return _get_monitored_error(stage) <= (1 + self.tolerance) * _get_monitored_error(unpruned_stage)


def _get_monitored_error(stage: Stage) -> float:
    return stage.error if stage.validation_error is None else stage.validation_error


def _concatenate_histories(first: History, second: History) -> History:
    """Return a copy of `first`, extended by the epochs of `second`."""
    shifted_validation = [result._replace(epoch=first.epochs + result.epoch) for result in second.validation]
    return replace(
        first,
        errors=first.errors + second.errors,
        validation=first.validation + shifted_validation,
        curves=first.curves | {name: first.curves.get(name, []) + values for name, values in second.curves.items()},
        engine=second.engine,
        graphs=second.graphs,
        restarts=first.restarts + second.restarts,
        seconds=first.seconds + second.seconds,
    )
