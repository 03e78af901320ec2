"""Selection of the networks that inference runs: those of the `model` option, and the pretrained ones for the rest."""

import copy
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from bp_torch.errors import require
from bp_torch.nn.serialization import load
from bp_torch.noise.models.denoiser import ImpulseDenoiser
from bp_torch.noise.models.detector import Detector
from bp_torch.noise.models.pretrained import load_network
from bp_torch.pretrained import load_by_name_or_path


class Networks(NamedTuple):
    """The networks for inference on one device. A pretrained network is loaded on first use."""

    device: torch.device
    overrides: dict[str, Any]  # the networks that replace pretrained ones, by name

    @classmethod
    def from_model(cls, model: Any, required_name: str, device: torch.device) -> "Networks":
        """Take the networks of a module, a `Run`, a path or a pretrained name, which must include `required_name`."""
        if isinstance(model, str | Path):
            description = str(model)
            module = load(model) if Path(model).exists() else load_by_name_or_path(model)
        else:
            description = f"of type {type(model).__name__}"
            module = getattr(model, "model", model)
        networks = list_networks(module)
        require(
            required_name in networks,
            f"model {description} has no {required_name}; expected a run of `train noise`"
            + (", or a noise-detector or denoiser model" if required_name == "detector" else ""),
        )
        # Copies, so that the caller's modules keep their device and dtype.
        return cls(device, {name: copy.deepcopy(net).float().to(device) for name, net in networks.items()})

    @property
    def uses_refiner(self) -> bool:
        """Whether the refiners were trained on the output of this detector, or of the one that it started from."""
        return not self.replaces_only_detector or self.overrides["detector"].refinable

    @property
    def replaces_only_detector(self) -> bool:
        """Whether the detector is the caller's, while the refiners are the pretrained ones."""
        return "detector" in self.overrides and "refiner" not in self.overrides

    def get_network(self, name: str) -> Any:
        """Return the network called `name`, such as "color-refiner"."""
        return self.overrides[name] if name in self.overrides else load_network(name, self.device)


def list_networks(module: Any) -> dict[str, nn.Module]:
    """Return the denoising networks in `module` by name. A model of another kind has none."""
    module = getattr(module, "_orig_mod", module)  # the module that `torch.compile` has wrapped
    if isinstance(module, Detector):
        return {"detector": module}
    if isinstance(module, ImpulseDenoiser):
        return {name.replace("_", "-"): child for name, child in module.named_children()}
    if not isinstance(module, nn.ModuleDict):
        return {}
    expected_types = {"detector": Detector, "ensemble": nn.Module}
    return {name: child for name, child in module.items() if isinstance(child, expected_types.get(name, ()))}
