"""Compute the error, accuracy and RMSE of the networks in an engine state."""

from typing import Any, NamedTuple

import numpy as np

from bp_torch.devices import copy_to_host, to_float64
from bp_torch.engines.base import Engine, Samples, State
from bp_torch.nn.output_codes import decode_classes

MAX_ACTIVATION_ELEMENTS = 1 << 22  # per layer and evaluation batch, over all networks
DEFAULT_LAYER_WIDTH = 4096  # assumed for an engine that has no `sizes` attribute


class Metrics(NamedTuple):
    """The metrics of M networks on one set of samples."""

    error: np.ndarray  # (M,)
    accuracy: np.ndarray  # (M,); NaN for regression
    rmse: np.ndarray  # (M, outputs); NaN for classification


def compute_metrics(engine: Engine, state: State, samples: Samples, network_count: int) -> Metrics:
    """Evaluate the `network_count` networks of `state` on `samples`, in batches that bound the memory use."""
    reduction = engine.algorithm.error_reduction
    max_layer_width = max(getattr(engine, "sizes", [DEFAULT_LAYER_WIDTH]))
    batch_size = max(1, MAX_ACTIVATION_ELEMENTS // (network_count * max_layer_width))

    batch_errors, batch_sizes = [], []
    totals: Any = 0  # per network: the count of correct predictions, or the sum of squared errors of each output
    for start in range(0, len(samples), batch_size):
        rows = slice(start, start + batch_size)
        inputs, targets, sample_weights = samples.get_batch(rows)
        outputs, sample_errors = engine.evaluate(state, inputs, targets)
        batch_errors.append(reduction.reduce(sample_errors * sample_weights))
        batch_sizes.append(len(inputs))
        if samples.has_classes:
            totals += (decode_classes(outputs, samples.targets) == samples.labels[rows]).sum(1)
        else:
            totals += to_float64(outputs - targets).square().sum(1).flatten(1)

    totals, *host_batch_errors = copy_to_host(totals, *batch_errors)
    error = reduction.combine(host_batch_errors, batch_sizes)
    if samples.has_classes:
        output_count = samples.targets[0].numel()
        return Metrics(error, accuracy=totals / len(samples), rmse=np.full((network_count, output_count), np.nan))
    return Metrics(error, accuracy=np.full(network_count, np.nan), rmse=np.sqrt(totals / len(samples)))
