"""The activations, losses, update rules and dropout masks as Triton functions, and the output layer's δ."""

from collections.abc import Callable
from functools import cache
from typing import Any

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from bp_torch.engines.gpu import arithmetic
from bp_torch.engines.retarget import retarget
from bp_torch.nn import dropout
from bp_torch.nn.activations import Activation, Linear, Softmax
from bp_torch.nn.losses import CrossEntropy, Loss
from bp_torch.optim import base

# Triton's interpreter evaluates the formulas' annotations, so these names must exist in their scope.
ANNOTATION_NAMES = dict.fromkeys(("Tensor", "Any", "Hyperparameters", "State"), tensor)


@cache
def compile_formula(formula: Callable[..., Any], **callees: Any) -> Any:
    """Return a formula of `nn/` or `optim/` as a Triton function. `callees` are the functions that it calls."""
    return triton.jit(retarget(formula, arithmetic, tl=tl, **ANNOTATION_NAMES, **callees))


compute_penalty_gradient = compile_formula(base.compute_penalty_gradient)
multiply_softmax_jacobian = compile_formula(Softmax.multiply_jacobian)
hash32 = compile_formula(dropout.hash32)
compute_mask_key = compile_formula(dropout.compute_mask_key, hash32=hash32)
is_kept = compile_formula(dropout.is_kept, hash32=hash32)


def get_output_constants(output: Activation, loss: Loss) -> dict[str, Any]:
    """Return the compile-time arguments of `compute_output_delta` for an output activation and a loss."""
    uses_softmax = isinstance(output, Softmax) or isinstance(loss, CrossEntropy)
    elementwise_activation = Linear if uses_softmax else type(output)  # not called in the softmax branch
    return {
        "OUTPUT": compile_formula(elementwise_activation.function),
        "OUTPUT_PRIME": compile_formula(elementwise_activation.derivative),
        "SOFTMAX": uses_softmax,
        "ERROR": compile_formula(loss.compute_error),
        "ERROR_SIGNAL": compile_formula(loss.compute_error_signal),
        "CANCELS_DERIVATIVE": loss.cancels_derivative,
    }


@triton.jit
def compute_output_delta(
    v: tensor, t: tensor, neuron_mask: tensor, output_parameter: tensor, loss_parameter: tensor,
    OUTPUT: constexpr, OUTPUT_PRIME: constexpr, SOFTMAX: constexpr,
    ERROR: constexpr, ERROR_SIGNAL: constexpr, CANCELS_DERIVATIVE: constexpr,
) -> tuple[tensor, tensor]:  # fmt: skip
    """Return one sample's δ and E from the output layer's v. Lanes outside `neuron_mask` are padding."""
    if SOFTMAX:
        shifted = v - tl.max(tl.where(neuron_mask, v, -float("inf")), 0)
        exponentials = tl.where(neuron_mask, tl.exp(tl.where(neuron_mask, shifted, 0.0)), 0.0)
        total = tl.sum(exponentials, 0)
        o = exponentials / total
        v = shifted - tl.log(total)  # cross-entropy takes log o instead of v
    else:
        o = OUTPUT(v, output_parameter)

    error_signal = ERROR_SIGNAL(o, t, loss_parameter)
    if CANCELS_DERIVATIVE:
        delta = error_signal
    elif SOFTMAX:
        delta = multiply_softmax_jacobian(error_signal, o, tl.sum(error_signal * o, 0))
    else:
        delta = error_signal * OUTPUT_PRIME(v, o, output_parameter)
    error = tl.sum(tl.where(neuron_mask, ERROR(v, o, t, loss_parameter), 0.0), 0)
    return tl.where(neuron_mask, delta, 0.0), error
