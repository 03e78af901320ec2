"""Apply data augmentation to each epoch, one chunk of batches at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bp_torch.devices import copy_to_device
from bp_torch.engines.base import Samples
from bp_torch.training.orders import OrderGenerator

Augmentation = Callable[[Tensor, np.random.Generator], Tensor]

MAX_CHUNK_ELEMENTS = 1 << 22  # input elements per seed in one chunk


class EpochChunk(NamedTuple):
    """Consecutive batches of an epoch. Augmentation depends on the seed, so `samples` has one block per seed."""

    samples: Samples
    orders: np.ndarray  # (seeds, 1, samples per seed), as in `Plan`


class Augmenter(NamedTuple):
    """Produces the augmented samples of an epoch for each of `seeds`."""

    samples: Samples
    transform: Augmentation
    batch_size: int
    seeds: np.ndarray
    order_generator: OrderGenerator

    def iterate_chunks(self, epoch: int) -> Iterator[EpochChunk]:
        """Yield the epoch in chunks, so that no augmented copy of the whole data set is held in memory."""
        seed_count = len(self.seeds)
        batch_elements = self.batch_size * self.samples.inputs[0].numel()
        chunk_size = max(1, MAX_CHUNK_ELEMENTS // batch_elements) * self.batch_size
        generators = [np.random.default_rng([seed, epoch]) for seed in self.seeds]
        orders = copy_to_device(self.order_generator.get_orders(epoch, 1)[:, 0], self.samples.inputs.device)

        for row_indices in orders.split(chunk_size, dim=1):
            chunk_samples = self.samples.select(row_indices.flatten())
            blocks = []
            for inputs, generator in zip(chunk_samples.inputs.chunk(seed_count), generators, strict=True):
                blocks.append(self.transform(inputs, generator).to(inputs).reshape(inputs.shape))
            augmented_inputs = torch.cat(blocks) if len(blocks) > 1 else blocks[0].contiguous()
            # The samples are already shuffled, so the engine reads them sequentially.
            sequential_orders = np.arange(len(chunk_samples), dtype=np.int32).reshape(seed_count, 1, -1)
            yield EpochChunk(replace(chunk_samples, inputs=augmented_inputs), sequential_orders)

    def prefetch_chunks(self, epoch: int) -> Iterator[EpochChunk]:
        """Return the same iterator as `iterate_chunks`, with its first chunk computed eagerly."""
        chunks = self.iterate_chunks(epoch)
        return chain([next(chunks)], chunks)
