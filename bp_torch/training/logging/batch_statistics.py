"""Diagnostics that are collected from the training batches, so that they cost no further pass over the data."""

from torch import Tensor, nn

from bp_torch.engines.base import Samples
from bp_torch.nn.output_codes import decode_classes
from bp_torch.training.diagnostics import compute_rms, label_diagnostics


class BatchStatistics:
    """Records the accuracy over the current epoch's batches, and the weight gradients of its latest batch."""

    def __init__(self, net: nn.Module) -> None:
        self.weights = [parameter for parameter in net.parameters() if parameter.ndim > 1]
        self.gradients: list[Tensor] = []
        self.correct_count: Tensor | int = 0
        self.labeled_count = 0

    def record_batch(self, batch_index: int, batch: Samples, outputs: Tensor) -> None:
        """A `BatchCallback`. It does not synchronize the host with the device."""
        if batch_index == 0:
            self.correct_count = self.labeled_count = 0
        if batch.has_classes:
            self.correct_count += (decode_classes(outputs, batch.targets) == batch.labels).sum()
            self.labeled_count += len(batch)
        self.gradients = [weight.grad for weight in self.weights if weight.grad is not None]

    def compute_diagnostics(self) -> dict[str, float]:
        """Return the values by curve name. There are none before the first batch."""
        accuracy = int(self.correct_count) / self.labeled_count if self.labeled_count else None
        gradient_rms = compute_rms(gradient.to_dense() for gradient in self.gradients) if self.gradients else []
        return label_diagnostics(accuracy, gradient_rms)
