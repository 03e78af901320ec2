"""Start a single network from a trained one, for `--finetune`."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from bp_torch.errors import require
from bp_torch.nn.mlp import MLP
from bp_torch.nn.predictor import Predictor
from bp_torch.nn.settings import NetworkSettings
from bp_torch.settings import format_flag

# These scale the task's defaults. A full schedule would overwrite much of what the weights have learned.
LR_FACTOR = 0.3
EPOCH_FACTOR = 0.1
MIN_EPOCHS = 10
FIXED_SETTINGS = (*NetworkSettings.get_flag_specs(), "code", "preset")  # the base model determines these


def validate_base_model(base_model: Any, schema_class: type, overrides: Mapping[str, Any], expected: str) -> Predictor:
    """Return `base_model` if it is a usable `Predictor` with that kind of schema, which `expected` describes."""
    source = f"--finetune {overrides['finetune']}"
    is_compatible = isinstance(base_model, Predictor) and isinstance(base_model.metadata.schema, schema_class)
    require(is_compatible, f"{source} is a model for another kind of data; expected {expected}")
    require(not base_model.metadata.unusable_reason, f"{source} is unusable because its training failed")
    for name in FIXED_SETTINGS:
        require(name not in overrides, f"{format_flag(name)} conflicts with {source}, which determines it; omit it")
    return base_model


def get_finetuning_defaults(base_model: Predictor, task_defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that describe the network of `base_model`, and a shorter, slower schedule."""
    net = base_model.net
    require(isinstance(net, MLP), f"--finetune expects a feed-forward network, got a {type(net).__name__}")
    activation_names = [getattr(layer.activation, "name", "linear") for layer in net.layers]
    hidden_names = activation_names[:-1]
    return {
        "hidden": net.sizes[1:-1] or 0,
        "activation": ",".join(hidden_names) if len(set(hidden_names)) > 1 else activation_names[0],
        "output": activation_names[-1],
        "dropout": net.dropout,
        "code": base_model.code,
        "lr": round(LR_FACTOR * task_defaults["lr"], 6),
        "epochs": max(int(EPOCH_FACTOR * task_defaults["epochs"]), MIN_EPOCHS),
    }


def copy_for_classes(base_model: Predictor, classes: Sequence[Any] | None, seed: int) -> Predictor:
    """Return a copy of `base_model` that predicts `classes`. A class that it already has keeps its output weights."""
    if classes == base_model.classes:
        return copy.deepcopy(base_model)
    assert classes is not None and base_model.classes is not None
    require(base_model.code == "one-hot", f"--finetune cannot change the classes of a {base_model.code} output code")

    base_net = base_model.net
    net = MLP(**copy.deepcopy(base_net.config()) | {"sizes": [*base_net.sizes[:-1], len(classes)], "seed": seed})
    for layer, base_layer in zip(net.layers[:-1], base_net.layers[:-1], strict=True):
        layer.load_state_dict(base_layer.state_dict())
    base_indices = {str(label): index for index, label in enumerate(base_model.classes)}
    with torch.no_grad():
        for parameter, base_parameter in zip(
            net.layers[-1].parameters(), base_net.layers[-1].parameters(), strict=True
        ):
            for index, label in enumerate(map(str, classes)):
                parameter[index] = base_parameter[base_indices[label]] if label in base_indices else 0

    options: dict[str, Any] = base_model.config() | {
        "net": net,
        "classes": classes,
        "source": copy.copy(base_model.metadata),
    }
    predictor = Predictor(**options)
    predictor.set_scaling({"input_mean": base_model.input_mean, "input_scale": base_model.input_scale})
    return predictor
