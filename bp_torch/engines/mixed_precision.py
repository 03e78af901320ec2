"""Apply a caller's autocast to the forward passes of a training loop that runs inside it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.devices import AUTOCAST_DEVICE_TYPES
from bp_torch.engines.base import State
from bp_torch.engines.stack import get_unsupported_reason
from bp_torch.errors import require

SCALER_STATE_KEYS = {"scaler.scale": "scale", "scaler.growth_tracker": "_growth_tracker"}  # ours: `GradScaler`'s


class MixedPrecision:
    """Records the autocast that is active at construction. A plain MLP ignores it, as on the other engines."""

    def __init__(self, net: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.optimizer = optimizer
        self.device_type = next(net.parameters()).device.type
        self.dtype: torch.dtype | None = None
        is_enabled = self.device_type in AUTOCAST_DEVICE_TYPES and torch.is_autocast_enabled(self.device_type)
        if is_enabled and get_unsupported_reason(net):
            self.dtype = torch.get_autocast_dtype(self.device_type)

        self.scaler = None
        if self.dtype == torch.float16:  # small gradients underflow in float16 unless the loss is scaled
            require(
                not isinstance(optimizer, torch.optim.LBFGS),
                "optimizer LBFGS does not support the loss scaling that a float16 autocast needs; use bfloat16",
            )
            self.scaler = torch.amp.GradScaler(self.device_type)

    def autocast(self) -> AbstractContextManager[Any]:
        """Return the context of a forward pass. Its cache is off, since it would keep the weights of the first step."""
        if self.dtype is None:
            return nullcontext()
        return torch.autocast(self.device_type, self.dtype, cache_enabled=False)

    def step(self, compute_loss: Callable[[], Tensor]) -> None:
        """Take one optimizer step on the gradient of `compute_loss()`."""

        def closure() -> Tensor:  # L-BFGS calls it several times per step
            self.optimizer.zero_grad()
            loss = compute_loss()
            (self.scaler.scale(loss) if self.scaler else loss).backward()
            return loss

        if self.scaler is None:
            self.optimizer.step(closure)  # type: ignore[arg-type]
        else:
            closure()
            self.scaler.step(self.optimizer)
            self.scaler.update()

    def copy_state(self) -> State:
        """Return the loss scale and its counter, if the loss is scaled."""
        if self.scaler is None:
            return {}
        values = self.scaler.state_dict()
        return {key: torch.tensor(values[name]) for key, name in SCALER_STATE_KEYS.items()}

    def load_state(self, state: State) -> None:
        if self.scaler:
            values = {name: state[key].item() for key, name in SCALER_STATE_KEYS.items() if key in state}
            self.scaler.load_state_dict(self.scaler.state_dict() | values)
