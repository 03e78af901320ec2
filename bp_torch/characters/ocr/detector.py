"""The text detector: a network that predicts the center and height of each character at one image scale."""

from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter
from torch import Tensor, nn

from bp_torch.nn.convolution import Convolution, UNet
from bp_torch.nn.init import create_generator

CELL_SIZE = 4  # the output stride in pixels: the network makes one prediction per cell
ANCHOR_HEIGHT = 17  # pixels; heights are predicted relative to this
MIN_CHARACTER_HEIGHT = 10  # pixels; other levels of the image pyramid cover the heights outside this range
MAX_CHARACTER_HEIGHT = 30

MEAN_WINDOW_SIZE = 33  # pixels
STD_WINDOW_SIZE = 65
STD_EPSILON = 0.004  # about one 8-bit intensity step; prevents division by zero on a blank page


class DetectorOutput(NamedTuple):
    """Predictions of shape (N, cell rows, cell columns). All but `logits` describe the character at that cell."""

    logits: Tensor  # that the cell is at the center of a character
    x_offsets: Tensor  # from the cell to that center, in cells
    y_offsets: Tensor
    log_heights: Tensor  # log(height / ANCHOR_HEIGHT)
    polarity_logits: Tensor  # that the character is lighter than its background


class TextDetector(nn.Module):
    """Detects characters in (N, 1, H, W) images from `normalize_local_contrast`.

    It is trained to ignore ruled lines, form boxes and objects that are not text.
    """

    def __init__(self, seed: int | None = 0) -> None:
        super().__init__()
        generator = create_generator(seed)
        self.net = nn.Sequential(
            Convolution(1, 16, 5, "relu", generator, stride=2),
            Convolution(16, 32, 3, "relu", generator, stride=2),
            UNet(widths=[32, 48, 48], blocks_down=[1, 1, 1], blocks_up=[1, 0, 0], generator=generator),
            Convolution(32, 32, 1, "relu", generator),
            Convolution(32, len(DetectorOutput._fields), 1, "linear", generator, init="zeros"),
        )

    def config(self) -> dict[str, Any]:
        return {}

    def forward(self, images: Tensor) -> DetectorOutput:
        logits, x_offsets, y_offsets, log_heights, polarity_logits = self.net(images).unbind(1)
        return DetectorOutput(4 * logits - 3, x_offsets, y_offsets, log_heights / 2, 2 * polarity_logits)


def normalize_local_contrast(image: np.ndarray) -> np.ndarray:
    """Remove the illumination from a grayscale image in [0, 1]: subtract the local mean, and divide by the local std.

    Unlike a top-hat transform, this depends on neither the text polarity nor the stroke width.
    """
    high_pass = image - uniform_filter(image, MEAN_WINDOW_SIZE)
    local_std = np.sqrt(uniform_filter(high_pass * high_pass, STD_WINDOW_SIZE).clip(min=0))
    return np.clip(high_pass / (local_std + STD_EPSILON), -5, 5) / np.float32(1.5)
