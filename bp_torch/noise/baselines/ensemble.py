"""The thesis's strong classifier: a 3-3-1 network on the votes of three BDND windows."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch

from bp_torch.errors import require
from bp_torch.nn.mlp import MLP
from bp_torch.nn.output_codes import create_class_codes
from bp_torch.noise.baselines.bdnd import suspects
from bp_torch.noise.corruption import corrupt
from bp_torch.training.fit import fit
from bp_torch.training.history import History

WINDOW_SIDES = (7, 11, 21)
MAJORITY_COUNT = 2  # of the three windows
SAMPLE_COUNT = 120  # ten for each weight

# Each combination of a density and an `m` corrupts the top-left crop of one image, and the samples come from those.
DENSITIES = (0.1, 0.3, 0.5, 0.7, 0.9)
NOISE_RANGE_WIDTHS = (1, 30)  # the noise model's `m`
CROP_SIDE = 128


def compute_votes(channel: np.ndarray) -> np.ndarray:
    """Return an (H, W, 3) boolean array of whether each window classifies the pixel as noise."""
    return np.stack([suspects(channel, window) for window in WINDOW_SIDES], axis=-1)


def _collect_candidate_samples(images: Sequence[np.ndarray], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the votes (n, 3) and labels (n,) of the pixels that the majority vote classifies correctly."""
    inputs = []
    labels = []
    for index, (density, m) in enumerate(product(DENSITIES, NOISE_RANGE_WIDTHS)):
        image = images[index % len(images)]
        noisy, noise_mask = corrupt(image[:CROP_SIDE, :CROP_SIDE], density, m=m, seed=rng)
        votes = compute_votes(noisy)
        majority_vote = np.count_nonzero(votes, axis=-1) >= MAJORITY_COUNT
        correct_mask = majority_vote == noise_mask
        inputs.append(votes[correct_mask])
        labels.append(noise_mask[correct_mask])
    return np.concatenate(inputs), np.concatenate(labels)


def select_samples(images: Sequence[np.ndarray], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return class-balanced votes and labels, from pixels that the majority vote classifies correctly.

    Every label therefore equals the majority vote, so that is the only function that the network can learn.
    """
    rng = np.random.default_rng(seed)
    inputs, labels = _collect_candidate_samples(images, rng)
    signal_indices = np.flatnonzero(~labels)
    noise_indices = np.flatnonzero(labels)
    class_size = SAMPLE_COUNT // 2
    require(
        min(len(signal_indices), len(noise_indices)) >= class_size,
        f"the images give {len(signal_indices)} signal and {len(noise_indices)} noise samples for the ensemble, "
        f"expected at least {class_size} of each; use larger images with more detail",
    )

    selected_signal = rng.choice(signal_indices, class_size, replace=False)
    selected_noise = rng.choice(noise_indices, class_size, replace=False)
    selected_indices = np.concatenate([selected_signal, selected_noise])
    return inputs[selected_indices], labels[selected_indices]


def train_ensemble(
    images: Sequence[np.ndarray], seed: int = 0, device: torch.device | None = None
) -> tuple[MLP, History]:
    """Train the 3-3-1 network on samples from clean (H, W) uint8 images."""
    net = MLP([3, 3, 1], init="unit", seed=seed).to(device)
    inputs, labels = select_samples(images, seed)
    history = fit(
        net, inputs, labels, lr=0.5, momentum=0.5, batch_size=1, error="rms", goal=1e-3, epochs=500, seed=seed
    )
    if history.stopped == "interrupted":
        raise KeyboardInterrupt
    return net, history


@torch.no_grad()
def predict_noise_mask(net: MLP, channel: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    """Evaluate the network once on the eight vote patterns, and use the result as a lookup table for the pixels."""
    patterns = create_class_codes(8, "binary").to(net.layers[0].weight)  # (8, 3): 000, 001, … 111
    is_noise_pattern = net(patterns)[:, 0] >= threshold
    bit_weights = np.array([4, 2, 1], np.uint8)
    pattern_indices = compute_votes(channel) @ bit_weights
    return is_noise_pattern.cpu().numpy()[pattern_indices]
