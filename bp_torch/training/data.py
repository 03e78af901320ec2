"""Validate inputs, targets and weights against the network, and move them to its device."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from bp_torch.engines.base import Samples
from bp_torch.errors import InputError, require
from bp_torch.nn.inspection import temporary_mode
from bp_torch.nn.mlp import MLP
from bp_torch.nn.output_codes import create_class_codes

DATA_LOADER_ERROR_MESSAGE = "expected tensors or arrays; only fit takes a DataLoader or a Dataset"


class TrainingData(NamedTuple):
    """The training samples and the optional validation samples, on the network's device."""

    samples: Samples
    validation: Samples | None


def prepare_data(
    net: nn.Module,
    inputs: Any,
    targets: Any,
    code: str,
    class_weight: Any = None,
    validation: Any = None,
    sample_weight: Any = None,
) -> TrainingData:
    """Validate and convert the data arguments of `fit`. Class weights are multiplied into the sample weights."""
    samples = _build_samples(net, code, inputs, targets, sample_weight)
    validation_samples = None
    if validation is not None:
        validation_samples = _build_validation_samples(net, code, validation, samples)
    data = TrainingData(samples, validation_samples)
    if class_weight is None:
        return data
    return apply_class_weights(data, resolve_class_weights(class_weight, samples))


def apply_class_weights(data: TrainingData, class_weights: Tensor) -> TrainingData:
    """Multiply the weight of each sample by that of its class, in each split that has those classes."""
    validation = data.validation and weight_samples(data.validation, class_weights)
    return TrainingData(weight_samples(data.samples, class_weights), validation)


def as_tensor(data: Any, name: str) -> Tensor:
    """Convert a tensor, an array, a DataFrame or nested lists to a tensor, sharing memory where possible."""
    if isinstance(data, Tensor):
        return data.detach()
    require(not isinstance(data, DataLoader | Dataset), DATA_LOADER_ERROR_MESSAGE)
    require(data is not None, f"{name} is missing: expected a tensor or an array, got None")
    try:
        return torch.from_numpy(np.require(data, requirements=["C_CONTIGUOUS", "WRITEABLE", "ENSUREARRAY"]))
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be numbers in rows of equal length, but this {type(data).__name__} is not; "
            "for a table with text or missing values, use bp_torch.train"
        ) from None


def is_class_labels(targets: Tensor) -> bool:
    """Return whether `targets` holds class labels, which is the case for a vector of integers."""
    return targets.ndim == 1 and not targets.is_floating_point()


def validate_weights(values: Any, name: str, count: int, item_name: str) -> Tensor:
    """Return `values`, a vector or a column with one weight per sample or class, as a tensor of shape (count,)."""
    weights = as_tensor(values, name)
    require(
        weights.shape in ((count,), (count, 1)),
        f"{name} must be {count} numbers, one per {item_name}, got shape {tuple(weights.shape)}",
    )
    weights = weights.flatten()
    expected = f"{name} must be finite numbers of 0 or more, and not all zero"
    invalid_mask = ~weights.isfinite() | (weights < 0)
    if invalid_mask.any():
        index = int(invalid_mask.nonzero()[0])
        raise InputError(f"{expected}, got {weights[index].item():g} at index {index}")
    require(weights.any(), f"{expected}, got {count} zeros")
    return weights


def compute_balanced_weights(labels: Tensor, class_count: int) -> Tensor:
    """Return class weights, of shape (class_count,), that give every class in `labels` the same total weight."""
    return _invert_frequencies(labels.bincount(minlength=class_count))


def _invert_frequencies(sample_counts: Tensor) -> Tensor:
    return int(sample_counts.sum()) / (sample_counts.count_nonzero() * sample_counts.clamp(min=1)).double()


def _build_validation_samples(net: nn.Module, code: str, validation: Any, training_samples: Samples) -> Samples:
    require(not isinstance(validation, DataLoader | Dataset), DATA_LOADER_ERROR_MESSAGE)
    expected = "validation must be (inputs, targets) or (inputs, targets, sample_weight)"
    require(isinstance(validation, tuple | list), f"{expected}, got a {type(validation).__name__}")
    require(len(validation) in (2, 3), f"{expected}, got a sequence of length {len(validation)}")
    samples = _build_samples(net, code, *validation, name_prefix="validation ")
    if training_samples.has_classes and samples.has_classes:
        # Binary codes exist only up to the highest label of a split, so use the longer table.
        class_codes = max(training_samples.targets, samples.targets, key=len)
        return replace(samples, targets=class_codes)
    return samples


def _build_samples(
    net: nn.Module, code: str, inputs: Any, targets: Any, sample_weight: Any = None, *, name_prefix: str = ""
) -> Samples:
    """Validate and convert one split. `name_prefix` identifies the split in error messages."""
    parameter = next(net.parameters(), None)  # supplies the device and the dtype
    if parameter is None:
        raise InputError("net has no parameters to train")
    inputs_name, targets_name = f"{name_prefix}inputs", f"{name_prefix}targets"
    inputs, targets = as_tensor(inputs, inputs_name), as_tensor(targets, targets_name)
    require(
        inputs.ndim and targets.ndim and len(inputs),
        f"there are no {name_prefix}samples: {inputs_name} has shape {tuple(inputs.shape)} and {targets_name} "
        f"{tuple(targets.shape)}, expected a first dimension of at least 1",
    )
    sample_count = len(inputs)
    require(
        len(targets) == sample_count,
        f"got {sample_count} {inputs_name} but {len(targets)} {targets_name}; expected one target per input",
    )

    has_embedding = any(isinstance(module, nn.Embedding) for module in net.modules())
    is_embedding_indices = has_embedding and not inputs.is_floating_point()
    inputs = inputs.to(parameter.device, inputs.dtype if is_embedding_indices else parameter.dtype).contiguous()
    validate_finite(inputs, inputs_name)
    output_shape = _infer_output_shape(net, inputs, inputs_name)

    if sample_weight is None:
        weights = parameter.new_ones(sample_count)
    else:
        weights = validate_weights(sample_weight, f"{name_prefix}sample_weight", sample_count, "sample")
        weights = weights.to(parameter).contiguous()

    if is_class_labels(targets):
        labels = targets.long().contiguous()
        class_codes = _build_class_codes(labels, math.prod(output_shape), code)
        return Samples(inputs, labels.to(parameter.device), class_codes.to(parameter), weights, has_classes=True)

    target_shape = tuple(targets.shape[1:])
    require(
        [size for size in target_shape if size != 1] == [size for size in output_shape if size != 1],
        f"{targets_name} has shape {target_shape} per sample, but the output of net has shape {output_shape}; "
        "pass one float per output, or a vector of integers for classes",
    )
    targets = targets.to(parameter).reshape(sample_count, *(output_shape or (1,))).contiguous()
    validate_finite(targets, targets_name)
    return Samples(inputs, torch.arange(sample_count, device=parameter.device), targets, weights, has_classes=False)


def validate_finite(data: Tensor, name: str) -> None:
    """Raise `InputError` if `data` contains NaN or infinity."""
    if not data.is_floating_point() or math.isfinite(data.sum().item()):  # fast path that allocates no mask
        return
    row_mask = (~data.isfinite()).reshape(len(data), -1).any(1)
    row_indices = row_mask.nonzero().flatten().tolist()
    if row_indices:  # empty if only the sum overflowed
        raise InputError(
            f"{name} contain NaN or infinity in {len(row_indices)} of {len(data)} rows, first in row "
            f"{row_indices[0]} (zero-based); remove or impute those values"
        )


def _infer_output_shape(net: nn.Module, inputs: Tensor, inputs_name: str) -> tuple[int, ...]:
    """Return the shape of the output of `net` for one sample."""
    if type(net) is MLP:
        feature_count = net.layers[0].weight.shape[1]
        require(
            inputs.shape[1:] == (feature_count,),
            f"net takes {feature_count} inputs, so {inputs_name} must have shape (N, {feature_count}), "
            f"got {tuple(inputs.shape)}",
        )
    with temporary_mode(net, training=False):
        return tuple(net(inputs[:2]).shape[1:])


def validate_labels(labels: Tensor, output_count: int, class_count: int) -> None:
    """Raise `InputError` unless every label is from 0 to `class_count` − 1."""
    min_label, max_label = map(int, labels.aminmax())
    require(
        min_label >= 0 and max_label < class_count,
        f"integer targets are class labels, and {output_count} outputs encode the labels 0 to {class_count - 1}, "
        f"got {min_label} to {max_label}; number the classes from 0, or pass floats for regression",
    )


def _build_class_codes(labels: Tensor, output_count: int, code: str) -> Tensor:
    """Return the target vector of each class, with shape (classes, output_count)."""
    is_binary = code == "binary" or output_count == 1  # a single output encodes two classes
    max_class_count = 2**output_count if is_binary else output_count
    validate_labels(labels, output_count, max_class_count)
    if not is_binary:
        return create_class_codes(output_count)
    class_codes = create_class_codes(2 if output_count == 1 else int(labels.max()) + 1, "binary")
    return nn.functional.pad(class_codes, (output_count - class_codes.shape[1], 0))  # unused outputs are leading zeros


def resolve_class_weights(
    class_weight: Any, samples: Samples, count_labels: Callable[[], Tensor] | None = None
) -> Tensor:
    """Return one weight per class. `count_labels` returns the size of each class, if `samples` is only a subset."""
    require(samples.has_classes, "class_weight needs class labels, but targets is not a vector of integers")
    class_count = len(samples.targets)
    if not isinstance(class_weight, str):
        return validate_weights(class_weight, "class_weight", class_count, "class").to(samples.weights)
    require(
        class_weight == "balanced", f"class_weight must be 'balanced' or one number per class, got {class_weight!r}"
    )
    if count_labels:
        return _invert_frequencies(count_labels()).to(samples.weights)
    return compute_balanced_weights(samples.labels.cpu(), class_count).to(samples.weights)


def weight_samples(samples: Samples, class_weights: Tensor) -> Samples:
    """Apply `class_weights` to `samples`, unless those have no classes or another number of them."""
    if not samples.has_classes or len(samples.targets) != len(class_weights):
        return samples
    return replace(samples, weights=samples.weights * class_weights[samples.labels])
