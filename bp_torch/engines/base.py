"""The engine interface: the arguments that every engine takes, and the results that it returns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bp_torch.devices import get_float64_device, to_float64
from bp_torch.nn.losses import Loss
from bp_torch.optim.base import UpdateRule

# The weights of one or more networks, their update rule's state, and under "step" each network's step count.
# A state is never modified in place, so training can roll back to any earlier one.
State = dict[str, Tensor]


def move_state(device: torch.device, state: State) -> State:
    """Return the state on `device`. Scalars, such as an optimizer's step count, stay on the CPU.

    So do float64 tensors, if `device` has no float64.
    """

    def move_tensor(tensor: Tensor) -> Tensor:
        return tensor.to(get_float64_device(device) if tensor.dtype == torch.float64 else device)

    return {name: move_tensor(tensor) if tensor.ndim else tensor for name, tensor in state.items()}


@dataclass(frozen=True)
class Samples:
    """A data set in memory. Sample i has the input `inputs[i]` and the target `targets[labels[i]]`."""

    inputs: Tensor  # (N, ...)
    labels: Tensor  # (N,): the class index, or i itself for regression
    targets: Tensor  # (classes or N, outputs)
    weights: Tensor  # (N,): multiplies the sample's E
    has_classes: bool

    def __len__(self) -> int:
        return len(self.inputs)

    def to(self, device: torch.device) -> "Samples":
        inputs, labels, targets = self.inputs.to(device), self.labels.to(device), self.targets.to(device)
        return Samples(inputs, labels, targets, self.weights.to(device), self.has_classes)

    def double(self) -> "Samples":
        """Return the samples in float64, on the CPU if their device has no float64."""
        moved = self.to(get_float64_device(self.inputs.device))
        return replace(
            moved, inputs=moved.inputs.double(), targets=moved.targets.double(), weights=moved.weights.double()
        )

    def select(self, indices: Tensor | slice) -> "Samples":
        return replace(self, inputs=self.inputs[indices], labels=self.labels[indices], weights=self.weights[indices])

    def drop_zero_weights(self) -> "Samples":
        """Return the samples whose weight is above 0."""
        return self if self.weights.all() else self.select(self.weights > 0)

    def get_batch(self, indices: Tensor | slice) -> tuple[Tensor, Tensor, Tensor]:
        """Return the inputs, targets and weights of the samples at `indices`."""
        return self.inputs[indices], self.targets[self.labels[indices]], self.weights[indices]


class Reduction(NamedTuple):
    """The reduction of the samples' errors to an epoch's error: their sum, mean, root mean square or maximum."""

    is_mean: bool = False
    is_squared: bool = False
    is_max: bool = False

    def reduce(self, errors: Tensor) -> Tensor:
        """Reduce over the last dimension, in float64. The result is on the CPU if the device has no float64."""
        errors = to_float64(errors)
        if self.is_max:
            return errors.amax(-1)
        if self.is_squared:
            return errors.square().mean(-1).sqrt()
        return errors.mean(-1) if self.is_mean else errors.sum(-1)

    def combine(self, chunk_errors: Sequence[np.ndarray], sample_counts: Sequence[int]) -> np.ndarray:
        """Return the reduction over all samples, from the reduced errors and sample counts of their chunks."""
        if self.is_max:
            return np.max(chunk_errors, axis=0)
        if self.is_squared:
            return np.sqrt(np.average(np.square(chunk_errors), axis=0, weights=sample_counts))
        if self.is_mean:
            return np.tensordot(np.divide(sample_counts, sum(sample_counts)), chunk_errors, axes=1)
        return np.sum(chunk_errors, axis=0)


REDUCTIONS = {
    "mean": Reduction(is_mean=True),
    "sum": Reduction(),
    "max": Reduction(is_max=True),
    "rms": Reduction(is_mean=True, is_squared=True),
}


@dataclass(frozen=True)
class Algorithm:
    """The training settings that all networks of one engine share."""

    loss: Loss
    rule: UpdateRule | torch.optim.Optimizer
    batch_size: int
    sum_gradients: bool  # whether a batch's gradients are summed instead of averaged
    error_reduction: Reduction
    use_graphs: bool = True  # whether a GPU may replay CUDA graphs


class Plan(NamedTuple):
    """The sample orders and hyperparameters of consecutive epochs, for M networks."""

    # (distinct seeds, epochs, N) int32: the sample indices in training order. For a GPU it may be a tensor there.
    orders: Any
    schedule: np.ndarray  # (epochs,): the factor on the learning rate
    # Each of the remaining arrays is (M,).
    order_indices: np.ndarray  # the row of `orders` that each network follows
    epochs: np.ndarray  # the most epochs that each network may run; 0 leaves it unchanged
    seeds: np.ndarray
    lr: np.ndarray
    momentum: np.ndarray
    weight_decay: np.ndarray
    l1: np.ndarray
    goal: np.ndarray
    first_epoch: int = 0  # the index of the first of these epochs in the run

    @classmethod
    def from_shared_settings(
        cls, orders: np.ndarray, schedule: np.ndarray, lr: float = 0, momentum: float = 0, weight_decay: float = 0
    ) -> "Plan":
        """Create a plan for networks that differ only in their sample orders, and have no goal."""
        network_count = len(orders)
        return cls(
            orders=orders,
            schedule=schedule,
            order_indices=np.arange(network_count),
            epochs=np.full(network_count, len(schedule)),
            seeds=np.arange(network_count),
            lr=np.full(network_count, lr, float),
            momentum=np.full(network_count, momentum, float),
            weight_decay=np.full(network_count, weight_decay, float),
            l1=np.zeros(network_count),
            goal=np.zeros(network_count),
        )

    @property
    def epoch_length(self) -> int:
        """The number of samples in an epoch. `fit` uses each sample once, but an order may omit or repeat some."""
        return self.orders.shape[2]

    def allocate_errors(self) -> np.ndarray:
        """Return an (M, epochs) array of NaN for an engine to fill."""
        return np.full((len(self.epochs), len(self.schedule)), np.nan)


class EngineResult(NamedTuple):
    """The result of running a plan."""

    state: State
    errors: Any  # (M, epochs), NaN after a network's last epoch: an array, or a tensor that a GPU is still computing
    stalled: np.ndarray | bool = False  # (M,): whether a network stopped because no step lowers its error
    curves: Mapping[str, list[float]] = {}  # the update rule's own values for each epoch, for a single network


def should_continue(error: Tensor, goal: Tensor | float) -> Tensor:
    """Return whether training continues after an epoch with this error: it is finite and not below `goal`."""
    return (error >= goal) & (error < math.inf)


class Engine(ABC):
    """An implementation of back-propagation for networks with the architecture of `net`."""

    name: str
    has_replayed_graphs = False
    supports_multiple_networks: ClassVar[bool] = True  # whether a state can hold several networks

    def __init__(self, net: nn.Module, algorithm: Algorithm) -> None:
        self.algorithm = algorithm

    @classmethod
    @abstractmethod
    def get_unsupported_reason(cls, net: nn.Module, algorithm: Algorithm) -> str | None:
        """Return why the engine cannot train `net` with `algorithm`, or None if it can."""

    @abstractmethod
    def create_state(self, net: nn.Module) -> State:
        """Return the state of one network before its first step."""

    @abstractmethod
    def read_weights(self, net: nn.Module) -> State:
        """Return the entries of a one-network state that the module holds."""

    @abstractmethod
    def write_weights(self, state: State, net: nn.Module, row: int = 0) -> None:
        """Copy the weights of the network at index `row` into the module."""

    @abstractmethod
    def check_finite(self, state: State) -> np.ndarray | Tensor:
        """Return an (M,) mask of the networks whose weights are all finite."""

    @abstractmethod
    def run(self, state: State, samples: Samples, plan: Plan) -> EngineResult:
        """Run the plan. A network stops after its first epoch whose error is below its goal or not finite."""

    @abstractmethod
    def evaluate(self, state: State, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return each network's outputs (M, N, outputs) and errors (M, N), without training."""
