"""The settings that define the architecture of a run's network."""

from dataclasses import dataclass
from typing import Any

from bp_torch.errors import require
from bp_torch.settings import SettingsGroup, create_integer_validator, setting, validate_fraction

RESIZING_MODES = ("grow", "prune")
SIZING_MODES = ("auto", *RESIZING_MODES)  # the values of `hidden` that are not layer sizes


def format_hidden_sizes(hidden: Any) -> str:
    """Format [30, 20] as "30x20", 30 as "30" and an empty list as "0". A string is returned unchanged."""
    if isinstance(hidden, list | tuple):
        return "x".join(map(str, hidden)) or "0"
    return str(hidden)


def parse_hidden_sizes(hidden: Any) -> list[int]:
    """Parse "30x20" as [30, 20], and "0" as an empty list."""
    text = format_hidden_sizes(hidden)
    if text == "0":
        return []
    tokens = text.lower().replace("×", "x").split("x")
    require(
        all(token.isdecimal() and int(token) > 0 for token in tokens),
        f"hidden must be layer sizes such as 30, 30x20 or 0, or one of {', '.join(SIZING_MODES)}; got {text!r}",
    )
    return [int(token) for token in tokens]


def parse_activation_names(text: str) -> str | list[str]:
    """Parse "tanh,relu" as one name per hidden layer. A single name, which applies to all layers, stays a string."""
    return text.split(",") if "," in text else text


def _validate_hidden(name: str, hidden: Any) -> None:
    if hidden not in SIZING_MODES:
        parse_hidden_sizes(hidden)


@dataclass(frozen=True)
class NetworkSettings(SettingsGroup):
    hidden: str = setting(
        "64",
        "hidden layer sizes: 30, 30x20, 0 for no hidden layer, auto, grow or prune",
        "SIZES",
        normalize=format_hidden_sizes,
        check=_validate_hidden,
        factor=True,
    )
    activation: str = setting(
        "relu",
        "hidden activation: threshold, piecewise-linear[:gain], sigmoid[:slope], tanh, gaussian[:width], linear, relu, "
        "silu or lateral[:winners]; a list such as tanh,relu sets one per layer",
        "NAME",
        factor=True,
    )
    output: str | None = setting(
        None, "output activation; by default softmax for classification and linear for regression", "NAME"
    )
    bias: bool = setting(True, "add a bias to each neuron", parse=bool)
    init: str = setting(
        "auto",
        "weight initialization: small, unit, fan-in, glorot, he, normal, nguyen-widrow, zeros, or r for uniform ±r",
        "NAME",
    )
    dropout: float = setting(
        0.0, "dropout probability of the hidden units", "RATE", parse=float, check=validate_fraction, factor=True
    )
    winners: int | None = setting(
        None,
        "apply lateral inhibition to the outputs, keeping this many of the largest",
        "COUNT",
        parse=int,
        check=create_integer_validator(1),
    )
    per_sample: bool = setting(False, "scale each sample to [0, 1] by its own range", parse=bool)

    @property
    def is_resizing(self) -> bool:
        """Whether training grows or prunes the hidden layer."""
        return self.hidden in RESIZING_MODES
