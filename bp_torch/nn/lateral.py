"""Lateral inhibition: winner-take-all competition between the neurons of one layer."""

from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.errors import require


class Lateral(nn.Module):
    """Lateral inhibition as k-winners-take-all: keeps the largest values of the last dimension and zeroes the rest.

    Ties resolve to the lowest index, and only the winners receive gradients. `forward` selects the winners directly;
    `compete` simulates the iterative competition that ends with the same winners.

    Args:
        winners: The number of neurons that stay active in each group.
        groups: The number of equal-sized groups of adjacent neurons. Each group competes separately.

    Attributes:
        parameter_name: The argument that the number in an activation name such as `"lateral:3"` sets.

    Raises:
        InputError: If `winners` or `groups` is not a positive integer.
    """

    parameter_name = "winners"

    def __init__(self, winners: int = 1, groups: int = 1) -> None:
        super().__init__()
        for name, value in (("winners", winners), ("groups", groups)):
            require(value >= 1 and float(value).is_integer(), f"{name} must be an integer of 1 or more, got {value}")
        self.winners = int(winners)
        self.groups = int(groups)

    def forward(self, y: Tensor) -> Tensor:
        """Zero all but the winners.

        Args:
            y: The activations, of shape (..., neurons).

        Returns:
            A tensor with the shape of `y`.

        Raises:
            InputError: If the neurons cannot be split into `groups` equal groups of at least `winners`.
        """
        grouped = self._split_into_groups(y)
        # `argmax` returns the first of tied values. `topk` does not guarantee that, and ONNX has no stable sort.
        indices = torch.arange(grouped.shape[-1], device=y.device)
        winner_mask = torch.zeros_like(grouped, dtype=torch.bool)
        for _ in range(self.winners):
            winner_index = torch.where(winner_mask, -torch.inf, grouped).argmax(-1, keepdim=True)
            winner_mask = winner_mask | (indices == winner_index)
        return torch.where(winner_mask, grouped, 0.0).flatten(-2)

    @torch.no_grad()
    def compete(self, y: Tensor, steps: int = 1000) -> Tensor:
        """Simulate the competition until only the winners are active.

        Each step subtracts from every neuron a fraction of the other activations in its group. Exact ties never
        resolve.

        Args:
            y: The initial activations, non-negative and of shape (..., neurons).
            steps: The maximum number of steps.

        Returns:
            The initial activations and those after each step, of shape (steps taken + 1, ..., neurons).
        """
        trajectory = [self._split_into_groups(y)]
        for _ in range(steps):
            current = trajectory[-1]
            is_undecided = (current > 0).sum(-1, keepdim=True) > self.winners
            if not is_undecided.any():
                break
            competitor_sum = current.sum(-1, keepdim=True) - current
            inhibited = (current - competitor_sum / (2 * current.shape[-1])).relu()
            # If that step would also zero a winner, subtract only the largest losing activation instead.
            largest_loser = current.topk(self.winners + 1).values[..., -1:]
            keeps_all_winners = (inhibited > 0).sum(-1, keepdim=True) >= self.winners
            inhibited = torch.where(keeps_all_winners, inhibited, (current - largest_loser).relu())
            trajectory.append(torch.where(is_undecided, inhibited, current))
        return torch.stack(trajectory).flatten(-2)

    def _split_into_groups(self, y: Tensor) -> Tensor:
        neuron_count = y.shape[-1]
        require(
            neuron_count % self.groups == 0 and self.winners * self.groups <= neuron_count,
            f"cannot split {neuron_count} neurons into groups={self.groups} equal groups "
            f"of at least winners={self.winners} neurons",
        )
        return y.unflatten(-1, (self.groups, -1))

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments that `save` stores."""
        return {"winners": self.winners, "groups": self.groups}

    def extra_repr(self) -> str:
        return f"winners={self.winners}, groups={self.groups}"
