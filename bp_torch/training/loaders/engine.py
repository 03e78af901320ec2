"""The `autograd` engine on the batches of a loader."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched

import numpy as np
import torch
from torch import Tensor, nn

from bp_torch.engines.autograd import AutogradEngine
from bp_torch.engines.base import Algorithm, Plan, Samples
from bp_torch.nn.losses import CrossEntropy
from bp_torch.training.augmentation import Augmentation
from bp_torch.training.loaders.stream import SampleStream

BATCHES_PER_REDUCTION = 256  # each reduction synchronizes the host with the device, and frees those batches' errors


class LoaderEngine(AutogradEngine):
    """Reads its batches from `stream`, and ignores the samples and the orders that `run` receives."""

    def __init__(
        self, net: nn.Module, algorithm: Algorithm, stream: SampleStream, augmentation: Augmentation | None
    ) -> None:
        super().__init__(net, algorithm)
        self.stream = stream
        self.augmentation = augmentation

    def _run_epoch(self, samples: Samples, plan: Plan, epoch: int) -> Tensor:
        reduction, seed = self.algorithm.error_reduction, int(plan.seeds[0])
        epoch += plan.first_epoch
        chunk_errors, chunk_sizes = [], []
        with self.stream.open_epoch(epoch) as batches:
            batch_errors = self._train_batches(self._augment(batches, seed, epoch), seed)
            for chunk in batched(batch_errors, BATCHES_PER_REDUCTION):
                sample_errors = torch.cat(chunk)
                chunk_errors.append(reduction.reduce(sample_errors).cpu().numpy())
                chunk_sizes.append(len(sample_errors))
                if not math.isfinite(chunk_errors[-1]):  # the epoch will be rolled back, so skip the rest of it
                    break
        return torch.tensor(reduction.combine(chunk_errors, chunk_sizes))

    def _compute_outputs_and_errors(self, batch: Samples) -> tuple[Tensor, Tensor]:
        """For raw logits and class labels, torch's cross-entropy needs fewer operations and no one-hot targets."""
        loss = self.algorithm.loss
        if not (isinstance(loss, CrossEntropy) and loss.output is None and batch.has_classes):
            return super()._compute_outputs_and_errors(batch)
        logits = self.net(batch.inputs).flatten(1).to(batch.weights.dtype)
        return logits, nn.functional.cross_entropy(logits, batch.labels, reduction="none")

    def _augment(self, batches: Iterator[Samples], seed: int, epoch: int) -> Iterator[Samples]:
        if self.augmentation is None:
            yield from batches
            return
        generator = np.random.default_rng([seed, epoch])
        for batch in batches:
            inputs = batch.inputs
            yield replace(batch, inputs=self.augmentation(inputs, generator).to(inputs).reshape(inputs.shape))
