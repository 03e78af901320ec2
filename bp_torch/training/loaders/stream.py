"""Read a `Dataset` or a `DataLoader` one epoch at a time, with reproducible random numbers."""

import random
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, Sampler, default_collate

from bp_torch.devices import CPU
from bp_torch.engines.autograd import derive_seed, fork_torch_rng
from bp_torch.engines.base import Samples
from bp_torch.errors import InputError
from bp_torch.training.data import weight_samples
from bp_torch.training.loaders.batches import Batch, convert_batch, read_batches
from bp_torch.training.orders import generate_orders

# Further entropy, which separates the seeds of an epoch's two phases from each other and from the engine's seeds.
OPENING_PHASE = 1
READING_PHASE = 2
# A training step evicts the loader's code from the CPU's caches, so small batches are faster to read in groups.
SMALL_BATCHES_PER_READ = 4
MAX_SMALL_BATCH_ELEMENTS = 1 << 18


@contextmanager
def fork_global_rngs(seed: int) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, which transforms use, and restore them on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        random.seed(seed)
        np.random.seed(seed)
        with fork_torch_rng(seed, CPU):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class EpochSampler(Sampler[int]):
    """Shuffles a dataset into the order that `fit` uses for tensors with the same seed and epoch."""

    def __init__(self, sample_count: int, seed: int) -> None:
        self.sample_count = sample_count
        self.seed = seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.sample_count

    def __iter__(self) -> Iterator[int]:
        orders = generate_orders(np.array([self.seed], np.int64), self.epoch, 1, self.sample_count, shuffle=True)
        return map(int, orders.ravel())


def create_loader(dataset: Dataset[Any], batch_size: int, shuffle: bool, seed: int) -> DataLoader[Any]:
    """Return a loader that runs in this process. An iterable dataset keeps its own order."""
    if isinstance(dataset, IterableDataset):
        return DataLoader(dataset, batch_size)
    if not isinstance(dataset, Sized):
        raise InputError(f"{type(dataset).__name__} has no __len__; define it, or subclass IterableDataset")
    return DataLoader(dataset, batch_size, sampler=EpochSampler(len(dataset), seed) if shuffle else None)


class BatchStream:
    """The batches of a loader, which are read as they are needed. `name` is "training" or "validation"."""

    def __init__(self, loader: DataLoader[Any], seed: int, name: str) -> None:
        self.loader = loader
        self.seed = seed
        self.name = name
        self.opened_epochs: dict[int, tuple[Batch, Iterator[Batch]]] = {}

    def count_batches(self) -> int | None:
        """Return the number of batches in an epoch, or None if the dataset has no length."""
        try:
            return len(self.loader)
        except TypeError:
            return None

    def peek(self, epoch: int) -> Batch:
        """Return the first batch of `epoch`. The next `open_epoch` continues that pass, so nothing is read twice."""
        self.opened_epochs = {epoch: self._start_epoch(epoch)}
        return self.opened_epochs[epoch][0]

    def close(self) -> None:
        """Abandon the pass that `peek` started."""
        self.opened_epochs = {}

    @contextmanager
    def open_epoch(self, epoch: int) -> Iterator[Iterator[Batch]]:
        """Provide the batches of `epoch`. Inside the context, the global generators are seeded for that epoch."""
        first_batch, other_batches = self.opened_epochs.get(epoch) or self._start_epoch(epoch)
        self.close()
        with fork_global_rngs(derive_seed(self.seed, epoch, READING_PHASE)):
            yield chain([first_batch], other_batches)

    def _start_epoch(self, epoch: int) -> tuple[Batch, Iterator[Batch]]:
        """Read the first batch, for which the loader draws its sample order and the seeds of its workers."""
        for source in (self.loader.sampler, self.loader.dataset):
            if hasattr(source, "set_epoch"):  # the convention of `DistributedSampler`
                source.set_epoch(epoch)
        with fork_global_rngs(derive_seed(self.seed, epoch, OPENING_PHASE)):
            batches = read_batches(self.loader, self.name)
            first_batch = next(batches, None)
        if first_batch is None:
            raise InputError(
                f"the {self.name} data yielded no batches; it must have samples (with drop_last, a full batch), "
                "and an IterableDataset must start again on each call of __iter__"
            )
        return first_batch, batches


class SampleStream(NamedTuple):
    """The batches of `source` on the network's device."""

    source: BatchStream
    reference: Samples  # the converted first batch
    class_weights: Tensor | None = None

    @contextmanager
    def open_epoch(self, epoch: int) -> Iterator[Iterator[Samples]]:
        """Provide the converted batches of `source.open_epoch`."""
        with self.source.open_epoch(epoch) as batches:
            groups = batched(map(self._convert_batch, batches), self._count_batches_per_read())
            yield chain.from_iterable(groups)

    def count_labels(self) -> Tensor:
        """Return the number of samples in each class, which takes one pass over the data."""
        sample_counts = torch.zeros(len(self.reference.targets), dtype=torch.int64)
        with self.open_epoch(0) as batches:
            for batch in batches:
                sample_counts += batch.labels.cpu().bincount(minlength=len(sample_counts))
        return sample_counts

    def _count_batches_per_read(self) -> int:
        """Workers read ahead themselves, and a custom `collate_fn` may reuse its buffers."""
        loader = self.source.loader
        is_small = self.reference.inputs.numel() <= MAX_SMALL_BATCH_ELEMENTS
        can_read_ahead = loader.num_workers == 0 and loader.collate_fn is default_collate
        return SMALL_BATCHES_PER_READ if is_small and can_read_ahead else 1

    def _convert_batch(self, batch: Batch) -> Samples:
        samples = convert_batch(batch, self.reference, self.source.name)
        return samples if self.class_weights is None else weight_samples(samples, self.class_weights)
