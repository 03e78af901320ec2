"""A network's residuals and their Jacobian in float64, as Levenberg-Marquardt requires them.

Samples lie along the last axis here, so v, y and δ have the shape (neurons, samples). Every operation then works on
long contiguous rows, which is twice as fast for narrow layers, and the derivatives by one weight are one row of Jᵀ.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from bp_torch.engines.base import Samples
from bp_torch.engines.least_squares.standardization import Standardization
from bp_torch.engines.stack import StackEngine
from bp_torch.nn.activations import Softmax
from bp_torch.optim.levenberg_marquardt import NormalEquations

CPU_CHUNK_ELEMENTS = 1 << 21  # Jacobian elements per chunk: 16 MB, about the size of a CPU's last-level cache
GPU_CHUNK_ELEMENTS = 1 << 25
MIN_CHUNK_RESIDUALS = 512  # with fewer, accumulating into JᵀJ takes longer than the multiplications
ROWS_PER_BLOCK = 64  # approximate number of rows of JᵀJ that one matrix product computes
MAX_BLOCKS = 16


class SampleChunk(NamedTuple):
    """A range of standardized samples."""

    x: Tensor  # (inputs, samples)
    t: Tensor  # (outputs, samples)
    sqrt_weights: Tensor | None  # (samples,): factors on the residuals, so that their squares have the sample weights


class ForwardPass(NamedTuple):
    """The signals of every layer for one chunk."""

    chunk: SampleChunk
    v: list[Tensor]
    y: list[Tensor]
    residuals: Tensor  # e = t − o, times `chunk.sqrt_weights`


class JacobianBuffer:
    """[J e]ᵀ for one chunk, of shape (weights + 1, outputs·samples), with cached views, since slicing is slow."""

    def __init__(self, engine: StackEngine, gram: Tensor, sample_count: int) -> None:
        row_count = len(gram)
        output_count = engine.sizes[-1]
        self.unit_errors = torch.eye(output_count).to(gram)[:, :, None]  # column k is an error of 1 at output k only
        rows = gram.new_empty(row_count, output_count, sample_count)
        *parameter_rows, self.residuals = rows.split([*engine.parameter_sizes, 1])
        derivatives = [
            flat_rows.view(*shape, output_count, sample_count)
            for flat_rows, shape in zip(parameter_rows, engine.parameter_shapes, strict=True)
        ]
        # For each layer, ∂o/∂W is (neurons, inputs, outputs, samples) and ∂o/∂b is (neurons, outputs, samples).
        self.weight_derivatives = derivatives[::2] if engine.has_biases else derivatives
        self.bias_derivatives = derivatives[1::2] if engine.has_biases else []

        # `gram` is symmetric, so it is computed in blocks of rows that each end at the diagonal.
        rows = rows.flatten(1)
        block_count = min(math.ceil(row_count / ROWS_PER_BLOCK), MAX_BLOCKS)
        boundaries = [row_count * index // block_count for index in range(block_count + 1)]
        self.block_operands = [
            (gram[start:end, :end], rows[start:end], rows[:end].T) for start, end in pairwise(boundaries)
        ]


def compute_jacobian(buffer: JacobianBuffer, engine: StackEngine, W: list[Tensor], forward_pass: ForwardPass) -> None:
    """Write J = ∂o/∂w and the residuals of one chunk to `buffer`.

    Back-propagating an error of 1 at output k only gives δ = ∂oₖ/∂v, and then ∂oₖ/∂w = δ·x, as for a gradient.
    All outputs are back-propagated at once, so δ has the shape (neurons, outputs, samples).
    """
    chunk, v, y, residuals = forward_pass
    buffer.residuals.copy_(residuals)

    output_activation = engine.activations[-1]
    if isinstance(output_activation, Softmax):
        # Softmax has δ = y·(error − Σⱼ errorⱼ·yⱼ). With an error of 1 at k and 0 elsewhere, that sum is yₖ.
        delta = output_activation.multiply_jacobian(buffer.unit_errors, y[-1][:, None], y[-1])
    else:
        delta = buffer.unit_errors * output_activation.prime(v[-1], y[-1])
    if chunk.sqrt_weights is not None:
        delta *= chunk.sqrt_weights
    for n in reversed(range(len(W))):
        inputs = chunk.x if n == 0 else y[n - 1]
        if engine.has_biases:
            buffer.bias_derivatives[n].copy_(delta)
        torch.mul(delta.unsqueeze(1), inputs.unsqueeze(1), out=buffer.weight_derivatives[n])
        if n > 0:
            errors = torch.mm(W[n].T, delta.flatten(1)).view(-1, *residuals.shape)
            delta = errors.mul_(engine.activations[n - 1].prime(v[n - 1], y[n - 1]).unsqueeze(1))


class LeastSquaresProblem:
    """The squared error of a network on standardized samples.

    The Jacobian is computed one chunk of samples at a time, so its memory does not grow with the sample count.
    """

    def __init__(self, engine: StackEngine, samples: Samples, standardization: Standardization) -> None:
        self.engine = engine
        self.standardization = standardization
        self.samples = samples
        self.has_sample_weights = bool((samples.weights != 1).any())
        output_count = engine.sizes[-1]
        self.residual_count = int(samples.weights.count_nonzero()) * output_count

        weight_count = sum(engine.parameter_sizes)
        self.weights = samples.weights.new_zeros(weight_count, dtype=torch.float64)
        self.W, self.b = [], []  # views of `self.weights`
        for layer in engine.split_layers(self.weights[None]):
            self.W.append(layer.W[0])
            self.b.append(self.weights.new_zeros(1) if layer.b is None else layer.b.T)

        elements_per_chunk = CPU_CHUNK_ELEMENTS if self.weights.is_cpu else GPU_CHUNK_ELEMENTS
        residuals_per_chunk = max(elements_per_chunk // weight_count, MIN_CHUNK_RESIDUALS)
        self.chunk_size = min(max(residuals_per_chunk // output_count, 1), len(samples))
        self.chunk_starts = range(0, len(samples), self.chunk_size)
        last_chunk_size = len(samples) - self.chunk_starts[-1]

        self.gram = self.weights.new_empty(weight_count + 1, weight_count + 1)  # [J e]ᵀ·[J e]
        self.curvature = self.gram[:-1, :-1]  # JᵀJ
        self.negative_gradient = self.gram[-1, :-1]  # Jᵀe
        self.buffers = {size: JacobianBuffer(engine, self.gram, size) for size in {self.chunk_size, last_chunk_size}}

        # Each step starts at the last trial weights of the previous one, so the most recent forward pass is cached.
        self._cached_start = 0
        self._cached_chunk = self._load_chunk(0)
        self._cached_weights: Tensor | None = None
        self._cached_pass: ForwardPass | None = None

    def compute_error(self, weights: Tensor) -> float:
        """Return ½·eᵀe, the sum of the samples' errors E."""
        chunk_residuals = (self._run_forward_pass(weights, start).residuals.view(-1) for start in self.chunk_starts)
        return 0.5 * sum(e.dot(e).item() for e in chunk_residuals)

    def compute_sample_errors(self, weights: Tensor) -> Tensor:
        """Return the error E of each sample."""
        chunk_residuals = (self._run_forward_pass(weights, start).residuals for start in self.chunk_starts)
        return 0.5 * torch.cat([e.square().sum(0) for e in chunk_residuals])

    def linearize(self, weights: Tensor) -> NormalEquations:
        """Return JᵀJ, Jᵀe and ½·eᵀe, which all come from the Gram matrix of [J e]."""
        self.gram.zero_()
        for start in reversed(self.chunk_starts):  # `compute_error` left the last chunk's forward pass in the cache
            forward_pass = self._run_forward_pass(weights, start)
            buffer = self.buffers[forward_pass.residuals.shape[1]]
            compute_jacobian(buffer, self.engine, self.W, forward_pass)
            for gram_block, left, right in buffer.block_operands:
                gram_block.addmm_(left, right)
        return NormalEquations(self.curvature, self.negative_gradient, 0.5 * self.gram[-1, -1].item())

    def _load_chunk(self, start: int) -> SampleChunk:
        inputs, targets, sample_weights = self.samples.get_batch(slice(start, start + self.chunk_size))
        sqrt_weights = sample_weights.double().sqrt() if self.has_sample_weights else None
        x = self.standardization.transform_inputs(inputs)
        t = self.standardization.transform_targets(targets)
        return SampleChunk(x.T.contiguous(), t.T.contiguous(), sqrt_weights)

    def _run_forward_pass(self, weights: Tensor, start: int) -> ForwardPass:
        """Return the forward pass of the chunk that begins at sample `start`, from the cache if possible."""
        if self._cached_pass and weights is self._cached_weights and start == self._cached_start:
            return self._cached_pass
        if start != self._cached_start:
            self._cached_start, self._cached_chunk = start, self._load_chunk(start)
        chunk = self._cached_chunk
        self.weights.copy_(weights)
        v, y = [], [chunk.x]
        for W, b, activation in zip(self.W, self.b, self.engine.activations, strict=True):
            v.append(torch.addmm(b, W, y[-1]))
            y.append(v[-1].softmax(0) if isinstance(activation, Softmax) else activation.forward(v[-1]))
        residuals = chunk.t - y[-1]
        if chunk.sqrt_weights is not None:
            residuals *= chunk.sqrt_weights
        self._cached_weights, self._cached_pass = weights, ForwardPass(chunk, v, y[1:], residuals)
        return self._cached_pass
