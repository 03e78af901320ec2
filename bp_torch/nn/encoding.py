"""A non-learnable input stage that expands each feature into several network inputs."""

from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.io.migrations import migrate_encoding_buffers


class Encoding(nn.Module):
    """A piecewise-linear encoding of numeric features, with no learnable weights.

    Output k reads the feature x with index `feature_index[k]`. It is `gain[k]·(clamp(x, low[k], high[k]) − center[k])`,
    or `missing_value[k]` where x is NaN. With wide limits, that is the standardized feature; with narrow limits, a
    ramp; and with a gain of 0, a missing-value indicator. The buffers have shape (width,) and are initialized to zeros.

    Args:
        features: The number of features.
        width: The number of outputs.

    Attributes:
        feature_index: The index of the feature that each output reads.
        low: The lower clamping limits.
        high: The upper clamping limits.
        center: The offsets subtracted after clamping.
        gain: The scale factors.
        missing_value: The outputs for a missing feature.
    """

    feature_index: Tensor
    low: Tensor
    high: Tensor
    center: Tensor
    gain: Tensor
    missing_value: Tensor

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.features = features
        self.width = width
        self.register_buffer("feature_index", torch.zeros(width, dtype=torch.int64))
        for name in ("low", "high", "center", "gain", "missing_value"):
            self.register_buffer(name, torch.zeros(width))

    def forward(self, features: Tensor) -> Tensor:
        """Encode `features`, of shape (..., features), as a tensor of shape (..., width)."""
        x = features.index_select(-1, self.feature_index)
        return torch.where(x.isnan(), self.missing_value, self.gain * (x.clamp(self.low, self.high) - self.center))

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments that `save` stores."""
        return {"features": self.features, "width": self.width}

    def extra_repr(self) -> str:
        return f"{self.features} → {self.width}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        migrate_encoding_buffers(state["_buffers"])
        super().__setstate__(state)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        migrate_encoding_buffers(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
