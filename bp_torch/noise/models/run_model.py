"""The model that a run of `train noise` saves."""

from typing import Any

from torch import Tensor, nn

from bp_torch.io.export_spec import ExportSpec
from bp_torch.noise.transforms import to_float_images


class NoiseRunModel(nn.ModuleDict):
    """A dictionary of a run's "detector" and "ensemble". As a module, it is the detector."""

    transform = staticmethod(to_float_images)

    def forward(self, images: Tensor) -> Tensor:
        """Map (N, C, H, W) images in [0, 1] to the probability that each value is an impulse."""
        return self["detector"](images)

    def get_export_spec(self) -> ExportSpec:
        """Describe the detector's graph."""
        detector: Any = self["detector"]
        return detector.get_export_spec()
