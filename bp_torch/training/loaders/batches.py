"""Validate the batches that a loader yields, and convert them to `Samples` on the network's device."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bp_torch.devices import copy_to_device
from bp_torch.engines.base import Samples
from bp_torch.errors import InputError, require
from bp_torch.training.data import as_tensor, is_class_labels, validate_finite, validate_labels

EXPECTED_FORMAT = "(inputs, targets) or (inputs, targets, sample_weight)"
# Parts of the messages of torch's `default_collate`, which raises only built-in exception types.
COLLATE_HINTS = {
    "PIL.": "yields Pillow images; give it a transform that returns tensors, such as torchvision's ToTensor()",
    "default_collate: batch must contain": f"yields samples that are not numbers; expected {EXPECTED_FORMAT}",
    "stack expects each tensor to be equal size": "yields samples of different shapes; resize or pad them",
    "resize storage that is not resizable": "yields samples of different shapes; resize or pad them",  # in a worker
}


class Batch(NamedTuple):
    """The tensors of one batch, on the device and in the dtype in which the loader yields them."""

    inputs: Tensor
    targets: Tensor
    sample_weight: Tensor | None = None


def read_batches(loader: Iterable[Any], name: str) -> Iterator[Batch]:
    """Yield the validated batches of one pass over `loader`. `name` identifies the data in error messages."""
    try:
        for batch in loader:
            yield _unpack_batch(batch, name)
    except (TypeError, RuntimeError) as error:
        if isinstance(error, TypeError) and "default_collate" not in str(error):
            raise
        for message_part, hint in COLLATE_HINTS.items():
            if message_part in str(error):
                raise InputError(f"the {name} data {hint}") from error
        raise


def _unpack_batch(batch: Any, name: str) -> Batch:
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise InputError(f"the {name} data must yield {EXPECTED_FORMAT}, got {_describe_batch(batch)}")
    for field, value in zip(Batch._fields, batch, strict=False):
        require(
            isinstance(value, Tensor | np.ndarray) and value.ndim,
            f"the {field} of a {name} batch must be one tensor with a batch dimension, got {type(value).__name__}; "
            "convert each sample to a tensor or a number in the dataset, and number the classes from 0",
        )
    tensors = [as_tensor(value, f"a {name} batch") for value in batch]
    lengths = [tensor.shape[0] for tensor in tensors]
    require(
        min(lengths) == max(lengths) > 0,
        f"the tensors of a {name} batch have the lengths {lengths}; expected the same length of at least 1",
    )
    unpacked = Batch(*tensors)
    validate_finite(unpacked.inputs, f"the inputs of a {name} batch")
    validate_finite(unpacked.targets, f"the targets of a {name} batch")
    if unpacked.sample_weight is not None:
        _validate_sample_weight(unpacked.sample_weight, name)
    return unpacked


def _describe_batch(batch: Any) -> str:
    if isinstance(batch, Mapping):
        return f"a dict with the keys {list(batch)}; return a tuple from the dataset or from collate_fn"
    if isinstance(batch, tuple | list):
        return f"a sequence of length {len(batch)}"
    return f"a single {type(batch).__name__} without targets"


def _validate_sample_weight(weights: Tensor, name: str) -> None:
    """Integers are rejected because a third element of that type is usually an index, not a weight."""
    expected = f"the third element of a {name} batch is sample_weight, one finite float of 0 or more per sample"
    require(
        weights.is_floating_point() and weights.numel() == len(weights),
        f"{expected}; got {weights.dtype} of shape {tuple(weights.shape)}",
    )
    min_weight, max_weight = map(float, weights.aminmax())
    require(0 <= min_weight <= max_weight < torch.inf, f"{expected}; got {min_weight:g} to {max_weight:g}")


def convert_batch(batch: Batch, reference: Samples, name: str) -> Samples:
    """Give `batch` the device, the dtypes and the class codes of `reference`, the converted first batch."""
    device, dtype, sample_count = reference.weights.device, reference.weights.dtype, len(batch.inputs)
    require(
        is_class_labels(batch.targets) == reference.has_classes,
        f"the {name} data mixes class labels with float targets; expected one dtype and shape in every batch",
    )
    inputs = copy_to_device(batch.inputs, device, reference.inputs.dtype)
    if batch.sample_weight is None:
        weights = reference.weights.new_ones(sample_count)
    else:
        weights = copy_to_device(batch.sample_weight.flatten(), device, dtype)

    if reference.has_classes:
        class_count, output_count = reference.targets.shape
        validate_labels(batch.targets, output_count, class_count)
        labels = copy_to_device(batch.targets, device, torch.int64)
        return Samples(inputs, labels, reference.targets, weights, has_classes=True)
    targets = copy_to_device(batch.targets, device, dtype)
    if targets.ndim != reference.targets.ndim:  # add or remove dimensions of size 1, as for the first batch
        targets = targets.reshape(sample_count, *reference.targets.shape[1:])
    return Samples(inputs, torch.arange(sample_count, device=device), targets, weights, has_classes=False)
