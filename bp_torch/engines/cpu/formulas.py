"""The activations, losses and update rules of the registries, compiled for SIMD vectors."""

from collections.abc import Callable, Sequence
from typing import Any

from numba.extending import overload

from bp_torch.engines.cpu import simd
from bp_torch.engines.retarget import retarget
from bp_torch.nn import dropout
from bp_torch.nn.activations import ELEMENTWISE_ACTIVATIONS, Activation, Softmax
from bp_torch.nn.losses import LOSSES
from bp_torch.optim import base, rules

SOFTMAX_INDEX = -1  # softmax is not elementwise, so it has no index in ELEMENTWISE_ACTIVATIONS


def get_activation_index(activation: Activation) -> int:
    """Return the integer that identifies `activation` in compiled code."""
    return SOFTMAX_INDEX if isinstance(activation, Softmax) else ELEMENTWISE_ACTIVATIONS.index(type(activation))


def _compile_formula(formula: Callable[..., Any]) -> Any:
    return simd.inline(retarget(formula, simd))


def _compile_switch(formulas: Sequence[Callable[..., Any]], first_index: int = 0) -> Any:
    """Return a compiled function of `(index, arguments)` that calls `formulas[index](*arguments)`.

    It is a chain of conditionals, because Numba cannot index a table of functions.
    """
    formula = _compile_formula(formulas[first_index])
    jit = simd.inline if first_index == 0 else simd.inline_ir
    if first_index == len(formulas) - 1:
        return jit(lambda index, arguments: formula(*arguments))
    call_next = _compile_switch(formulas, first_index + 1)
    return jit(lambda index, arguments: formula(*arguments) if index == first_index else call_next(index, arguments))


phi = _compile_switch([activation.function for activation in ELEMENTWISE_ACTIVATIONS])
phi_prime = _compile_switch([activation.derivative for activation in ELEMENTWISE_ACTIVATIONS])
multiply_softmax_jacobian = _compile_formula(Softmax.multiply_jacobian)
compute_error = _compile_switch([loss.compute_error for loss in LOSSES])
compute_error_signal = _compile_switch([loss.compute_error_signal for loss in LOSSES])
compute_penalty_gradient = _compile_formula(base.compute_penalty_gradient)
apply_momentum_rule = _compile_formula(rules.MomentumRule.update)
simd.inline(dropout.hash32)  # called by `compute_mask_key` and `is_kept`
compute_mask_key = simd.inline(dropout.compute_mask_key)
is_kept = simd.inline(dropout.is_kept)

# The kernel is specialized for each rule, so that its innermost loop has no branch on the rule.
# The type of the rule's state selects the specialization.
_UPDATE_BY_STATE_TYPE = {rule.State: _compile_formula(rule.update) for rule in rules.ELEMENTWISE_RULES}


def apply_rule(rule_state: Any, arguments: tuple[Any, ...]) -> Any:
    """Return `update(*arguments)` of the rule that `rule_state` belongs to. Callable only from compiled code."""


@overload(apply_rule, jit_options=simd.INLINE_OPTIONS)
def _overload_apply_rule(rule_state, arguments):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    update = _UPDATE_BY_STATE_TYPE[rule_state.instance_class]
    return lambda rule_state, arguments: update(*arguments)


def is_momentum_state(rule_state: Any) -> Any:
    """Return whether `rule_state` belongs to the momentum rule. A compile-time constant, for compiled code only."""


@overload(is_momentum_state, jit_options=simd.INLINE_OPTIONS)
def _overload_is_momentum_state(rule_state):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    is_momentum = rule_state.instance_class is rules.MomentumRule.State
    return lambda rule_state: is_momentum
