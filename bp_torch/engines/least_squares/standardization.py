"""Standardize inputs and targets for Levenberg-Marquardt, so that its result does not depend on their units.

Its damping and its Bayesian penalty treat all weights equally, which is appropriate only for data of about unit scale.
A network for standardized samples is converted to one for the original samples by changing its first and last layers.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from bp_torch.engines.base import Samples
from bp_torch.engines.stack import StackEngine
from bp_torch.nn.activations import Linear


class Standardization(NamedTuple):
    """The affine maps x = input_mean + input_scale·x′ and t = target_mean + target_scale·t′."""

    input_mean: Tensor  # (inputs,)
    input_scale: Tensor  # (inputs,)
    target_mean: Tensor  # (outputs,)
    target_scale: float  # shared by all outputs, so that the minimum of the squared error is unchanged

    @classmethod
    def create_identity(cls, samples: Samples) -> "Standardization":
        """Return the standardization that leaves `samples` unchanged."""
        x, t = samples.inputs[0].double(), samples.targets[0].double()
        return cls(torch.zeros_like(x), torch.ones_like(x), torch.zeros_like(t), 1.0)

    @classmethod
    def from_samples(cls, samples: Samples, engine: StackEngine) -> "Standardization":
        """Fit the maps to `samples`. Centering requires biases, and scaling the targets requires a linear output."""
        samples = samples.drop_zero_weights()
        input_mean, input_scale = _compute_mean_and_scale(samples.inputs, center=engine.has_biases)
        constant_input_scale = input_mean.abs().clamp(min=1)
        input_scale = torch.where(input_scale > 0, input_scale, constant_input_scale)
        if not isinstance(engine.activations[-1], Linear):
            return cls.create_identity(samples)._replace(input_mean=input_mean, input_scale=input_scale)
        target_mean, output_scales = _compute_mean_and_scale(samples.targets[samples.labels], center=engine.has_biases)
        target_scale = output_scales.square().mean().sqrt().item() or 1.0
        return cls(input_mean, input_scale, target_mean, target_scale)

    def transform_inputs(self, x: Tensor) -> Tensor:
        return (x.double() - self.input_mean) / self.input_scale

    def transform_targets(self, t: Tensor) -> Tensor:
        return (t.double() - self.target_mean) / self.target_scale

    def compute_inverse(self) -> "Standardization":
        return Standardization(
            input_mean=-self.input_mean / self.input_scale,
            input_scale=1 / self.input_scale,
            target_mean=-self.target_mean / self.target_scale,
            target_scale=1 / self.target_scale,
        )

    def fold_into_weights(self, weights: Tensor, engine: StackEngine) -> Tensor:
        """Convert the `weights` (1, P) of a network that maps x′ to t′ to those of a network that maps x to t."""
        folded_weights = weights.to(torch.float64, copy=True)
        layers = engine.split_layers(folded_weights)
        first_layer, last_layer = layers[0], layers[-1]
        first_layer.W.div_(self.input_scale)
        if first_layer.b is not None:
            first_layer.b.sub_(first_layer.W @ self.input_mean)
        last_layer.W.mul_(self.target_scale)
        if last_layer.b is not None:
            last_layer.b.mul_(self.target_scale).add_(self.target_mean)
        return folded_weights.to(weights.dtype)


def _compute_mean_and_scale(columns: Tensor, center: bool) -> tuple[Tensor, Tensor]:
    """Return each column's mean (or 0 if `center` is false) and its root-mean-square deviation from that value."""
    std, mean = torch.std_mean(columns, dim=0, correction=0)
    if center:
        return mean.double(), std.double()
    return torch.zeros_like(mean).double(), torch.hypot(std, mean).double()
