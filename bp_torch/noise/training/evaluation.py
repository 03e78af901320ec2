"""Evaluation of each detection method on test images."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import nn

from bp_torch.noise.api import detect, repair
from bp_torch.noise.corruption import corrupt
from bp_torch.noise.inference.denoiser import METHODS
from bp_torch.runs.logging.summary import format_count
from bp_torch.runs.task import EvaluationResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DENSITIES = np.array([0.0, 0.1, 0.3, 0.5, 0.7, 0.9])
NOISE_RANGE_WIDTHS = (30, 10, 1)  # the noise model's `m` for successive test images


class ErrorRates(NamedTuple):
    """Detection errors as fractions of all pixels, for each of `DENSITIES`."""

    false_negatives: np.ndarray
    false_positives: np.ndarray

    def compute_mean(self) -> float:
        """Compute the total error rate, averaged over the nonzero densities."""
        return float((self.false_negatives + self.false_positives)[DENSITIES > 0].mean())


def evaluate_detector(
    model: nn.Module, images: Sequence[np.ndarray], device: torch.device, with_figures: bool
) -> EvaluationResult:
    """Add noise to the clean `images`, and score the detector of `model` beside the baselines."""
    error_rates = compute_error_rates(model, images, device)
    mean_rates = {method: rates.compute_mean() for method, rates in error_rates.items()}
    metrics = {"test_accuracy": 1 - mean_rates["learned"]}
    for method, rate in mean_rates.items():
        metrics[f"wrong_{method}"] = rate
    rates_text = ", ".join(f"{method} {rate:.2%}" for method, rate in mean_rates.items())
    summary = f"Misclassified pixels on {format_count(len(images), 'test image')}: {rates_text}."
    figures = {}
    if with_figures:
        figures["mistakes"] = plot_error_rates(error_rates)
        figures["repairs"] = plot_denoising_examples(model, images[-1])
    return EvaluationResult(metrics, [summary], figures=figures)


def compute_error_rates(model: nn.Module, images: Sequence[np.ndarray], device: torch.device) -> dict[str, ErrorRates]:
    """Compute each method's error rates, averaged over the clean `images`."""
    rates_by_method = {method: ErrorRates(np.zeros(len(DENSITIES)), np.zeros(len(DENSITIES))) for method in METHODS}
    for density_index, density in enumerate(DENSITIES):
        for image_index, clean in enumerate(images):
            range_width = NOISE_RANGE_WIDTHS[image_index % len(NOISE_RANGE_WIDTHS)]
            noisy, true_mask = corrupt(clean, float(density), m=range_width, seed=image_index)
            for method, rates in rates_by_method.items():
                predicted_mask = detect(noisy, method, model=_select_model(method, model), device=device, force=True)
                rates.false_negatives[density_index] += (true_mask & ~predicted_mask).mean() / len(images)
                rates.false_positives[density_index] += (predicted_mask & ~true_mask).mean() / len(images)
    return rates_by_method


def plot_error_rates(rates_by_method: Mapping[str, ErrorRates]) -> "Figure":
    """Plot each method's false negatives and false positives against the noise density."""
    from bp_torch.runs.logging.figures import create_subplots  # deferred, because it imports Matplotlib

    figure, (left_axes, right_axes) = create_subplots(1, 2)
    for method, rates in rates_by_method.items():
        left_axes.plot(100 * DENSITIES, 100 * rates.false_negatives, "o-", label=method)
        right_axes.plot(100 * DENSITIES, 100 * rates.false_positives, "o-", label=method)
    for axes, title in ((left_axes, "false negatives"), (right_axes, "false positives")):
        axes.set(title=title, xlabel="density, %", ylabel="% of all pixels")
        axes.legend()
    return figure


def plot_denoising_examples(model: nn.Module, clean: np.ndarray) -> "Figure":
    """Plot one row for each method: the noisy image, its noise map and the denoised image."""
    from bp_torch.runs.logging.figures import create_subplots

    noisy, _ = corrupt(clean, 0.5, m=10)
    panels = []
    for method in METHODS:
        denoised, noise_mask = repair(noisy, method, model=_select_model(method, model), force=True)
        panels += [("noisy", noisy), (f"noise map: {method}", 255 * noise_mask), (f"denoised: {method}", denoised)]
    figure, all_axes = create_subplots(len(METHODS), 3, 3, 3.2)
    for axes, (title, image) in zip(all_axes, panels, strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=255)
        axes.set_title(title)
        axes.axis("off")
    return figure


def _select_model(method: str, model: nn.Module) -> nn.Module | None:
    """Return the `model` option for `method`. BDND accepts none, and only a run's model has an ensemble."""
    has_ensemble = isinstance(model, nn.ModuleDict)
    return model if method == "learned" or (method == "ensemble" and has_ensemble) else None
