"""Batched inference with a predictor, in the original labels and units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bp_torch.devices import disable_autocast
from bp_torch.nn.inspection import temporary_mode
from bp_torch.nn.predictor import Predictor

INFERENCE_BATCH_SIZE = 2048  # bounds the memory that activations use


@disable_autocast()
def compute_outputs(predictor: Predictor, inputs: Tensor) -> Tensor:
    """Run `predictor` on `inputs` in evaluation mode, in batches, and return the outputs on the CPU."""
    device = predictor.input_mean.device
    with temporary_mode(predictor, training=False):
        return torch.cat([predictor(batch.to(device)).cpu() for batch in inputs.split(INFERENCE_BATCH_SIZE)])


def compute_prediction_columns(
    predictor: Predictor, features: Tensor, target_names: Sequence[str] = ()
) -> dict[str, Any]:
    """Return the prediction and confidence columns of the table that `predict` returns, by column name."""
    outputs = compute_outputs(predictor, features)
    if predictor.classes:
        class_indices = outputs.argmax(1)
        scores = outputs.clamp(0, 1)
        top_scores = scores[torch.arange(len(scores)), class_indices]
        confidence = top_scores / scores.sum(1).clamp(min=1)  # sigmoid outputs can sum to more than 1
        labels = np.array(predictor.classes)[class_indices.numpy()]
        return {"prediction": labels, "confidence": confidence.double().numpy().round(4)}
    if outputs.shape[1] == 1:
        return {"prediction": outputs[:, 0].numpy()}
    return {f"prediction_{name}": column.numpy() for name, column in zip(target_names, outputs.T, strict=True)}
