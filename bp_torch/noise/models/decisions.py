"""The rules that combine the networks' outputs. Both the `ImpulseDenoiser` module and tiled inference apply them.

A value is *unknown* if it carries no signal: an impulse replaced it, or it is *missing* (NaN or part of a dead line).
The restorer estimates unknown values. A smeared impulse retains some signal, so there the refiner's estimate is final.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import max_pool2d

from bp_torch.noise.models.execution import select_branch
from bp_torch.noise.models.initial_estimate import CANDIDATE_THRESHOLD, InitialEstimate
from bp_torch.noise.models.refiner import Refiner, RefinerOutput

DEFAULT_THRESHOLD = 0.5  # the noise probability from which a value is flagged
MAX_SPARSE_DENSITY = 0.04  # fraction of values that are candidate impulses
MAX_UNCERTAIN_FRACTION = 0.0002  # of the values; up to this fraction, dense noise skips the refiner
MIN_EXPECTED_ERROR = 10 / 255  # in dense noise, a value whose expected error reaches this is flagged
CONFIDENT_LOGIT = 2.2  # a probability of 90%
MIN_PEAK_CORRECTION = 0.3  # the smallest correction at the center of a wide impulse, as a fraction of white
# A value with probability 1 / 1.2 = 83% or more is fully replaced; otherwise pepper on white would leave gray pixels.
BLEND_GAIN = 1.2


class RefinementPlan(NamedTuple):
    """Boolean properties of each whole image, which broadcast to (N, C, H, W)."""

    is_sparse: Tensor
    needs_refiner: Tensor


class Refinement(NamedTuple):
    """The final detection in a batch. Each tensor is (N, C, H, W)."""

    noise_mask: Tensor
    repaired: Tensor  # the refiner's repair, which is valid under `noise_mask`
    unknown_probabilities: Tensor  # the restorer replaces that repair where these exceed 0.5


def plan_refinement(compute_fraction_above: Callable[[float], Tensor]) -> RefinementPlan:
    """Classify each image's noise, given the fraction of its detector probabilities that exceed a value."""
    is_sparse = compute_fraction_above(CANDIDATE_THRESHOLD) < MAX_SPARSE_DENSITY
    uncertain_fraction = compute_fraction_above(0.1) - compute_fraction_above(0.9)
    # The refiner does not improve a confident detection of dense noise. Wide impulses can appear sparse.
    return RefinementPlan(is_sparse, needs_refiner=is_sparse | (uncertain_fraction > MAX_UNCERTAIN_FRACTION))


def refine_estimate(
    refiner: Refiner,
    initial: InitialEstimate,
    plan: RefinementPlan,
    threshold: float = DEFAULT_THRESHOLD,
    missing_mask: Tensor | None = None,
) -> Refinement:
    """Decide which values are noise, and repair them with the refiner's estimates."""
    refined = select_branch(
        plan.needs_refiner, lambda: refiner(initial), lambda: RefinerOutput.from_initial_estimate(initial)
    )
    logits = select_branch(plan.is_sparse, lambda: _combine_sparse_logits(initial, refined), lambda: refined.logits)
    probabilities = logits.sigmoid()
    smeared_mask = refined.smear_logits > 0
    if missing_mask is not None:
        probabilities = torch.where(missing_mask, 1, probabilities)
        smeared_mask = smeared_mask & ~missing_mask

    noise_mask = probabilities >= threshold
    repaired = blend_estimates(initial.noisy, refined.estimates, probabilities)
    if threshold <= DEFAULT_THRESHOLD:  # a higher threshold requests fewer changes
        # In dense noise, uncertain values with large deviations cause much of the error.
        expected_corrections = probabilities * (refined.estimates - initial.noisy)
        repaired = torch.where(noise_mask, repaired, initial.noisy + expected_corrections)
        noise_mask = noise_mask | (~plan.is_sparse & (expected_corrections.abs() >= MIN_EXPECTED_ERROR))
    return Refinement(noise_mask, repaired, unknown_probabilities=torch.where(smeared_mask, 0, probabilities))


def blend_estimates[Array: (Tensor, NDArray)](noisy: Array, estimates: Array, probabilities: Array) -> Array:
    """Interpolate from `noisy` to `estimates`, with a weight proportional to the probability and at least 0.5."""
    return noisy + (BLEND_GAIN * probabilities).clip(0.5, 1.0) * (estimates - noisy)


def _combine_sparse_logits(initial: InitialEstimate, refined: RefinerOutput) -> Tensor:
    """Combine the detector's and the refiner's logits conservatively, for sparse noise.

    There the refiner can misclassify fine detail as smeared impulses, and hot pixels as highlights. Where the detector
    flagged a value, the two logits are averaged. Elsewhere the refiner's logit is used only if it is confident, or
    within two pixels of a large correction.
    """
    detector_logits = initial.logits
    corrections = refined.logits.sigmoid() * (refined.estimates - initial.noisy).abs()
    local_max_correction = max_pool2d(corrections.amax(1, keepdim=True), 5, stride=1, padding=2)
    accepted_mask = (local_max_correction >= MIN_PEAK_CORRECTION) | (refined.logits >= CONFIDENT_LOGIT)
    unflagged_logits = torch.where(accepted_mask, refined.logits, detector_logits)
    return torch.where(detector_logits >= 0, (detector_logits + refined.logits) / 2, unflagged_logits)
