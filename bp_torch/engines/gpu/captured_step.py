"""Replay the training step of an arbitrary module as a CUDA graph."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from bp_torch.engines.gpu import graph
from bp_torch.engines.gpu.self_test import disable_engine, disabled_engines

# A capture costs several eager steps, so rare batch shapes are not captured.
EAGER_STEPS_BEFORE_CAPTURE = 8


class StepGraph(NamedTuple):
    batch_tensors: list[Tensor]  # its input buffers
    loss: Tensor  # its output buffer
    replay: Callable[[], object]


class CapturedStep:
    """Wraps `train_step(batch) -> loss`, where a batch is a tuple of tensors, with one graph for each batch shape."""

    def __init__(self, train_step: Callable[[Any], Tensor], device: torch.device) -> None:
        self.train_step = train_step
        self.device = device
        self.graphs: dict[tuple[torch.Size, ...], StepGraph] = {}
        self.eager_step_counts: Counter[tuple[torch.Size, ...]] = Counter()
        self.has_replayed = False

    def __call__(self, batch: Any) -> Tensor:
        tensors = tree_leaves(batch)
        shapes = tuple(tensor.shape for tensor in tensors)
        if step_graph := self.graphs.get(shapes):
            for buffer, tensor in zip(step_graph.batch_tensors, tensors, strict=True):
                buffer.copy_(tensor)
            step_graph.replay()
            self.has_replayed = True
            return step_graph.loss.clone()
        self.eager_step_counts[shapes] += 1
        if self.eager_step_counts[shapes] < EAGER_STEPS_BEFORE_CAPTURE or CapturedStep in disabled_engines:
            return self.train_step(batch)
        return self._train_and_capture(tree_map(torch.clone, batch), shapes)

    def _train_and_capture(self, batch: Any, shapes: tuple[torch.Size, ...]) -> Tensor:
        """Take the step eagerly as the warm-up, then capture it, which does not run it. Return the eager loss."""
        losses: list[Tensor] = []

        def run_step() -> None:
            losses.append(self.train_step(batch))

        try:
            replay = graph.capture_graph(run_step, warm_up=run_step, device=self.device)
            self.graphs[shapes] = StepGraph(tree_leaves(batch), losses[1], replay)
        except Exception as error:
            if not losses:  # the eager step failed, not the capture
                raise
            disable_engine(CapturedStep, "the CUDA graph", error, "each kernel is launched separately")
        return losses[0]
