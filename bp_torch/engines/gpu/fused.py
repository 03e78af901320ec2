"""The `fused` engine: `tensor` with each step in three launches of the kernels in `fused_kernels.py`."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from bp_torch.engines.base import Algorithm, State
from bp_torch.engines.gpu.launching import (
    count_warps,
    get_padded_size,
    get_triton_unsupported_reason,
    select_device,
    supports_dependent_launch,
)
from bp_torch.engines.gpu.tiling import select_tiling
from bp_torch.engines.tensor import BatchChunk, TensorEngine, TrainingState
from bp_torch.nn.activations import Linear

# Beyond these limits the matrix products take longer than the launches, and cuBLAS is faster.
MAX_BATCH_SIZE = 4096
MAX_MULTIPLICATIONS = 2e9  # weights × batch size; this also keeps the kernels' offsets within 32 bits
MAX_OUTPUT_COUNT = 8192  # one program holds a sample's whole output layer

# Limits on the layers that `compute_sample_deltas` takes.
MAX_SAMPLE_WEIGHTS = 16_384  # padded weights, which one program holds in registers
MAX_SAMPLE_WEIGHT_LOADS = 1 << 22  # padded weights × batch size, since each sample's program loads them
MAX_LAYERS_PER_KERNEL = 4  # a kernel has code for each of its layers, so compile time grows with them

# The number of warps of `compute_sample_deltas` follows from the number of elements that a program holds.
ELEMENTS_PER_WARP = 4096
ELEMENTS_PER_OUTPUT = 16  # an output neuron's temporaries count as this many weights
MAX_WARPS = 8


class FusedEngine(TensorEngine):
    name = "fused"

    def __init__(self, net: Any, algorithm: Algorithm) -> None:
        super().__init__(net, algorithm)
        self.first_fused_index = self._find_first_fused_layer()
        self.tiling = select_tiling(algorithm.batch_size * sum(self.parameter_sizes))
        overlap = supports_dependent_launch(net.layers[0].weight.device) and self.tiling.overlaps_launches
        self.launch_options = {"OVERLAP": overlap, "enable_fp_fusion": True}
        if overlap:
            self.launch_options["launch_pdl"] = True

    @classmethod
    def get_unsupported_reason(cls, net: Any, algorithm: Algorithm) -> str | None:
        if reason := super().get_unsupported_reason(net, algorithm) or get_triton_unsupported_reason(net):
            return reason
        dtype, batch_size = net.layers[0].weight.dtype, algorithm.batch_size
        if dtype != torch.float32:
            return f"it needs float32, not {dtype}"
        multiplication_count = batch_size * sum(w.numel() for w in net.parameters())
        if (
            batch_size > MAX_BATCH_SIZE
            or multiplication_count > MAX_MULTIPLICATIONS
            or net.sizes[-1] > MAX_OUTPUT_COUNT
        ):
            return f"batch_size={batch_size} with sizes={net.sizes} is too large for its kernels"
        return None

    def _count_sample_weights(self, first_fused_index: int) -> int:
        """Return the number of padded weights in the layers after `first_fused_index`."""
        padded_sizes = [get_padded_size(size) for size in self.sizes[first_fused_index + 1 :]]
        return sum(input_count * neuron_count for input_count, neuron_count in pairwise(padded_sizes))

    def _find_first_fused_layer(self) -> int:
        """Return the index of the layer at which `compute_sample_deltas` starts: the first whose successors fit."""
        max_weight_count = min(MAX_SAMPLE_WEIGHTS, MAX_SAMPLE_WEIGHT_LOADS // self.algorithm.batch_size)
        first_fused_index = max(len(self.activations) - MAX_LAYERS_PER_KERNEL, 0)
        while self._count_sample_weights(first_fused_index) > max_weight_count:
            first_fused_index += 1
        return first_fused_index

    def train_chunk(self, training: TrainingState, chunk: BatchChunk) -> Tensor:
        errors = torch.empty_like(chunk.sample_weights)
        layers, rule_states = self._build_layers(training.state)
        batch_starts = range(0, errors.shape[1], self.algorithm.batch_size)
        with select_device(errors.device):
            for batch_index, start in enumerate(batch_starts):
                rows = slice(start, start + self.algorithm.batch_size)
                batch = BatchChunk(chunk.x[:, rows], chunk.t[:, rows], chunk.sample_weights[:, rows])
                layers[0] = layers[0]._replace(x=batch.x, x_stride=_get_network_stride(batch.x))
                self._compute_deltas(layers, training, batch, batch_index, errors[:, rows])
                self._update_weights(layers, rule_states, training, batch, batch_index)
        training.state["step"].add_(len(batch_starts))
        return errors

    def _build_layers(self, state: State) -> tuple[list[Any], list[tuple[Tensor, ...]]]:
        """Return the kernels' `Layer` arguments with new activation buffers, and each layer's update rule state."""
        from triton.language import constexpr

        from bp_torch.engines.gpu.formulas import compile_formula
        from bp_torch.engines.gpu.fused_kernels import Layer

        weights, layers, x = state["weights"], [], None  # `train_chunk` sets the first layer's x for each batch
        for index, parameters in enumerate(self.split_layers(weights)):
            network_count, neuron_count, input_count = parameters.W.shape
            y, delta = (weights.new_empty(network_count, self.algorithm.batch_size, neuron_count) for _ in range(2))
            activation = self.activations[index]
            is_output = index == len(self.activations) - 1
            formulas = Linear if is_output else type(activation)  # `compute_output_delta` activates the output
            layer = Layer(
                x=x,
                x_stride=None if x is None else _get_network_stride(x),
                w=parameters.W,
                w_stride=_get_network_stride(weights),
                y=y,
                delta=delta,
                y_stride=_get_network_stride(y),
                N=input_count,
                H=neuron_count,
                activation_parameter=float(activation.parameter),
                INDEX=constexpr(index if self.dropout else 0),
                PADDED_H=constexpr(get_padded_size(neuron_count)),
                HAS_BIASES=constexpr(int(self.has_biases)),
                PHI=compile_formula(formulas.function),
                PHI_PRIME=compile_formula(formulas.derivative),
            )
            layers.append(layer)
            x = y
        state_layers = [self.split_layers(state[name]) for name in self.rule.State._fields]
        return layers, [tuple(field[index].W for field in state_layers) for index in range(len(layers))]

    def _compute_deltas(
        self, layers: list[Any], training: TrainingState, batch: BatchChunk, batch_index: int, errors: Tensor
    ) -> None:
        """Launch equations (1) to (3), and write each sample's E to `errors`."""
        from bp_torch.engines.gpu import fused_kernels as kernels
        from bp_torch.engines.gpu.formulas import get_output_constants

        (M, B), batch_size, loss = errors.shape, self.algorithm.batch_size, self.algorithm.loss
        dropout_arguments = (training.seeds, training.state["step"], batch_index, self.dropout)

        for layer in layers[: self.first_fused_index]:
            tile = self.tiling.outputs.shrink_to(batch_size, layer.H, layer.N)
            kernels.compute_outputs[M, *tile.count_tiles(B, layer.H)](
                layer, B, *dropout_arguments, **tile.get_arguments(layer.N), **self.launch_options
            )

        layer = layers[self.first_fused_index]
        tile = self.tiling.partial_sums.shrink_to(batch_size, layer.H, layer.N)
        slice_length = tile.choose_slice_length(batch_size, layer.H, layer.N)
        slice_count = math.ceil(layer.N / slice_length)
        partial_sums = errors.new_empty(M, slice_count, B, layer.H)
        kernels.compute_partial_sums[M * slice_count, *tile.count_tiles(B, layer.H)](
            layer, B, partial_sums, slice_count, **tile.get_arguments(slice_length), **self.launch_options
        )

        element_count = max(self._count_sample_weights(self.first_fused_index), ELEMENTS_PER_OUTPUT * self.sizes[-1])
        warp_count = min(count_warps(element_count, ELEMENTS_PER_WARP), MAX_WARPS)
        kernels.compute_sample_deltas[M, B](
            tuple(layers[self.first_fused_index :]), B, partial_sums, slice_count,
            batch.t, batch.sample_weights, errors, errors.stride(0), 1.0 if self.algorithm.sum_gradients else 1 / B,
            *dropout_arguments, loss.parameter, **get_output_constants(self.activations[-1], loss),
            num_warps=warp_count, **self.launch_options,
        )  # fmt: skip

        for index in range(self.first_fused_index, 0, -1):
            layer = layers[index]
            tile = self.tiling.hidden_deltas.shrink_to(batch_size, layer.N, layer.H)
            kernels.compute_hidden_deltas[M, *tile.count_tiles(B, layer.N)](
                layer, B, layers[index - 1].delta, **tile.get_arguments(layer.H), **self.launch_options
            )

    def _update_weights(
        self, layers: list[Any], rule_states: list[Any], training: TrainingState, batch: BatchChunk, batch_index: int
    ) -> None:
        """Launch equation (4)."""
        from bp_torch.engines.gpu import fused_kernels as kernels
        from bp_torch.engines.gpu.formulas import compile_formula

        (M, B), batch_size = batch.sample_weights.shape, self.algorithm.batch_size
        tile = self.tiling.update.shrink_to(max(self.sizes[1:]), max(self.sizes[:-1]), batch_size)
        for start in range(0, len(layers), MAX_LAYERS_PER_KERNEL):
            group, tile_count = slice(start, start + MAX_LAYERS_PER_KERNEL), 0
            for layer in layers[group]:
                row_tile_count, column_tile_count = tile.count_tiles(layer.H, layer.N)
                tile_count += row_tile_count * (column_tile_count + self.has_biases)
            kernels.update_layers[(M * tile_count,)](
                tuple(layers[group]), tuple(rule_states[group]), B, training.hyperparameters, training.state["step"],
                batch_index, tile_count, compile_formula(self.rule.update),
                **tile.get_arguments(batch_size), **self.launch_options,
            )  # fmt: skip


def _get_network_stride(stacked: Tensor) -> int:
    """Return the stride between networks. For a single one it is 0, which lets Triton assume aligned loads."""
    return stacked.stride(0) if len(stacked) > 1 else 0
