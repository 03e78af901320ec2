"""Activation functions, each with its derivative.

`function` and `derivative` are the only definitions of each formula: the CPU and GPU kernels compile the same code
with `xp` replaced by their own arithmetic. They may therefore use only + − * /, < and >, and the functions of `xp`
that `engines/retarget.py` lists. Both receive the activation's parameter, which is 1 if it has none.
"""

import math
from typing import Any, ClassVar

import torch as xp
from torch import Tensor, nn

from bp_torch.errors import InputError, parse_positive_float, require, validate_choice
from bp_torch.nn.lateral import Lateral


class Activation(nn.Module):
    """Base class of the activations: a function y = φ(v) of each neuron's net input v, with a hand-written derivative.

    An activation has no learnable weights, and at most one constant parameter. A subclass defines `name`, `function`
    and `derivative`.

    Attributes:
        name: The string that selects the activation, as in `MLP(sizes, "tanh")`.
        parameter_name: The name of the constructor's argument, or None if it has none.
        bounds: The lower and upper bounds of y.

    Raises:
        InputError: If an activation without a parameter receives arguments.
    """

    name: ClassVar[str]
    parameter_name: ClassVar[str | None] = None
    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)

    def __init__(self, *args: object, **kwargs: object) -> None:
        # Several subclasses have the name of a `torch.nn` class that does take arguments, and are mistaken for it.
        if args or kwargs:
            class_name = type(self).__name__
            arguments = ", ".join([*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())])
            hint = f"; did you mean torch.nn.{class_name}({arguments})?" if hasattr(nn, class_name) else ""
            raise InputError(f"bp_torch.{class_name} is an activation and takes no arguments, got ({arguments}){hint}")
        super().__init__()

    @staticmethod
    def function(v: Tensor, parameter: float, /) -> Tensor:
        """Compute y = φ(v) for the given value of the activation's parameter."""
        raise NotImplementedError

    @staticmethod
    def derivative(v: Tensor, y: Tensor, parameter: float, /) -> Tensor:
        """Compute φ′(v), from v or from y = φ(v), for the given value of the activation's parameter."""
        raise NotImplementedError

    @property
    def parameter(self) -> float:
        """The value of the activation's parameter, or 1 if it has none."""
        return getattr(self, self.parameter_name) if self.parameter_name else 1.0

    @property
    def active_region(self) -> float:
        """The half-width r of the interval −r ≤ v ≤ r in which φ is not saturated. It is 1 for tanh."""
        return 1.0

    def forward(self, v: Tensor) -> Tensor:
        """Compute y = φ(v).

        Args:
            v: The net inputs, of any shape.

        Returns:
            The outputs, with the shape of `v`.
        """
        return self.function(v, self.parameter)

    def prime(self, v: Tensor, y: Tensor) -> Tensor:
        """Compute the derivative φ′(v).

        Args:
            v: The net inputs.
            y: The outputs φ(v).

        Returns:
            The derivatives, with the shape of `v`.
        """
        return self.derivative(v, y, self.parameter)

    def delta(self, error: Tensor, v: Tensor, y: Tensor) -> Tensor:
        """Back-propagate an error signal through the activation.

        Args:
            error: The error signal −∂E/∂y.
            v: The net inputs.
            y: The outputs φ(v).

        Returns:
            δ = −∂E/∂v, with the shape of `v`.
        """
        return error * self.prime(v, y)

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments that `save` stores."""
        return {self.parameter_name: self.parameter} if self.parameter_name else {}

    def extra_repr(self) -> str:
        return f"{self.parameter_name}={self.parameter}" if self.parameter_name else ""


class Threshold(Activation):
    """The step function of the McCulloch-Pitts neuron: 1 if v ≥ 0, else 0.

    Its true derivative is 0, so training uses the sigmoid's derivative as a straight-through estimator.
    """

    name = "threshold"
    bounds = (0, 1)

    @staticmethod
    def function(v: Tensor, _: float) -> Tensor:
        return xp.where(v < 0, 0.0, xp.ones_like(v))

    @staticmethod
    def derivative(v: Tensor, y: Tensor, _: float) -> Tensor:
        surrogate = xp.sigmoid(v)
        return surrogate * (1 - surrogate)

    def forward(self, v: Tensor) -> Tensor:
        surrogate = v.sigmoid()
        return super().forward(v) + (surrogate - surrogate.detach())  # adds 0, with the sigmoid's gradient


class PiecewiseLinear(Activation):
    """The piecewise-linear function clamp(gain·v + ½, 0, 1).

    Args:
        gain: The slope of the linear segment; greater than 0.
    """

    name = "piecewise-linear"
    bounds = (0, 1)
    parameter_name = "gain"

    def __init__(self, gain: float = 1.0) -> None:
        super().__init__()
        self.gain = parse_positive_float("PiecewiseLinear gain", gain)

    @property
    def active_region(self) -> float:
        return 0.5 / self.gain

    @staticmethod
    def function(v: Tensor, gain: float) -> Tensor:
        return xp.clamp(gain * v + 0.5, 0.0, 1.0)

    @staticmethod
    def derivative(v: Tensor, y: Tensor, gain: float) -> Tensor:
        return xp.where(xp.abs(gain * v) > 0.5, 0.0, gain * xp.ones_like(v))


class Sigmoid(Activation):
    """The logistic function 1 / (1 + exp(−slope·v)).

    Args:
        slope: The factor that scales v, C in the textbook; greater than 0.
    """

    name = "sigmoid"
    bounds = (0, 1)
    parameter_name = "slope"

    def __init__(self, slope: float = 1.0) -> None:
        super().__init__()
        self.slope = parse_positive_float("Sigmoid slope", slope)

    @property
    def active_region(self) -> float:
        return 2 / self.slope

    @staticmethod
    def function(v: Tensor, slope: float) -> Tensor:
        return xp.sigmoid(slope * v)

    @staticmethod
    def derivative(v: Tensor, y: Tensor, slope: float) -> Tensor:
        return slope * y * (1 - y)


class Tanh(Activation):
    """The hyperbolic tangent tanh(v)."""

    name = "tanh"
    bounds = (-1, 1)

    @staticmethod
    def function(v: Tensor, _: float) -> Tensor:
        return xp.tanh(v)

    @staticmethod
    def derivative(v: Tensor, y: Tensor, _: float) -> Tensor:
        return 1 - y * y


class Gaussian(Activation):
    """The Gaussian function exp(−v² / width²).

    Args:
        width: The value of v at which the output is 1/e; greater than 0.
    """

    name = "gaussian"
    bounds = (0, 1)
    parameter_name = "width"

    def __init__(self, width: float = 1.0) -> None:
        super().__init__()
        self.width = parse_positive_float("Gaussian width", width)

    @property
    def active_region(self) -> float:
        return self.width

    @staticmethod
    def function(v: Tensor, width: float) -> Tensor:
        return xp.exp(-(v * v) / (width * width))

    @staticmethod
    def derivative(v: Tensor, y: Tensor, width: float) -> Tensor:
        return -2 * v * y / (width * width)


class Linear(Activation):
    """The identity activation y = v. For a fully connected layer, use `torch.nn.Linear` or `MLP`."""

    name = "linear"

    @staticmethod
    def function(v: Tensor, _: float) -> Tensor:
        return v

    @staticmethod
    def derivative(v: Tensor, y: Tensor, _: float) -> Tensor:
        return xp.ones_like(v)


class ReLU(Activation):
    """The rectified linear unit max(v, 0)."""

    name = "relu"
    bounds = (0, math.inf)

    @staticmethod
    def function(v: Tensor, _: float) -> Tensor:
        return xp.relu(v)

    @staticmethod
    def derivative(v: Tensor, y: Tensor, _: float) -> Tensor:
        return xp.sign(y)

    def delta(self, error: Tensor, v: Tensor, y: Tensor) -> Tensor:
        return xp.ops.aten.threshold_backward(error, y, 0)  # error·φ′(v) in one pass over memory instead of two


class SiLU(Activation):
    """The sigmoid linear unit v·sigmoid(v), a smooth approximation of ReLU (Elfwing et al. 2018)."""

    name = "silu"
    bounds = (-0.2785, math.inf)

    @staticmethod
    def function(v: Tensor, _: float) -> Tensor:
        return v * xp.sigmoid(v)

    @staticmethod
    def derivative(v: Tensor, y: Tensor, _: float) -> Tensor:
        return y + xp.sigmoid(v) * (1 - y)


class Softmax(Activation):
    """The softmax exp(vₖ) / Σ exp(v) along the last dimension, for an output layer.

    Each output depends on every net input, so it defines no elementwise `function` or `derivative`.
    """

    name = "softmax"
    bounds = (0, 1)

    def forward(self, v: Tensor) -> Tensor:
        return v.softmax(-1)

    @staticmethod
    def multiply_jacobian(error: Tensor, y: Tensor, mean_error: Tensor) -> Tensor:
        """Return δ: the error signal times the softmax's Jacobian. `mean_error` is Σ error·y over the layer."""
        return y * (error - mean_error)

    def delta(self, error: Tensor, v: Tensor, y: Tensor) -> Tensor:
        return self.multiply_jacobian(error, y, (error * y).sum(-1, keepdim=True))


# The registry. Name lookup, model files, the kernels and the tests all read it; its order is arbitrary.
ACTIVATIONS: dict[str, type[Activation]] = {
    cls.name: cls for cls in (Threshold, PiecewiseLinear, Sigmoid, Tanh, Gaussian, Linear, ReLU, SiLU, Softmax)
}
ELEMENTWISE_ACTIVATIONS = [cls for cls in ACTIVATIONS.values() if cls is not Softmax]


def create_activation(activation: str | nn.Module) -> nn.Module:
    """Create the module for a name such as "tanh", or "sigmoid:2" with a parameter. A module is returned as it is."""
    if isinstance(activation, nn.Module):
        return activation
    name, _, parameter = str(activation).partition(":")
    classes_by_name: dict[str, Any] = {**ACTIVATIONS, "lateral": Lateral}
    validate_choice("activation", name, classes_by_name)
    activation_class = classes_by_name[name]
    if not parameter:
        return activation_class()
    require(activation_class.parameter_name, f"activation {name} takes no parameter, got {activation!r}; use {name!r}")
    return activation_class(parse_positive_float(f"the {activation_class.parameter_name} of {name}", parameter))
