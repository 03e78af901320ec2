"""Loading and random cropping of the photographs from which training images are generated."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from PIL import Image

IMAGE_SIDE = 256  # of every synthetic image

# scikit-image's CC0 and public-domain photographs, with their relative sampling frequencies.
PHOTO_WEIGHTS = {
    "astronaut": 5,
    "camera": 5,
    "coffee": 4,
    "chelsea": 2,
    "rocket": 3,
    "brick": 2,
    "grass": 1,
    "gravel": 1,
    "cell": 1,
    "retina": 1,
    "hubble_deep_field": 1,
    "text": 1,
}


def load_skimage_photos(names: Sequence[str] = tuple(PHOTO_WEIGHTS)) -> list[np.ndarray]:
    """Load (H, W) uint8 photographs. Each is repeated by its weight, cycling through its luma and its channels."""
    import skimage.data

    photos = []
    for name in names:
        photo = Image.fromarray(getattr(skimage.data, name)())
        channels = [np.asarray(channel) for channel in (photo.convert("L"), *photo.split())]
        for index in range(PHOTO_WEIGHTS[name]):
            photos.append(channels[index % len(channels)])
    return photos


def sample_photo_crop(photos: Sequence[np.ndarray], rng: Generator) -> np.ndarray:
    """Return a random square crop: at its original scale, downscaled and possibly rotated, or upscaled to be soft."""
    photo = Image.fromarray(photos[int(rng.integers(len(photos)))])
    scale = rng.choice([1, rng.uniform(1, 2.2), rng.uniform(0.5, 1)], p=[0.45, 0.33, 0.22])
    side = min(photo.width, photo.height, int(IMAGE_SIDE * scale))
    left = int(rng.integers(photo.width - side + 1))
    top = int(rng.integers(photo.height - side + 1))
    crop = photo.crop((left, top, left + side, top + side))

    # Rotation leaves empty corners. Removing them keeps about 1/√2 of the side.
    if side > 1.4 * IMAGE_SIDE and rng.random() < 0.4:
        crop = crop.rotate(rng.uniform(-45, 45), Image.Resampling.BICUBIC)
        border = side // 7
        crop = crop.crop((border, border, side - border, side - border))
    return np.asarray(crop.resize((IMAGE_SIDE, IMAGE_SIDE), Image.Resampling.LANCZOS))
