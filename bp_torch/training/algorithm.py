"""Resolve the settings of a fit into its loss and its update rule."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.engines.base import REDUCTIONS, Algorithm, Samples
from bp_torch.engines.stack import get_unsupported_reason
from bp_torch.errors import InputError, require, validate_choice
from bp_torch.nn.activations import Activation, Linear, Sigmoid, Softmax
from bp_torch.nn.inspection import find_output_activation, find_output_bounds
from bp_torch.nn.losses import CrossEntropy, Loss, create_loss
from bp_torch.nn.mlp import MLP
from bp_torch.optim.base import UpdateRule
from bp_torch.optim.levenberg_marquardt import LevenbergMarquardt
from bp_torch.optim.rules import RULES
from bp_torch.settings import validate_setting_names
from bp_torch.training.settings import FitSettings

# Noisy targets may exceed the output range. These limits are fractions of that range.
MAX_OVERSHOOT = 0.25
MAX_MEAN_OVERSHOOT = 0.02
TARGET_SUM_TOLERANCE = 1e-3  # for softmax cross-entropy, whose targets must sum to 1


def get_rule(name: str) -> UpdateRule:
    """Return the update rule that is registered as `name`."""
    validate_choice("optimizer", name, RULES)
    return RULES[name]


def has_adaptive_steps(optimizer: Any) -> bool:
    """Return whether `optimizer` is the name of an update rule that adapts its own step sizes."""
    return optimizer in RULES and RULES[optimizer].adapts_step_size


def get_rule_defaults(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the default settings of `overrides["optimizer"]`, and reject the overrides that it would ignore."""
    optimizer = overrides.get("optimizer", FitSettings.optimizer)
    if isinstance(optimizer, torch.optim.Optimizer):
        _validate_overrides_for_optimizer(optimizer, overrides)
        return {}
    rule = get_rule(optimizer)
    _validate_overrides_for_rule(rule, overrides)
    return rule.defaults


def _validate_overrides_for_rule(rule: UpdateRule, overrides: Mapping[str, Any]) -> None:
    """Reject each setting that `rule` does not use, unless its value is 0 or a default."""
    for name in rule.unused_settings:
        value = overrides.get(name)
        is_default = value in (getattr(FitSettings, name, None), rule.defaults.get(name))
        require(not value or is_default, f"optimizer {rule.name} has no {name}, but got {name}={value!r}; omit it")


def _validate_overrides_for_optimizer(optimizer: torch.optim.Optimizer, overrides: Mapping[str, Any]) -> None:
    """Reject the settings that an optimizer instance reads from its own parameter groups instead."""
    ignored_names = [name for name in ("lr", "momentum") if name in overrides]
    for name in ("weight_decay", "l1"):
        # A penalty of 0 is accurate only if the optimizer applies none either. AdamW has one by default.
        optimizer_has_penalty = any(group.get(name) for group in optimizer.param_groups)
        if name in overrides and (overrides[name] or optimizer_has_penalty):
            ignored_names.append(name)
    if ignored_names:
        arguments = ", ".join(f"{name}={overrides[name]!r}" for name in ignored_names)
        raise InputError(
            f"{arguments} would be ignored, because optimizer is an instance of {type(optimizer).__name__} with its "
            "own hyperparameters; configure the instance instead, or pass the name of an update rule as optimizer"
        )
    if isinstance(optimizer, torch.optim.Rprop):  # it reads lr only once, as the initial step size
        schedule = overrides.get("schedule")
        require(
            schedule in (None, "constant"),
            f"schedule={schedule!r} would be ignored by torch.optim.Rprop; use optimizer='rprop'",
        )


def filter_settings_for_rule(optimizer: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the subset of `overrides` that the rule named `optimizer` uses, for a study that compares rules."""
    unused_names = get_rule(optimizer).unused_settings
    if optimizer != "lm" and overrides.get("weight_decay") == "auto":
        unused_names += ("weight_decay",)
    used_overrides = {name: value for name, value in overrides.items() if name not in unused_names}
    return used_overrides | {"optimizer": optimizer}


def resolve_fit_settings(overrides: Mapping[str, Any]) -> FitSettings:
    """Merge, in increasing precedence, the defaults of `fit`, the defaults of the update rule and `overrides`."""
    validate_setting_names(overrides, FitSettings.get_specs())
    return FitSettings(**{**get_rule_defaults(overrides), **overrides})


def build_algorithm(net: nn.Module, settings: FitSettings, samples: Samples) -> Algorithm:
    """Select the update rule and the loss, and validate the targets against the output activation of `net`."""
    require(
        any(parameter.requires_grad for parameter in net.parameters()),
        "every parameter of net is frozen; expected at least one with requires_grad=True",
    )
    rule = _resolve_rule(net, settings)
    if isinstance(net, MLP) and get_unsupported_reason(net) is None:
        output_activation = net.layers[-1].activation
        output_bounds = output_activation.bounds
    else:
        output_activation = find_output_activation(net, samples.inputs[:2])
        output_bounds = find_output_bounds(net, samples.inputs[:2], output_activation)
    loss = select_loss(output_activation, samples, settings.loss)
    if not samples.has_classes:
        _validate_target_range(samples.targets, *output_bounds)
    if isinstance(output_activation, Softmax | nn.Softmax) and samples.targets.ndim == 2:
        _validate_softmax_targets(samples.targets)
    return Algorithm(
        loss=loss,
        rule=rule,
        batch_size=int(min(settings.batch_size or len(samples), len(samples))),
        sum_gradients=settings.reduction == "sum",
        error_reduction=REDUCTIONS[settings.error],
        use_graphs=settings.graphs,
    )


def _resolve_rule(net: nn.Module, settings: FitSettings) -> UpdateRule | torch.optim.Optimizer:
    optimizer = settings.optimizer
    if isinstance(optimizer, torch.optim.Optimizer):
        optimized_parameters = {parameter for group in optimizer.param_groups for parameter in group["params"]}
        require(
            optimized_parameters & set(net.parameters()),
            "optimizer holds none of the parameters of net; construct it from net.parameters()",
        )
        return optimizer
    if settings.weight_decay == "auto":
        return LevenbergMarquardt(bayesian=True)
    return get_rule(optimizer)


def select_loss(output_activation: nn.Module | None, samples: Samples, name: str | None) -> Loss:
    """Return the loss called `name`. The default is cross-entropy for a softmax output, else the squared error."""
    if name is None:
        is_softmax = isinstance(output_activation, Softmax | nn.Softmax | nn.LogSoftmax)
        name = "cross-entropy" if is_softmax else "squared"
    loss = create_loss(name, output_activation)
    if name == "cross-entropy":
        if isinstance(output_activation, Activation):
            require(
                isinstance(output_activation, Softmax | Sigmoid | Linear),
                f"the cross-entropy loss needs a softmax, sigmoid or linear output, got {output_activation.name}",
            )
        target_min, target_max = map(float, samples.targets.aminmax())
        require(
            target_min >= 0 and target_max <= 1,
            f"the cross-entropy loss needs targets from 0 to 1, got {target_min:.4g} to {target_max:.4g}; "
            "use the squared loss for regression",
        )
    if isinstance(loss, CrossEntropy):
        max_deviation = float((samples.targets.sum(-1) - 1).abs().max())
        require(
            max_deviation < TARGET_SUM_TOLERANCE,
            "softmax cross-entropy needs one output per class and targets that sum to 1, but a sum differs from 1 by "
            f"{max_deviation:.4g}; use a sigmoid output for a single output or for binary codes",
        )
    return loss


def _validate_target_range(targets: Tensor, lower_bound: float, upper_bound: float) -> None:
    """Reject regression targets that the output activation cannot reach."""
    target_min, target_max = float(targets.min()), float(targets.max())
    if lower_bound <= target_min and target_max <= upper_bound:
        return
    range_width = upper_bound - lower_bound
    if not math.isfinite(range_width):
        range_width = target_max - target_min
    overshoot = targets - targets.clamp(lower_bound, upper_bound)
    require(
        _is_within_noise_tolerance(overshoot, range_width),
        f"the output activation ranges from {lower_bound:g} to {upper_bound:g}, but targets range from "
        f"{target_min:.4g} to {target_max:.4g}; use a linear output, or scale the targets into that range",
    )


def _validate_softmax_targets(targets: Tensor) -> None:
    """Reject targets that are not probability distributions over two or more outputs."""
    require(targets.shape[1] > 1, "a softmax output of one unit always gives 1; use a sigmoid or linear output")
    row_sums = targets.sum(1)
    if not _is_within_noise_tolerance(row_sums - 1, range_width=1):
        raise InputError(
            f"softmax outputs sum to 1, but the rows of targets have sums from {row_sums.min():.4g} to "
            f"{row_sums.max():.4g}; use a sigmoid or linear output"
        )


def _is_within_noise_tolerance(overshoot: Tensor, range_width: float) -> bool:
    distances = overshoot.abs()
    return bool(distances.max() <= MAX_OVERSHOOT * range_width and distances.mean() <= MAX_MEAN_OVERSHOOT * range_width)
