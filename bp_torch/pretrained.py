"""The registry of pretrained models. Their weights are part of the package, so nothing is downloaded."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from bp_torch.errors import require

if TYPE_CHECKING:
    from torch import nn

# The import path of the function that loads each model. It is resolved lazily, because the imports are slow.
PRETRAINED_LOADERS = {
    "denoiser": "bp_torch.noise.models.pretrained:load_denoiser",
    "noise-detector": "bp_torch.noise.models.pretrained:load_noise_detector",
    "text-recognizer": "bp_torch.characters.ocr.recognizer:load_text_recognizer",
}


def list_pretrained() -> list[str]:
    """List the pretrained models.

    Returns:
        The names that `load_pretrained` accepts.
    """
    return list(PRETRAINED_LOADERS)


def load_pretrained(name: str) -> "nn.Module":
    """Load a pretrained model as a new module, on the CPU and in evaluation mode.

    Args:
        name: One of the names in `list_pretrained()`.

    Returns:
        The module. Its parameters require gradients, and changing them does not affect the package's commands.

    Raises:
        InputError: If there is no model of that name.
    """
    require(is_pretrained_name(name), f"name is {name!r}, expected one of {', '.join(PRETRAINED_LOADERS)}")
    return resolve_name(PRETRAINED_LOADERS[name])().eval()


def load_by_name_or_path(name_or_path: Any) -> Any:
    """Load the pretrained model with that name, or the model in that run directory or file."""
    from bp_torch.nn.serialization import load  # imports torch

    if is_pretrained_name(name_or_path):
        return load_pretrained(name_or_path)
    names = ", ".join(PRETRAINED_LOADERS)
    require(
        Path(name_or_path).exists(), f"no model found at {name_or_path}; expected a run, a model file or one of {names}"
    )
    return load(name_or_path)


def is_pretrained_name(value: Any) -> bool:
    """Return whether `value` names a pretrained model. A directory with such a name is written as `./NAME`."""
    return isinstance(value, str) and value in PRETRAINED_LOADERS
