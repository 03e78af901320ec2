"""Loading of the pretrained networks, which `docs/model-cards/denoiser.md` describes."""

from functools import cache
from pathlib import Path
from typing import Any

import torch

from bp_torch.nn.serialization import load
from bp_torch.noise.models.denoiser import ImpulseDenoiser
from bp_torch.noise.models.detector import Detector

WEIGHTS_DIRECTORY = Path(__file__).parent.parent / "weights"


def get_weights_path(name: str, directory: Path = WEIGHTS_DIRECTORY) -> Path:
    """Return the path of the weights of the network called `name`, such as "detector"."""
    return directory / f"{name}.safetensors"


def load_noise_detector() -> Detector:
    """Load the pretrained detector as a new float32 module."""
    detector = load(get_weights_path("detector")).float()
    detector.refinable = True
    return detector


def load_denoiser() -> ImpulseDenoiser:
    """Load the five pretrained networks as a new float32 module."""
    return ImpulseDenoiser(
        detector=load_noise_detector(),
        refiner=load(get_weights_path("refiner")),
        color_refiner=load(get_weights_path("color-refiner")),
        restorer=load(get_weights_path("restorer")),
        color_restorer=load(get_weights_path("color-restorer")),
    ).float()


def load_network(name: str, device: torch.device, directory: Path = WEIGHTS_DIRECTORY) -> Any:
    """Load a network in float32. The instance is cached and shared between callers."""
    return _load_cached_network(get_weights_path(name, directory), device)


@cache
def _load_cached_network(path: Path, device: torch.device) -> Any:
    return load(path).to(device, torch.float32)
