"""The training progress of one or more networks: everything that is needed to resume them."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
import torch

from bp_torch.devices import copy_to_device
from bp_torch.engines.base import State


class StopReason(IntEnum):
    """The reason that a network stopped before the epoch limit. Checkpoints store these values."""

    NOT_STOPPED = 0
    GOAL = 1
    PATIENCE = 2
    DIVERGED = 3


@dataclass(frozen=True)
class Progress:
    """The engine state and the early-stopping counters of M networks. Each array has shape (M,).

    The monitored error is the validation error or, without validation samples, the training error.
    """

    state: State
    best_state: State  # at the lowest monitored error
    epochs: np.ndarray  # the number of completed epochs
    stop_reason: np.ndarray  # `StopReason` values
    restart_count: np.ndarray
    best_error: np.ndarray
    best_epoch: np.ndarray
    last_improvement_error: np.ndarray  # the monitored error at its last improvement since the last restart
    last_improvement_epoch: np.ndarray  # `patience` counts from this epoch

    @classmethod
    def from_initial_state(cls, state: State, network_count: int) -> Self:
        """Create the progress of `network_count` networks at epoch 0."""
        zeros = np.zeros(network_count, np.int64)
        infinities = np.full(network_count, np.inf)
        return cls(
            state=state,
            best_state=state,
            epochs=zeros,
            stop_reason=zeros,
            restart_count=zeros,
            best_error=infinities,
            best_epoch=zeros,
            last_improvement_error=infinities,
            last_improvement_epoch=zeros,
        )

    def get_stop_reason(self, network_index: int) -> str:
        """Return the `History.stopped` value of a network that has finished training."""
        reason = StopReason(self.stop_reason[network_index])
        return "epochs" if reason is StopReason.NOT_STOPPED else reason.name.lower()

    @property
    def selected_epoch(self) -> np.ndarray:
        """The best epoch if early stopping recorded one and the goal was not reached; otherwise 0, for the last."""
        return np.where(self.stop_reason == StopReason.GOAL, 0, self.best_epoch)

    @property
    def selected_state(self) -> State:
        """The state of each network at its `selected_epoch`."""
        return select_networks(self.selected_epoch > 0, self.best_state, self.state)


def select_networks(mask: np.ndarray, true_state: State, false_state: State) -> State:
    """Take each network from `true_state` where `mask` is true and from `false_state` elsewhere, like `torch.where`."""
    if mask.all():
        return true_state
    if not mask.any():
        return false_state
    row_mask = copy_to_device(mask[:, None], true_state["step"].device)
    return {name: torch.where(row_mask, tensor, false_state[name]) for name, tensor in true_state.items()}
