"""Detection and removal of impulse noise in tensors, arrays and Pillow images."""

import warnings
from typing import Any

import numpy as np
from PIL import Image

from bp_torch.io.samples import transform_sample
from bp_torch.noise.inference.denoiser import Denoiser, DenoiseResult
from bp_torch.noise.io.rewrite import transform_pillow_image


def detect(image: Any, method: str = "learned", **options: Any) -> Any:
    """Detect impulse noise.

    Args:
        image: A Pillow image, a tensor or an array, as for `repair`.
        method: `"learned"`, `"ensemble"` or `"bdnd"`, as for `repair`.
        **options: The options of `repair`.

    Returns:
        The boolean noise map, which is True for each value that a repair may change.

    Raises:
        InputError: If the image or an option is invalid.
    """
    result = _run_denoiser(image, method, options, restore=False)
    _warn_about_skipped_images(result.skip_reasons)
    return result.noise_mask


def denoise(image: Any, *targets: Any, method: str = "learned", **options: Any) -> Any:
    """Remove impulse noise. Values that are not flagged as noise are unchanged.

    It is also a transform for torchvision's `Compose`: labels, masks and boxes are passed through.

    Args:
        image: A Pillow image, a tensor or an array, as for `repair`; or a tuple, list or dictionary that holds images
            and targets. As in torchvision, its images are the Pillow images and `tv_tensors.Image`s or, if there are
            none, the first plain tensor or array with two or more dimensions.
        *targets: The rest of a sample, such as a label. A single string is `method`.
        method: `"learned"`, `"ensemble"` or `"bdnd"`, as for `repair`.
        **options: The options of `repair`.

    Returns:
        The denoised image, with the type, shape and dtype of `image`. With `targets`, the tuple `(image, *targets)`.

    Raises:
        InputError: If the image or an option is invalid.
    """
    if len(targets) == 1 and isinstance(targets[0], str):
        method, targets = targets[0], ()
    skip_reasons = []

    def denoise_image(sample_image: Any) -> Any:
        result = _run_denoiser(sample_image, method, options, restore=True)
        skip_reasons.extend(result.skip_reasons)
        return result.denoised

    denoised = transform_sample(denoise_image, (image, *targets) if targets else image)
    _warn_about_skipped_images(skip_reasons)
    return denoised


def repair(image: Any, method: str = "learned", **options: Any) -> tuple[Any, Any]:
    """Remove impulse noise, and return the noise map together with the denoised image.

    Args:
        image: A Pillow image, a tensor of shape `(..., H, W)`, or an array of shape `(H, W)` or `(H, W, C)`. Three
            channels are denoised jointly as colors. The last of an array's two or four channels is alpha, and is
            unchanged.
        method: `"learned"` for the pretrained networks, `"ensemble"` for the thesis's 3-3-1 network, or `"bdnd"` for
            Ng & Ma's detector. The last two restore with Ng & Ma's median filter.
        **options: The keyword arguments below.

    Keyword Args:
        threshold (float): The noise probability from which a value is flagged; 0.5 by default. In dense noise, a
            value far from its estimate is flagged at a lower probability, unless `threshold` is above 0.5.
        only (str): `"bright"` or `"dark"`, to flag impulses of that polarity only.
        protect (array or tensor): A boolean mask that is True where no value may be flagged.
        mask (array or tensor): A noise map to use instead of detection. Only this option can flag NaN.
        force (bool): Denoise even if the flagged pixels look like image content. By default such an image is returned
            unchanged, with a warning.
        peak (float): The pixel value of white. By default it is inferred from the image.
        model (Run, Module, str or Path): A run of `train noise`, a `noise-detector` or `denoiser` module, or the path
            of either. Its networks replace the pretrained ones.
        device (str or torch.device): The device for inference. By default the tensor's device, or the CPU.

    Returns:
        The denoised image and the boolean noise map, both with the type and shape of `image`. The noise map of a
        Pillow image is an array without the alpha channel.

    Raises:
        InputError: If the image or an option is invalid.
    """
    result = _run_denoiser(image, method, options, restore=True)
    _warn_about_skipped_images(result.skip_reasons)
    return result.denoised, result.noise_mask


def _run_denoiser(image: Any, method: str, options: dict[str, Any], restore: bool) -> DenoiseResult:
    denoiser = Denoiser.from_options(method, image, **options)
    if isinstance(image, Image.Image):
        return _process_pillow_image(denoiser, image, restore)
    return denoiser.process_image(image, restore)


def _warn_about_skipped_images(skip_reasons: list[str]) -> None:
    """Warn the caller of the public function that calls this one."""
    for reason in skip_reasons:
        warnings.warn(f"An image is unchanged because {reason}; pass force=True to denoise it", stacklevel=3)


def _process_pillow_image(denoiser: Denoiser, image: Image.Image, restore: bool) -> DenoiseResult:
    """Process a Pillow image. Its masks are arrays of shape (H, W), or (H, W, C) for the displayed colors."""
    results = []

    def denoise_channels(channels: np.ndarray, orientation: int) -> np.ndarray:
        mask = _to_channels_first(denoiser.mask, len(channels))
        protect = _to_channels_first(denoiser.protect, len(channels))
        channels_first_denoiser = denoiser._replace(mask=mask, protect=protect)
        result = channels_first_denoiser.process_array(channels, channels_last=False, restore=restore)
        results.append(result)
        return result.denoised

    denoised = transform_pillow_image(image, denoise_channels)
    _, noise_mask, skip_reasons = results[0]
    noise_mask = noise_mask[0] if len(noise_mask) == 1 else noise_mask.transpose(1, 2, 0)
    return DenoiseResult(denoised, noise_mask, skip_reasons)


def _to_channels_first(mask: Any, channel_count: int) -> Any:
    """Convert an (H, W, C) mask to (channel_count, H, W), and return any other mask as it is."""
    return np.asarray(mask).transpose(2, 0, 1)[:channel_count] if np.ndim(mask) == 3 else mask
