"""The base trainer of the tasks that train a convolutional network on synthetic batches."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from bp_torch.engines.module_state import load_module_tensors
from bp_torch.errors import require
from bp_torch.optim.muon import Muon
from bp_torch.runs.task import TrainingInfo
from bp_torch.training.batch_loop import BatchLoop, BatchLoopConfig, move_batch
from bp_torch.training.diagnostics import compute_gradient_rms
from bp_torch.training.fit import Callback
from bp_torch.training.history import History
from bp_torch.training.settings import FitSettings
from bp_torch.training.synthetic import compute_learning_rate, generate_batches

STEPS_PER_EPOCH = 10


class SyntheticTrainer(ABC):
    """Implements `Trainer`, except for `evaluate`. It trains the submodule of `model` named `submodule_name`."""

    supports_graphs: ClassVar[bool] = False  # whether `compute_loss` can be captured in a CUDA graph

    def __init__(
        self, model: nn.Module, submodule_name: str, info: TrainingInfo, settings: FitSettings, resume: History | None
    ) -> None:
        require(settings.epochs >= 1, f"epochs must be at least 1, got {settings.epochs}")
        self.model, self.submodule_name, self.info = model, submodule_name, info
        self.net = model.get_submodule(submodule_name).to(info.device)
        self.probe_batch = move_batch(self.generate_batch(np.random.default_rng(settings.seed)), info.device)
        self.untrained_loss = self.compute_loss(self.net, self.probe_batch).item()

        step_count = settings.epochs * STEPS_PER_EPOCH
        config = BatchLoopConfig(
            load_batches=partial(generate_batches, self.generate_batch, seed=settings.seed),
            compute_loss=partial(self.compute_loss, self.net),
            compute_learning_rate=partial(compute_learning_rate, step_count=step_count),
            step_count=step_count,
            steps_per_epoch=STEPS_PER_EPOCH,
            seed=settings.seed,
            use_graphs=self.supports_graphs and settings.graphs,
        )
        self.loop = BatchLoop(self.net, Muon(self.net.parameters()), config, resume)

    @abstractmethod
    def generate_batch(self, rng: Generator) -> Any:
        """Generate one batch from `rng`."""

    @abstractmethod
    def compute_loss(self, net: Any, batch: Any) -> Tensor:
        """Return the loss of `net` on a batch that is on its device."""

    @abstractmethod
    def get_monitored_weights(self) -> dict[str, Tensor]:
        """Return the weights whose gradient RMS is logged to TensorBoard, by name."""

    @property
    def history(self) -> History:
        return self.loop.history

    def train(self, callbacks: Sequence[Callback]) -> History:
        return self.loop.run(callbacks)

    def refit(self) -> None:  # noqa: B027
        """Keep the trained network: generated data has no held-out samples to add."""

    def compute_diagnostics(self, epochs: int) -> dict[str, float]:
        diagnostics = {"rate": self.loop.config.compute_learning_rate(max(epochs * STEPS_PER_EPOCH - 1, 0))}
        weights = self.get_monitored_weights()
        with torch.enable_grad():
            gradient_rms = compute_gradient_rms(self.compute_loss(self.net, self.probe_batch), list(weights.values()))
        for name, rms in zip(weights, gradient_rms, strict=True):
            diagnostics[f"size of gradient, {name}"] = rms
        return diagnostics

    def copy_latest_model(self) -> nn.Module:
        latest_model = copy.deepcopy(self.model)
        load_module_tensors(self.loop.state, latest_model.get_submodule(self.submodule_name))
        return latest_model

    @torch.no_grad()
    def compute_r2(self, model: nn.Module) -> float:
        net = copy.deepcopy(model.get_submodule(self.submodule_name)).to(self.info.device)
        return 1 - self.compute_loss(net, self.probe_batch).item() / self.untrained_loss

    def compute_untrained_error(self) -> float:
        return self.untrained_loss
