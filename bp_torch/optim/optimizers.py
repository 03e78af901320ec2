"""Run an elementwise update rule as a `torch.optim.Optimizer`."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors
from torch.optim.optimizer import ParamsT

from bp_torch.optim.base import Hyperparameters, UpdateRule, compute_penalty_gradient

# Up to this size, dispatching a rule's operations takes longer than copying the parameter into a shared vector.
MAX_CONCATENATED_ELEMENTS = 1 << 13


class ParameterwiseOptimizer(torch.optim.Optimizer):
    """Base class of optimizers that update each parameter independently of the others."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:  # type: ignore[override]
        """Update each parameter that has a gradient.

        Args:
            closure: A function that evaluates the model, calls `backward` and returns the loss.

        Returns:
            The loss that `closure` returned, or None without a closure.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            self._update_group([w for w in group["params"] if w.grad is not None], group)
        return loss

    def _update_group(self, parameters: list[Any], group: dict[str, Any]) -> None:
        for w in parameters:
            self._update_parameter(w, w.grad.to_dense(), group)

    def _update_parameter(self, w: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        raise NotImplementedError


class RuleOptimizer(ParameterwiseOptimizer):
    """Applies any elementwise `rule`. The autograd engine uses it."""

    def __init__(
        self, params: ParamsT, rule: UpdateRule, lr: float, momentum: float, weight_decay: float, l1: float
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "l1": l1})
        self.rule = rule

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"rule": self.rule}  # the base class copies and pickles only its own attributes

    def _update_group(self, parameters: list[Any], group: dict[str, Any]) -> None:
        """Update each large parameter separately, and the small ones as one concatenated vector."""
        buckets = defaultdict(list)
        for w in parameters:
            state, step_count = self.state[w], 0
            if not state:
                state.update({name: torch.zeros_like(w) for name in self.rule.State._fields})
            if self.rule.uses_step_count:
                step_count = int(state.get("step", 0)) + 1
                state["step"] = torch.tensor(step_count, device="cpu")
            separate_id = id(w) if w.numel() > MAX_CONCATENATED_ELEMENTS else None
            buckets[step_count, w.dtype, w.device, separate_id].append(w)
        for bucket in buckets.values():
            self._update_bucket(bucket, group)

    def _update_bucket(self, parameters: list[Any], group: dict[str, Any]) -> None:
        """Apply the rule once to `parameters`, which have the same step count, dtype and device."""
        states, state_names = [self.state[w] for w in parameters], self.rule.State._fields
        w, gradient = _concatenate(parameters), _concatenate([w.grad.to_dense() for w in parameters])
        old_state = tuple(_concatenate([state[name] for state in states]) for name in state_names)

        l2, decoupled_decay = self.rule.split_weight_decay(group["weight_decay"])
        if l2 or group["l1"]:
            gradient = gradient + compute_penalty_gradient(w, l2, group["l1"])

        hparams = Hyperparameters(
            lr=group["lr"],
            schedule=group.get("schedule", 1.0),
            momentum=group["momentum"],
            l2=l2,
            l1=group["l1"],
            decoupled_decay=decoupled_decay,
            step=states[0]["step"].double() if self.rule.uses_step_count else None,
        )
        delta_w, new_state = self.rule.update(w, gradient, old_state, hparams)
        torch._foreach_add_(parameters, _split_like(delta_w, parameters))
        for name, values in zip(state_names, new_state, strict=True):
            for state, view in zip(states, _split_like(values, parameters), strict=True):
                state[name] = view


def _concatenate(tensors: list[Tensor]) -> Tensor:
    """Return a single tensor unchanged, and several as one vector."""
    return tensors[0] if len(tensors) == 1 else _flatten_dense_tensors(tensors)


def _split_like(values: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    """Invert `_concatenate(tensors)`, without copying."""
    return [values] if len(tensors) == 1 else _unflatten_dense_tensors(values, tensors)
