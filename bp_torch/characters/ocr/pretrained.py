"""Load the pretrained OCR networks, whose weights are part of the package."""

from pathlib import Path
from typing import Any

from bp_torch.nn.serialization import load

WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"


def load_pretrained_network(name: str) -> Any:
    """Return a new float32 "detector" or "recognizer", on the CPU and in evaluation mode."""
    return load(WEIGHTS_DIRECTORY / f"{name}.safetensors").float()
