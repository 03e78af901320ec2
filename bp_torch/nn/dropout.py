"""Dropout (Srivastava et al. 2014) with counter-based masks, which are identical in every engine.

Each mask element is a hash of the seed, the step, the layer and the element's index, so there is no generator state to
save. `hash32`, `compute_mask_key` and `is_kept` use only integer operators, so they run on Python integers, on tensors
and in the compiled kernel.
"""

from typing import Any

import torch
from torch import Tensor, nn


def hash32(x: Any) -> Any:
    """Hash the low 32 bits of an integer to 32 bits, with xorshifts and products that fit in 63 bits."""
    x = x & 0xFFFFFFFF
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    x = ((x ^ (x >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    return x ^ (x >> 15)


def compute_mask_key(seed: Any, step: Any, layer: Any) -> Any:
    """Compute the key that determines the mask of one layer in one step. `step` and `layer` are indices from 0."""
    return hash32(hash32(hash32(seed ^ (seed >> 32)) + step) + layer)


def is_kept(key: Any, index: Any, rate: float) -> Any:
    """Return whether the element at `index` of the flattened (samples, units) outputs is kept."""
    return hash32(key + index * 0x9E3779B1) >= int(rate * 2**32)  # the multiplier is 2³² divided by the golden ratio


def create_dropout_mask(key: Any, outputs: Tensor, rate: float) -> Tensor:
    """Create the mask for `outputs` of shape (..., samples, units): 0 if dropped, and 1 / (1 − rate) if kept."""
    sample_count, unit_count = outputs.shape[-2:]
    indices = torch.arange(sample_count * unit_count, device=outputs.device).view(sample_count, unit_count)
    return is_kept(key, indices, rate).to(outputs.dtype) / (1 - rate)


class Dropout(nn.Module):
    """In training mode, zeroes each output of the hidden layer `layer_index` with probability `rate`."""

    def __init__(self, rate: float, layer_index: int) -> None:
        super().__init__()
        self.rate = rate
        self.layer_index = layer_index
        self.seed_and_step: tuple[int, int] | None = None  # set by `fit`; if None, torch's global generator is used

    def forward(self, y: Tensor) -> Tensor:
        if self.training and self.seed_and_step and y.ndim == 2:
            key = compute_mask_key(*self.seed_and_step, self.layer_index)
            return y * create_dropout_mask(key, y, self.rate)
        return nn.functional.dropout(y, self.rate, self.training)

    def extra_repr(self) -> str:
        return f"rate={self.rate}"
