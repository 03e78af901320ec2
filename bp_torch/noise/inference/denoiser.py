"""The denoising pipeline for an array or a tensor: detection, false-positive tests, refinement and restoration."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bp_torch.devices import disable_autocast, resolve_device
from bp_torch.errors import require, validate_choice
from bp_torch.io.image_layout import may_be_stack, resolve_layout, validate_color_channels
from bp_torch.noise.inference.arrays import (
    ImageBuffers,
    broadcast_mask,
    get_color_channels,
    list_image_indices,
    to_numpy,
)
from bp_torch.noise.inference.detection import Detection, run_detector
from bp_torch.noise.inference.false_positives import get_false_positive_reason
from bp_torch.noise.inference.networks import Networks
from bp_torch.noise.inference.quantization import quantize_repaired_values
from bp_torch.noise.inference.refinement import refine_detection
from bp_torch.noise.inference.restoration import interpolate_tiles, restore_unknown_values
from bp_torch.noise.inference.sensors import find_photon_count_limit, is_bayer_mosaic
from bp_torch.noise.inference.value_range import ValueRange
from bp_torch.noise.models.decisions import DEFAULT_THRESHOLD
from bp_torch.noise.models.initial_estimate import PROBABILITY_SCALE
from bp_torch.settings import validate_setting_names

METHODS = ("learned", "ensemble", "bdnd")


class DenoiseResult(NamedTuple):
    """The output of a `Denoiser`. `denoised` and `noise_mask` have the type and shape of the input."""

    denoised: Any
    noise_mask: Any
    skip_reasons: list[str]  # why images in the input were left unchanged


class Denoiser(NamedTuple):
    """A denoising method with its options, which `noise.repair` documents."""

    method: str
    networks: Networks
    threshold: float = DEFAULT_THRESHOLD
    only: str | None = None
    peak: float | None = None
    protect: Any = None
    mask: Any = None
    force: bool = False

    @classmethod
    def from_options(
        cls, method: str = "learned", image: Any = None, *, model: Any = None, device: Any = None, **options: Any
    ) -> "Denoiser":
        """Validate the options and load `model`. A tensor `image` supplies the default device."""
        validate_choice("method", method, METHODS)
        validate_setting_names(options, ("threshold", "only", "peak", "protect", "mask", "force"))
        if device is not None:
            device = resolve_device(device)
        elif isinstance(image, Tensor):
            device = image.device
        else:
            device = torch.device("cpu")
        if method == "bdnd":
            require(model is None, "method 'bdnd' takes no model; omit model, or choose another method")
            require("threshold" not in options, "method 'bdnd' takes no threshold; omit it, or choose another method")

        if model is None:
            networks = Networks(device, overrides={})
        else:
            networks = Networks.from_model(model, "detector" if method == "learned" else "ensemble", device)
        denoiser = cls(method, networks, **options)
        require(0 < denoiser.threshold < 1, f"threshold must be between 0 and 1, exclusive, got {denoiser.threshold}")
        if denoiser.peak is not None:
            require(0 < denoiser.peak < np.inf, f"peak must be positive and finite, got {denoiser.peak}")
        if denoiser.only is not None:
            validate_choice("only", denoiser.only, ("bright", "dark"))
        return denoiser

    def process_image(self, image: Any, restore: bool = True) -> DenoiseResult:
        """Denoise an array or a tensor. With `restore=False`, only the result's noise mask is valid."""
        pixels = to_numpy(image)
        is_tensor = isinstance(image, Tensor)
        layout = resolve_layout(pixels, is_tensor)
        if may_be_stack(pixels, layout):  # noise decorrelates the channels, so only torchvision's convention decides
            validate_color_channels(pixels, is_color=is_tensor)
        result = self.process_array(pixels, layout.channels_last, restore)
        if not is_tensor:
            return result
        denoised = torch.from_numpy(result.denoised).to(image) if restore else image
        return DenoiseResult(denoised, torch.from_numpy(result.noise_mask).to(image.device), result.skip_reasons)

    def process_array(self, pixels: np.ndarray, channels_last: bool, restore: bool) -> DenoiseResult:
        """Denoise each image in an array of shape (..., H, W, C) if `channels_last`, and otherwise (..., H, W)."""
        result = DenoiseResult(pixels.copy(), np.zeros(pixels.shape, bool), skip_reasons=[])
        user_mask = broadcast_mask("mask", self.mask, pixels.shape, channels_last)
        protected_mask = broadcast_mask("protect", self.protect, pixels.shape, channels_last)
        arrays = (pixels, result.denoised, result.noise_mask, user_mask, protected_mask)
        all_buffers = ImageBuffers(*(get_color_channels(array, channels_last) for array in arrays))
        value_range = ValueRange.from_pixels(all_buffers.pixels, self.peak)

        for index in list_image_indices(all_buffers.pixels.shape):
            for buffers in self._split_bayer_planes(all_buffers.select_view(index), value_range):
                with disable_autocast():
                    reason = self._process_buffers(buffers, value_range, restore)
                if reason is None:
                    continue
                message = f"the flagged pixels look like image content: {reason}"
                if message not in result.skip_reasons:
                    result.skip_reasons.append(message)
        return result

    def _split_bayer_planes(self, buffers: ImageBuffers, value_range: ValueRange) -> list[ImageBuffers]:
        """Return the four color planes of a raw mosaic, or any other image as a single item."""
        if self.method != "learned" or len(buffers.pixels) > 1 or not is_bayer_mosaic(buffers.pixels[0], value_range):
            return [buffers]
        return [buffers.select_view(np.s_[:, row::2, column::2]) for row in (0, 1) for column in (0, 1)]

    def _process_buffers(self, buffers: ImageBuffers, value_range: ValueRange, restore: bool) -> str | None:
        """Denoise one image in place. If its detections are false positives, skip it and return the reason."""
        if self.method == "learned" and self.mask is None and buffers.pixels[0].size == 1:
            return None  # a single pixel has no neighbor to compare with
        detection = self._detect_impulses(buffers, value_range)

        has_photon_counts = False
        # A protected area is the caller's statement of where the content is, so it disables these tests.
        if detection is not None and not self.force and not buffers.protected_mask.any():
            had_detections = buffers.noise_mask.any()
            has_photon_counts = _unflag_photon_counts(buffers)
            if not has_photon_counts:
                reason = get_false_positive_reason(buffers.pixels, buffers.noise_mask, value_range)
                if reason:
                    buffers.noise_mask[:] = False
                    return reason
            elif had_detections and not buffers.noise_mask.any():
                return "they have the Poisson statistics of photon counts"

        probabilities: np.ndarray | None
        if detection is not None and self.networks.uses_refiner and not has_photon_counts:
            probabilities = refine_detection(buffers, detection, value_range, self.threshold, self.networks)
            del detection  # free an image-sized array before restoration
            if restore:
                restore_unknown_values(
                    buffers, probabilities > PROBABILITY_SCALE / 2, probabilities, value_range, self.networks
                )
        elif restore and self.method == "learned":
            probabilities = None if detection is None else detection.probabilities
            restore_unknown_values(buffers, _compute_unknown_mask(buffers), probabilities, value_range, self.networks)
        elif restore:
            _restore_with_median_filter(buffers)
        self._postprocess_buffers(buffers, value_range)
        return None

    def _detect_impulses(self, buffers: ImageBuffers, value_range: ValueRange) -> Detection | None:
        """Write `buffers.noise_mask`. Only the learned detector returns probabilities."""
        if self.mask is not None:
            buffers.noise_mask[:] = buffers.user_mask
            return None
        if self.method == "learned":
            return run_detector(self.networks.get_network("detector"), buffers, value_range, self.threshold)

        from bp_torch.noise.baselines import bdnd, ensemble  # deferred, because they import Numba

        for channel, noise_mask in zip(buffers.pixels, buffers.noise_mask, strict=True):
            intensities = (255 * value_range.normalize(channel)).round().astype(np.uint8)
            if self.method == "ensemble":
                classifier = self.networks.get_network("ensemble")
                noise_mask[:] = ensemble.predict_noise_mask(classifier, intensities, self.threshold)
            else:
                noise_mask[:] = bdnd.detect_two_pass(intensities)
        return None

    def _postprocess_buffers(self, buffers: ImageBuffers, value_range: ValueRange) -> None:
        """Quantize the repaired values of a quantized image, and revert the values that must not change."""
        # Computed before unflagging, because an impulse that is kept must still not be used to estimate its neighbors.
        unknown_mask = _compute_unknown_mask(buffers)
        self._unflag_excluded_values(buffers, unknown_mask, value_range)
        if self.method == "learned":
            for index, channel in enumerate(buffers.pixels):
                known_mask = ~unknown_mask[index]
                quantize_repaired_values(channel, known_mask, buffers.denoised[index], buffers.noise_mask[index])
        np.copyto(buffers.denoised, buffers.pixels, where=~buffers.noise_mask)

    def _unflag_excluded_values(self, buffers: ImageBuffers, unknown_mask: np.ndarray, value_range: ValueRange) -> None:
        """Remove non-finite values, and those that `protect` or `only` excludes, from the noise mask."""
        noise_mask = buffers.noise_mask
        if self.mask is None and buffers.pixels.dtype.kind == "f":  # only the `mask` option can flag NaN
            noise_mask &= np.isfinite(buffers.pixels)
        noise_mask[buffers.protected_mask] = False
        if self.only is None:
            return
        for slices, estimates in interpolate_tiles(buffers.pixels, unknown_mask, value_range):
            bright_mask = value_range.normalize(buffers.pixels[slices]) > estimates
            noise_mask[slices] &= bright_mask if self.only == "bright" else ~bright_mask


def _unflag_photon_counts(buffers: ImageBuffers) -> bool:
    """If the image holds photon counts, keep only its hot pixels in the noise mask and return True."""
    limits = [find_photon_count_limit(channel) for channel in buffers.pixels]
    if None in limits:
        return False
    for channel, noise_mask, limit in zip(buffers.pixels, buffers.noise_mask, limits, strict=True):
        noise_mask &= channel > limit
    return True


def _compute_unknown_mask(buffers: ImageBuffers) -> np.ndarray:
    """Return a mask of the values that carry no signal: impulses, NaN and infinities."""
    unknown_mask = ~np.isfinite(buffers.pixels)
    unknown_mask |= buffers.noise_mask
    return unknown_mask


def _restore_with_median_filter(buffers: ImageBuffers) -> None:
    """Replace the flagged values using Ng & Ma's filter."""
    from bp_torch.noise.baselines.bdnd import apply_median_filter  # deferred, because it imports Numba

    unknown_mask = _compute_unknown_mask(buffers)
    for index, noise_mask in enumerate(buffers.noise_mask):
        medians = apply_median_filter(buffers.pixels[index], unknown_mask[index])[noise_mask]
        if buffers.pixels.dtype.kind != "f":
            medians = medians.round()
        buffers.denoised[index][noise_mask] = medians
