"""Recognize the datasets and loaders that only wrap tensors, which the compiled engines can read directly."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    RandomSampler,
    SequentialSampler,
    Subset,
    TensorDataset,
    default_collate,
)


def extract_tensors(source: Any) -> tuple[Tensor, ...] | None:
    """Return the tensors of the samples that `source` yields, or None if it runs other code to produce them.

    A subclass may transform its samples, so only the exact types are recognized.
    """
    if type(source) is DataLoader and _has_default_batching(source):
        return extract_tensors(source.dataset)
    if type(source) is Subset and (tensors := extract_tensors(source.dataset)):
        indices = torch.as_tensor(source.indices, dtype=torch.int64)
        return tuple(tensor[indices] for tensor in tensors)
    if type(source) is TensorDataset:
        tensors = source.tensors
        has_weights = len(tensors) == 3 and tensors[2].is_floating_point()
        return tensors if len(tensors) == 2 or has_weights else None
    return None


def is_shuffled(loader: DataLoader[Any]) -> bool:
    """Return whether `loader` was constructed with `shuffle=True` or an equivalent sampler."""
    return isinstance(loader.sampler, RandomSampler)


def _has_default_batching(loader: Any) -> bool:
    """Return whether `loader` yields each sample once per epoch, in stacked batches of `loader.batch_size`."""
    sampler = loader.sampler
    if not loader.batch_size or type(loader.batch_sampler) is not BatchSampler:
        return False
    if loader.collate_fn is not default_collate or type(sampler) not in (SequentialSampler, RandomSampler):
        return False
    if sampler.data_source is not loader.dataset or getattr(sampler, "replacement", False):
        return False
    drops_samples = loader.drop_last and len(sampler) % loader.batch_size
    return len(sampler) == len(loader.dataset) and not drops_samples
