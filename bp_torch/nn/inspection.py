"""Find the output activation, the logits and the per-sample errors of an arbitrary module."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from bp_torch.nn.activations import Activation, ReLU, Sigmoid, Softmax, Tanh
from bp_torch.nn.dropout import Dropout
from bp_torch.nn.losses import BinaryCrossEntropy, Loss

PROBABILITY_ACTIVATIONS = Softmax | Sigmoid | nn.Softmax | nn.Sigmoid
PASS_THROUGH_MODULES = nn.Identity | nn.Flatten | nn.Dropout | Dropout  # these change no value in evaluation mode
TORCH_ACTIVATION_BOUNDS: dict[type, tuple[float, float]] = {
    nn.Sigmoid: Sigmoid.bounds,
    nn.Softmax: Softmax.bounds,
    nn.Tanh: Tanh.bounds,
    nn.ReLU: ReLU.bounds,
}


@contextmanager
def temporary_mode(net: nn.Module, *, training: bool) -> Iterator[None]:
    """Set training mode with gradients or evaluation mode without them, and restore each submodule's mode on exit."""
    previous_modes = [(module, module.training) for module in net.modules()]
    net.train(training)
    try:
        with torch.set_grad_enabled(training):
            yield
    finally:
        for module, was_training in previous_modes:
            module.training = was_training


def find_output_activation(net: nn.Module, x: Tensor) -> nn.Module | None:
    """Return the last leaf module that `net(x)` calls. In an MLP or a `Sequential`, that is the output activation.

    Return None if that module produces probabilities, but later operations in `forward` move them outside [0, 1].
    """
    called_modules: list[nn.Module] = []
    with ExitStack() as hooks, temporary_mode(net, training=False):
        for module in net.modules():
            if not any(module.children()) and not isinstance(module, PASS_THROUGH_MODULES):
                hooks.enter_context(module.register_forward_hook(lambda module, *_: called_modules.append(module)))
        outputs = net(x)
    if not called_modules:
        return None
    last_module = called_modules[-1]
    if isinstance(last_module, PROBABILITY_ACTIVATIONS) and (outputs.min() < 0 or outputs.max() > 1):
        return None
    return last_module


def find_output_bounds(net: nn.Module, x: Tensor, output_activation: nn.Module | None) -> tuple[float, float]:
    """Return the bounds that `output_activation` puts on the network's outputs, or (−∞, ∞) if they are unknown."""
    if isinstance(output_activation, Activation):
        bounds = output_activation.bounds
    elif output_activation is not None and type(output_activation) in TORCH_ACTIVATION_BOUNDS:
        bounds = TORCH_ACTIVATION_BOUNDS[type(output_activation)]
    else:
        return Activation.bounds

    activation_outputs: list[Tensor] = []
    with (
        output_activation.register_forward_hook(lambda _, args, result: activation_outputs.append(result.clone())),
        temporary_mode(net, training=False),
    ):
        outputs = net(x)
    # `forward` may transform the activation's outputs further, which all-zero outputs would not reveal.
    is_unchanged = torch.equal(activation_outputs[-1].flatten(), outputs.flatten())
    return bounds if is_unchanged and outputs.any() else Activation.bounds


def compute_outputs_and_errors(net: nn.Module, loss: Loss, x: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """Return the outputs for the batch `x`, reshaped like the targets `t`, and the error E of each sample."""
    if loss.cancels_derivative:  # cross-entropy is computed from the logits
        v, o = _compute_logits_and_outputs(net, x, loss.output)
    else:
        v = o = net(x)
    v, o = v.reshape(t.shape).to(t.dtype), o.reshape(t.shape).to(t.dtype)  # autocast returns a lower precision
    if isinstance(loss, BinaryCrossEntropy) and loss.output is None:  # the network returns raw logits
        o = v.sigmoid()
    return o, loss.compute_sample_errors(v, o, t).reshape(len(t), -1).sum(1)


def _compute_logits_and_outputs(
    net: nn.Module, x: Tensor, output_activation: nn.Module | None
) -> tuple[Tensor, Tensor]:
    """Return the input of `output_activation` and the network's output. The full `forward` and all hooks run."""
    if not isinstance(output_activation, PROBABILITY_ACTIVATIONS):
        logits = net(x)
        return logits, logits

    captured: dict[str, Tensor] = {}
    with output_activation.register_forward_hook(
        lambda _, args, result: captured.update(logits=args[0], result=result)
    ):
        outputs = net(x)
    if captured and captured["result"] is outputs:
        return captured["logits"], outputs

    # Another operation followed the activation, so recover the logits by inverting the activation.
    float_info = torch.finfo(outputs.dtype)
    if isinstance(output_activation, Softmax | nn.Softmax):
        return outputs.clamp(min=float_info.tiny).log(), outputs
    return outputs.logit(float_info.eps) / getattr(output_activation, "slope", 1.0), outputs
