"""Jordan and Elman recurrent networks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.errors import require, validate_choice
from bp_torch.nn.mlp import MLP


class Recurrent(nn.Module):
    """A simple recurrent network: an `MLP` whose input is concatenated with a context vector c.

    The context starts at zero, and each time step updates it as c ← memory·c + feedback. `fit` trains the network by
    back-propagation through time.

    Args:
        sizes: The number of inputs, excluding the context, then the number of neurons in each layer.
        activation: The activation of the hidden layers, as in `MLP`.
        output: The activation of the output layer, as in `MLP`.
        feedback: "jordan" feeds back the outputs, and "elman" the last hidden layer.
        memory: The decay factor of the context, in [0, 1). The default is 0.5 for "jordan" and 0 for "elman".
        **options: Other keyword arguments of `MLP`: `bias`, `init`, `dropout` and `seed`.

    Attributes:
        cell: The `MLP` that is applied at each time step.
        context_size: The length of the context vector.

    Raises:
        InputError: If an argument is invalid, or `feedback` is "elman" and there is no hidden layer.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str | nn.Module | Sequence[str | nn.Module] = "sigmoid",
        output: str | nn.Module = "sigmoid",
        *,
        feedback: str = "jordan",
        memory: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        validate_choice("feedback", feedback, ("jordan", "elman"))
        is_jordan = feedback == "jordan"
        min_length = 2 if is_jordan else 3
        require(
            len(sizes) >= min_length,
            f"sizes must have at least {min_length} entries for feedback={feedback!r}, got {list(sizes)}",
        )
        if memory is None:
            memory = 0.5 if is_jordan else 0.0
        require(0 <= memory < 1, f"memory must be at least 0 and below 1, got {memory}")
        self.sizes = [int(size) for size in sizes]
        self.feedback = feedback
        self.memory = memory
        self.context_size = self.sizes[-1] if is_jordan else self.sizes[-2]
        self.cell = MLP([sizes[0] + self.context_size, *sizes[1:]], activation, output, **options)

    def step(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Compute one time step.

        Args:
            x: The input, of shape (..., inputs).
            context: The context that the previous step returned, or None for the first step.

        Returns:
            The output, of shape (..., outputs), and the next context.
        """
        if context is None:
            context = x.new_zeros(*x.shape[:-1], self.context_size)
        *hidden_layers, output_layer = self.cell.layers
        hidden = torch.cat([x, context], -1)
        for layer in hidden_layers:
            hidden = layer(hidden)
        output = output_layer(hidden)
        feedback_signal = output if self.feedback == "jordan" else hidden
        return output, self.memory * context + feedback_signal

    def forward(self, x: Tensor) -> Tensor:
        """Compute the outputs for input sequences.

        Args:
            x: The sequences, of shape (..., steps, inputs).

        Returns:
            The outputs, of shape (..., steps, outputs).
        """
        outputs = []
        context = None
        for pattern in x.unbind(-2):
            output, context = self.step(pattern, context)
            outputs.append(output)
        return torch.stack(outputs, -2)

    def recall(self, first: Tensor, steps: int) -> Tensor:
        """Generate a sequence autoregressively: each output is the next input.

        Args:
            first: The first pattern, of shape (..., inputs).
            steps: The number of patterns to generate.

        Returns:
            The patterns that follow `first`, of shape (..., steps, outputs).

        Raises:
            InputError: If the numbers of inputs and outputs differ.
        """
        require(
            self.sizes[0] == self.sizes[-1],
            f"recall requires equal numbers of inputs and outputs, got sizes={self.sizes}",
        )
        patterns = [first]
        context = None
        for _ in range(steps):
            output, context = self.step(patterns[-1], context)
            patterns.append(output)
        return torch.stack(patterns, -2)[..., 1:, :]

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments that `save` stores."""
        return self.cell.config() | {"sizes": self.sizes, "feedback": self.feedback, "memory": self.memory}
