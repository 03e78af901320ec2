"""Loss functions: the error E of one sample, and the output layer's δ = −∂E/∂v.

`v` is the output layer's net input, `o` its output and `t` the target, each of shape (..., outputs). The kernels
compile `compute_error` and `compute_error_signal`, so those may use only what `engines/retarget.py` allows.
"""

from typing import Any, ClassVar

import torch as xp
from torch import Tensor, nn

from bp_torch.errors import parse_positive_float, validate_choice
from bp_torch.nn.activations import Sigmoid, Softmax


class Loss:
    """Base class of the losses. `output` is the network's output activation, and `parameter` a constant of the loss."""

    label: ClassVar[str]  # the name of E in a run's summary
    cancels_derivative: ClassVar[bool] = False  # whether φ′ cancels, so that `compute_error_signal` returns δ itself

    def __init__(self, output: Any, parameter: float = 1.0) -> None:
        self.output = output
        self.parameter = parameter

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.output}, {self.parameter})"

    @staticmethod
    def compute_error(v: Tensor, o: Tensor, t: Tensor, parameter: float, /) -> Tensor:
        """Compute each output's term of E."""
        raise NotImplementedError

    @staticmethod
    def compute_error_signal(o: Tensor, t: Tensor, parameter: float, /) -> Tensor:
        """Compute the error signal −∂E/∂o."""
        raise NotImplementedError

    def compute_sample_errors(self, v: Tensor, o: Tensor, t: Tensor) -> Tensor:
        """Compute E for each sample."""
        return self.compute_error(v, o, t, self.parameter).sum(-1)

    def delta(self, v: Tensor, o: Tensor, t: Tensor) -> Tensor:
        """Compute the output layer's δ."""
        error_signal = self.compute_error_signal(o, t, self.parameter)
        return error_signal if self.cancels_derivative else self.output.delta(error_signal, v, o)


class SquaredError(Loss):
    """E = ½ Σ (t − o)²."""

    label = "error ½Σ(t − o)²"

    @staticmethod
    def compute_error(v: Tensor, o: Tensor, t: Tensor, _: float) -> Tensor:
        return 0.5 * (t - o) * (t - o)

    @staticmethod
    def compute_error_signal(o: Tensor, t: Tensor, _: float) -> Tensor:
        return t - o


class Huber(Loss):
    """Quadratic where |t − o| is below a threshold and linear above it, which bounds the gradient of an outlier."""

    label = "Huber loss"

    @staticmethod
    def compute_error(v: Tensor, o: Tensor, t: Tensor, threshold: float) -> Tensor:
        clipped_residual = xp.clamp(t - o, -threshold, threshold)
        return clipped_residual * (t - o - 0.5 * clipped_residual)

    @staticmethod
    def compute_error_signal(o: Tensor, t: Tensor, threshold: float) -> Tensor:
        return xp.clamp(t - o, -threshold, threshold)


class CrossEntropy(Loss):
    """E = −Σ t·log o, where o = softmax(v) even if the output layer is linear.

    `compute_error` receives log o instead of v, because log o stays finite where o underflows.
    """

    label = "cross-entropy"
    cancels_derivative = True

    @staticmethod
    def compute_error(log_o: Tensor, o: Tensor, t: Tensor, _: float) -> Tensor:
        return -t * log_o

    @staticmethod
    def compute_error_signal(o: Tensor, t: Tensor, _: float) -> Tensor:
        return t - o

    def compute_sample_errors(self, v: Tensor, o: Tensor, t: Tensor) -> Tensor:
        return super().compute_sample_errors(v.log_softmax(-1), o, t)

    def delta(self, v: Tensor, o: Tensor, t: Tensor) -> Tensor:
        probabilities = o if isinstance(self.output, Softmax) else v.softmax(-1)
        return super().delta(v, probabilities, t)


class BinaryCrossEntropy(Loss):
    """E = −Σ (t·log o + (1 − t)·log(1 − o)), for sigmoid outputs. The parameter is the sigmoid's slope."""

    label = "cross-entropy"
    cancels_derivative = True

    @staticmethod
    def compute_error(v: Tensor, o: Tensor, t: Tensor, slope: float) -> Tensor:
        logit = slope * v
        # log(1 + exp(logit)), in a form that does not overflow
        softplus = 0.5 * (logit + xp.abs(logit)) + xp.log(1 + xp.exp(-xp.abs(logit)))
        return softplus - t * logit

    @staticmethod
    def compute_error_signal(o: Tensor, t: Tensor, slope: float) -> Tensor:
        return slope * (t - o)


# The CPU kernel identifies a loss by its index in this list.
LOSSES: list[type[Loss]] = [SquaredError, Huber, CrossEntropy, BinaryCrossEntropy]


def create_loss(name: str, output: nn.Module | None) -> Loss:
    """Create the loss "squared", "cross-entropy" or "huber[:threshold]" for the output activation `output`."""
    base_name, _, threshold = str(name).partition(":")
    if base_name == "huber":
        return Huber(output, parse_positive_float("the threshold of huber", threshold or 1))
    validate_choice("loss", name, ("squared", "cross-entropy", "huber"))
    if name == "squared":
        return SquaredError(output)
    if isinstance(output, Sigmoid):
        return BinaryCrossEntropy(output, output.slope)
    if isinstance(output, nn.Sigmoid):
        return BinaryCrossEntropy(output)
    return CrossEntropy(output)
