"""Wraps the `tensor` or `fused` engine, and replays each chunk of batches as a CUDA graph, which costs one launch."""

import gc
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bp_torch.engines.base import Samples
from bp_torch.engines.gpu.launching import get_dot_precision
from bp_torch.engines.gpu.self_test import assert_close, disable_engine, disabled_engines
from bp_torch.engines.tensor import BatchChunk, TensorEngine, TrainingState

# Captured graphs outlive their engine, so that a repeated `fit` does not capture again. These limits bound their
# memory. Each graph also holds a chunk of samples, of at most `MAX_CHUNK_ELEMENTS`.
MAX_CACHED_WORKSPACES = 4
MAX_CACHED_ELEMENTS = 1 << 22  # in a cached workspace's weights and in one batch of its activations
MAX_WORKSPACE_GRAPHS = 3


def capture_graph(
    function: Callable[[], object], warm_up: Callable[[], object], device: torch.device
) -> Callable[[], object]:
    """Capture `function`, and return a callable that replays it. `warm_up` runs first, to initialize the libraries."""
    with torch.cuda.device(device):
        main_stream, side_stream, graph = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side_stream.wait_stream(main_stream)
        was_gc_enabled = gc.isenabled()
        gc.disable()  # freeing an old graph would invalidate the capture
        try:
            with torch.cuda.stream(side_stream):
                warm_up()
                with torch.cuda.graph(graph, stream=side_stream, capture_error_mode="thread_local"):
                    function()
        finally:
            main_stream.wait_stream(side_stream)
            if was_gc_enabled:
                gc.enable()
    return graph.replay


class Graph(NamedTuple):
    chunk: BatchChunk  # its input buffers
    errors: Tensor  # its output buffer
    replay: Callable[[], object]


@dataclass
class Workspace:
    """The static buffers of one training configuration, and the graphs that were captured on them."""

    training: TrainingState | None = None
    graphs: dict[int, Graph] = field(default_factory=dict)  # by chunk length, since an epoch's last chunk is shorter


@lru_cache(MAX_CACHED_WORKSPACES)
def get_cached_workspace(key: tuple[object, ...]) -> Workspace:
    """Return the workspace for `key`, which is empty on the first call."""
    return Workspace()


class GraphEngine(TensorEngine):
    """Inherits `TensorEngine.run`, and replays the launches of `eager_engine.train_chunk`.

    A graph reads and writes fixed addresses, so the networks and each chunk of samples are copied to static buffers.
    """

    def __init__(self, net: nn.Module, eager_engine: TensorEngine) -> None:
        super().__init__(net, eager_engine.algorithm)
        self.eager_engine = eager_engine
        self.name = eager_engine.name
        self.workspace = Workspace()
        self.workspace_key: tuple[object, ...] = ()

    def create_working_copy(self, training: TrainingState) -> TrainingState:
        key = self._build_workspace_key(training)
        if key != self.workspace_key:
            weights = training.state["weights"]
            element_count = weights.numel() + len(weights) * self.algorithm.batch_size * sum(self.sizes)
            self.workspace = get_cached_workspace(key) if element_count <= MAX_CACHED_ELEMENTS else Workspace()
            self.workspace_key = key
        if self.workspace.training is None:
            self.workspace.training = training.clone()
        else:
            self.workspace.training.copy_from(training)
        return self.workspace.training

    def _build_workspace_key(self, training: TrainingState) -> tuple[object, ...]:
        """Return everything that a captured graph depends on. Threads do not share buffers."""
        weights = training.state["weights"]
        architecture = (tuple(self.sizes), repr(self.activations), self.has_biases, self.dropout)
        algorithm = (self.name, repr(self.algorithm), training.has_l2, training.has_l1)
        modes = (get_dot_precision(), torch.is_autocast_enabled(), torch.is_inference_mode_enabled())
        return architecture, algorithm, modes, len(weights), weights.device, weights.dtype, threading.get_ident()

    def train_samples(self, training: TrainingState, samples: Samples, order: Tensor) -> Tensor:
        graphs, chunk_length = self.workspace.graphs, order.shape[1]
        if chunk_length not in graphs and GraphEngine not in disabled_engines:
            if len(graphs) == MAX_WORKSPACE_GRAPHS:
                graphs.clear()
            chunk, initial_state = BatchChunk.allocate(samples, order).gather(samples, order), training.clone()
            try:
                graphs[chunk_length] = self._capture_and_verify(training, chunk)
            except Exception as error:  # an old driver, too little memory and a wrong result share one fallback
                disable_engine(GraphEngine, "the CUDA graph", error, "each kernel is launched separately")
            training.copy_from(initial_state)
        if chunk_length not in graphs:
            return self.eager_engine.train_samples(training, samples, order)
        graph = graphs[chunk_length]
        graph.chunk.gather(samples, order)
        graph.replay()
        self.has_replayed_graphs = True
        return graph.errors

    def _capture_and_verify(self, training: TrainingState, chunk: BatchChunk) -> Graph:
        """Capture a graph, and check its first replay, which modifies `training`, against eager launches."""
        expected = training.clone()
        errors, expected_errors = torch.empty_like(chunk.sample_weights), torch.empty_like(chunk.sample_weights)
        replay = capture_graph(
            function=lambda: errors.copy_(self.eager_engine.train_chunk(training, chunk)),
            warm_up=lambda: expected_errors.copy_(self.eager_engine.train_chunk(expected, chunk)),
            device=errors.device,
        )
        initial_weights = training.state["weights"].clone()
        replay()
        assert_close("weights", training.state["weights"], expected.state["weights"], initial_weights)
        assert_close("errors", errors, expected_errors)
        return Graph(chunk, errors, replay)
