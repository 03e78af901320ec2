"""Entry points for `torch.hub.load`: the names of `bp_torch.list_pretrained()`, with underscores."""

from torch import nn

import bp_torch

dependencies = ["torch", "torchvision", "lazy_loader", "safetensors"]


def denoiser() -> nn.Module:
    """Remove impulse noise from (N, C, H, W) images in [0, 1]."""
    return bp_torch.load_pretrained("denoiser")


def noise_detector() -> nn.Module:
    """Map (N, C, H, W) images in [0, 1] to the probability that each value is an impulse."""
    return bp_torch.load_pretrained("noise-detector")


def text_recognizer() -> nn.Module:
    """Recognize numbers in a batch of line images; see its `transform` and `decode`."""
    return bp_torch.load_pretrained("text-recognizer")
