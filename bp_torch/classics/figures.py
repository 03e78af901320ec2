"""Figures of the networks trained on the classic tasks."""

from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from bp_torch.nn.predictor import Predictor
from bp_torch.runs.inference import compute_outputs
from bp_torch.runs.logging.figures import create_subplots
from bp_torch.runs.split import Split

MAX_LABELED_WEIGHTS = 120


def plot_weight_matrices(net: Any) -> Figure:
    """Plot each layer's weights as a heatmap, with one row per neuron and the bias in the last column."""
    figure, subplots = create_subplots(1, len(net.layers), 5, 3.6)
    for layer_number, (axes, layer) in enumerate(zip(subplots, net.layers, strict=True), 1):
        weights = layer.weight.detach().numpy()
        neuron_count, input_count = weights.shape
        column_labels = [str(number) for number in range(1, input_count + 1)]
        if layer.bias is not None:
            weights = np.column_stack([weights, layer.bias.detach().numpy()])
            column_labels.append("bias")
        max_magnitude = np.abs(weights).max() or 1
        figure.colorbar(axes.imshow(weights, cmap="RdBu_r", vmin=-max_magnitude, vmax=max_magnitude, aspect="auto"))
        axes.set(title=f"layer {layer_number}", xlabel="input", ylabel="neuron")
        if weights.size <= MAX_LABELED_WEIGHTS:
            axes.set_xticks(range(len(column_labels)), column_labels)
            axes.set_yticks(range(neuron_count), [str(number) for number in range(1, neuron_count + 1)])
            for (row, column), weight in np.ndenumerate(weights):
                color = "white" if abs(weight) > 0.6 * max_magnitude else "black"
                axes.text(column, row, f"{weight:.1f}", ha="center", va="center", color=color, fontsize=8)
    return figure


def plot_decision_regions(predictor: Predictor, samples: Split) -> Figure:
    """Plot the score of class 1 over the plane of the two inputs, with `samples` on top."""
    figure, (axes,) = create_subplots(1, 1, 5, 4)
    low, high, resolution = -0.5, 1.5, 120
    coordinates = torch.linspace(low, high, resolution)
    outputs = compute_outputs(predictor, torch.cartesian_prod(coordinates, coordinates))
    scores = outputs[:, 1].view(resolution, resolution).T.numpy()
    heatmap = axes.imshow(scores, origin="lower", extent=(low, high, low, high), cmap="RdBu_r", vmin=0, vmax=1)
    figure.colorbar(heatmap, label="score for class 1")
    x1, x2 = samples.inputs.T.numpy()
    axes.scatter(x1, x2, c=samples.targets.numpy(), cmap="RdBu_r", s=140, edgecolors="white", linewidths=2)
    axes.set(xlabel="x1", ylabel="x2", title="decision regions")
    return figure


def plot_sine_fit(predictor: Predictor, samples: Split) -> Figure:
    """Plot the network against sin x, beyond the training range to show that it does not extrapolate."""
    figure, (axes,) = create_subplots(1, 1, 6, 3.8)
    x = torch.linspace(-4.5, 4.5, 300)[:, None]
    axes.plot(x, x.sin(), ":", color="gray", label="sin x")
    axes.plot(samples.inputs, samples.targets, ".", label="samples")
    axes.plot(x, compute_outputs(predictor, x), label="network")
    axes.set(xlabel="x")
    axes.legend()
    return figure
