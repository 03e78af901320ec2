"""`TrainingLoop` with a loader for its training samples, its validation samples or both."""

from dataclasses import replace

import numpy as np
from torch import nn

from bp_torch.engines.base import State
from bp_torch.training.algorithm import build_algorithm
from bp_torch.training.data import TrainingData
from bp_torch.training.evaluation import Metrics, compute_metrics
from bp_torch.training.loaders.default_loss import select_logits_loss
from bp_torch.training.loaders.engine import LoaderEngine
from bp_torch.training.loaders.stream import SampleStream
from bp_torch.training.loop import TrainingLoop
from bp_torch.training.settings import FitSettings


class LoaderLoop(TrainingLoop):
    """Trains one network. For a split that has a stream, `data` holds only its first batch."""

    def __init__(
        self,
        net: nn.Module,
        settings: FitSettings,
        data: TrainingData,
        training_stream: SampleStream | None,
        validation_stream: SampleStream | None,
    ) -> None:
        self.training_stream = training_stream
        self.validation_stream = validation_stream
        engine = None
        if training_stream:
            engine = _create_engine(net, settings, training_stream)
            settings = replace(settings, shuffle=False, distort=None)  # the stream and its engine apply these
        super().__init__(net, [settings], data, engine)

    def count_batches(self) -> int | None:
        return self.training_stream.source.count_batches() if self.training_stream else super().count_batches()

    def _get_max_epochs_per_call(self) -> int:
        """A loader may not repeat its batches, so a rollback must never need to rerun an epoch."""
        return 1 if self.training_stream else super()._get_max_epochs_per_call()

    def _compute_validation_metrics(self, state: State) -> Metrics | None:
        if self.validation_stream is None:
            return super()._compute_validation_metrics(state)
        errors, accuracies, batch_sizes = [], [], []
        with self.validation_stream.open_epoch(0) as batches:  # the same random transforms after every epoch
            for batch in batches:
                metrics = compute_metrics(self.engine, state, batch, network_count=1)
                errors.append(metrics.error)
                accuracies.append(metrics.accuracy)
                batch_sizes.append(len(batch))
        error = self.engine.algorithm.error_reduction.combine(errors, batch_sizes)
        accuracy = np.average(accuracies, axis=0, weights=batch_sizes)
        return Metrics(error, accuracy, rmse=np.empty((1, 0)))  # `fit` does not report the RMSE


def _create_engine(net: nn.Module, settings: FitSettings, stream: SampleStream) -> LoaderEngine:
    logits_loss = select_logits_loss(net, stream.reference) if settings.loss in (None, "cross-entropy") else None
    if logits_loss:
        algorithm = replace(build_algorithm(net, replace(settings, loss=None), stream.reference), loss=logits_loss)
    else:
        algorithm = build_algorithm(net, settings, stream.reference)
    return LoaderEngine(net, algorithm, stream, settings.distort)
