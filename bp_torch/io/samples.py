"""Apply a transform by torchvision's v2 convention: it changes the images of a sample, and passes the rest through."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten


def transform_sample(transform: Callable[[Any], Any], sample: Any) -> Any:
    """Apply `transform` to an image, or to the images in nested tuples, lists and dictionaries.

    The images are the Pillow images, and torchvision's `Image` and `Video` tensors, which keep their type. If there are
    none, the image is the first plain tensor or array with two or more dimensions.
    """
    leaves, structure = tree_flatten(sample)
    image_indices = [index for index, leaf in enumerate(leaves) if is_typed_image(leaf)]
    if not image_indices:
        image_indices = [index for index, leaf in enumerate(leaves) if _is_plain_image(leaf)][:1]
    if not image_indices:  # such as nested lists of numbers, or an invalid input
        return transform(sample)

    for index in image_indices:
        image = leaves[index]
        leaves[index] = transform(image)
        if _is_tv_tensor(image, "TVTensor") and leaves[index].ndim >= 2:  # a feature vector is no longer an image
            leaves[index] = leaves[index].as_subclass(type(image))
    return tree_unflatten(leaves, structure)


def is_typed_image(value: Any) -> bool:
    return isinstance(value, Image.Image) or _is_tv_tensor(value, "Image") or _is_tv_tensor(value, "Video")


def _is_plain_image(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray) and value.ndim >= 2 and not _is_tv_tensor(value, "TVTensor")


def _is_tv_tensor(value: Any, class_name: str) -> bool:
    # Importing torchvision takes seconds, and no instance of its classes can exist before it is imported.
    tv_tensors = sys.modules.get("torchvision.tv_tensors")
    return tv_tensors is not None and isinstance(value, getattr(tv_tensors, class_name))
