"""Training diagnostics. These functions neither modify the network nor consume random numbers."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from bp_torch.devices import to_float64
from bp_torch.engines.base import Samples
from bp_torch.nn.inspection import compute_outputs_and_errors, temporary_mode
from bp_torch.nn.losses import CrossEntropy, Loss
from bp_torch.nn.mlp import Layer
from bp_torch.nn.output_codes import decode_classes
from bp_torch.training.loop import TrainingLoop

PROBE_SAMPLE_COUNT = 1000  # the size of the training subset on which the diagnostics are computed
REDUCTION_LABELS = {"mean": "mean", "sum": "summed", "max": "largest", "rms": "root-mean-square"}


def format_error_name(reduction: str, loss: Loss) -> str:
    """Return the name of an epoch's error, such as "mean cross-entropy"."""
    return f"{REDUCTION_LABELS[reduction]} {loss.label}"


def select_probe_samples(samples: Samples) -> Samples:
    """Return at most `PROBE_SAMPLE_COUNT` evenly spaced samples."""
    return samples.select(slice(None, None, math.ceil(len(samples) / PROBE_SAMPLE_COUNT)))


def compute_rms(tensors: Iterable[Tensor]) -> list[float]:
    """Return the root mean square of each tensor."""
    return torch.stack([tensor.square().mean().sqrt() for tensor in tensors]).tolist()


def compute_gradient_rms(error: Tensor, weights: list[Tensor]) -> list[float]:
    """Return the root mean square of ∂E/∂w for each tensor. A decrease toward the input means vanishing gradients."""
    return compute_rms(torch.autograd.grad(error, weights))


def compute_rate_diagnostic(loop: TrainingLoop, epoch_count: int) -> dict[str, float]:
    """Return the learning rate of the last of `epoch_count` epochs, unless the update rule has none."""
    rule, lr = loop.engine.algorithm.rule, loop.settings.lr
    if isinstance(rule, torch.optim.Optimizer):
        lr = float(rule.param_groups[0]["lr"])
    elif "lr" in rule.unused_settings:
        return {}
    if not loop.settings.epochs:
        return {"rate": lr}
    return {"rate": lr * float(loop.schedule(np.array([max(epoch_count - 1, 0)]))[0])}


def compute_probe_diagnostics(net: nn.Module, loss: Loss, samples: Samples) -> dict[str, float]:
    """Return the accuracy on `samples` if they have classes, and the gradient RMS of each layer's weights."""
    inputs, targets, sample_weights = samples.get_batch(slice(None))
    layer_weights: list[Tensor] = [module.weight for module in net.modules() if isinstance(module, Layer)]
    with temporary_mode(net, training=False), torch.enable_grad():
        outputs, errors = compute_outputs_and_errors(net, loss, inputs, targets)
        gradient_rms = compute_gradient_rms((sample_weights * errors).mean(), layer_weights)
    accuracy = None
    if samples.has_classes:
        predictions = decode_classes(outputs.detach(), samples.targets)
        accuracy = float((predictions == samples.labels).float().mean())
    return label_diagnostics(accuracy, gradient_rms)


def label_diagnostics(accuracy: float | None, gradient_rms: list[float]) -> dict[str, float]:
    """Return the values under the names of their curves."""
    diagnostics = {} if accuracy is None else {"accuracy": accuracy}
    for layer_number, rms in enumerate(gradient_rms, 1):
        diagnostics[f"size of gradient, layer {layer_number}"] = rms
    return diagnostics


def compute_r2_score(net: nn.Module, loss: Loss, samples: Samples) -> float:
    """Return R², or the Brier skill score for classes: 1 for a perfect fit, 0 for predicting the mean target."""
    inputs, targets, sample_weights = samples.get_batch(slice(None))
    with temporary_mode(net, training=False):
        outputs = net(inputs).reshape(targets.shape)
    if isinstance(loss, CrossEntropy) and loss.output is not None and loss.output.name == "linear":
        outputs = outputs.softmax(-1)  # the network returns logits

    # Reshape all three to (rows, outputs). A sequence has one row per time step.
    broadcast_shape = (-1, *[1] * (targets.ndim - 1))
    weights = to_float64(sample_weights).reshape(broadcast_shape).expand_as(targets).flatten(0, -2)
    outputs = to_float64(outputs).flatten(0, -2)
    targets = to_float64(targets).flatten(0, -2)

    target_mean = (weights * targets).sum(0) / weights.sum(0)
    residual_sum_of_squares = (weights * (targets - outputs).square()).sum()
    total_sum_of_squares = (weights * (targets - target_mean).square()).sum()
    if total_sum_of_squares == 0:  # constant targets: assume unit variance
        total_sum_of_squares = weights.sum()
    return float((1 - residual_sum_of_squares / total_sum_of_squares).nan_to_num(nan=-torch.inf))
