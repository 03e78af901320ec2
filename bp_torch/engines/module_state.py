"""Convert between a `State` and the tensors of an arbitrary module and its optimizer.

The state holds the module's tensors under "net.NAME", and the optimizer's under "optimizer.INDEX.NAME".
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.engines.base import State


def copy_module_tensors(net: nn.Module) -> State:
    return {f"net.{name}": tensor.detach().clone() for name, tensor in _get_named_tensors(net)}


@torch.no_grad()
def load_module_tensors(state: State, net: nn.Module) -> None:
    for name, tensor in _get_named_tensors(net):
        tensor.copy_(state[f"net.{name}"])


def copy_optimizer_tensors(optimizer: torch.optim.Optimizer) -> State:
    tensors = {}
    for index, parameter_state in optimizer.state_dict()["state"].items():
        for name, value in parameter_state.items():
            if isinstance(value, Tensor):
                tensors[f"optimizer.{index}.{name}"] = value.clone()
    return tensors


def load_optimizer_tensors(
    state: State, optimizer: torch.optim.Optimizer, defaults: dict[int, dict[str, Any]] | None = None
) -> None:
    """Replace the optimizer's state. `defaults` supplies, by parameter index, the entries that `state` lacks."""
    optimizer_state = copy.deepcopy(defaults or {})
    for key, tensor in state.items():
        if key.startswith("optimizer."):
            _, index, name = key.split(".", 2)
            optimizer_state.setdefault(int(index), {})[name] = tensor.clone()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": optimizer_state})


def _get_named_tensors(net: nn.Module) -> list[tuple[str, Tensor]]:
    return [*net.named_parameters(), *net.named_buffers()]
