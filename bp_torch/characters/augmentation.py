"""Data augmentation for character images: random affine and elastic transforms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from bp_torch.devices import copy_to_device

KNOTS_PER_SIDE = 5  # the elastic field interpolates between random displacements on a square grid of knots


@dataclass(frozen=True)
class Distort:
    """Data augmentation that applies an independent random affine and elastic transform to each image.

    Pass an instance to `fit(distort=...)`. The background intensity must be 0, which is also the fill value for
    pixels sampled outside the image. Each magnitude is the standard deviation of a zero-mean normal distribution.

    Attributes:
        height: Image height in pixels.
        width: Image width in pixels.
        rotation: Magnitude of the rotation, in radians.
        stretch: Magnitude of the relative change of scale along each axis.
        shear: Magnitude of the shear factor along each axis.
        shift: Magnitude of the translation, as a fraction of half the image's side.
        elastic: Magnitude of each pixel's elastic displacement, as a fraction of half the image's side.
    """

    height: int
    width: int
    rotation: float = 0.12
    stretch: float = 0.08
    shear: float = 0.08
    shift: float = 0.05
    elastic: float = 0.05

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """Return an augmented copy of `images`.

        Args:
            images: Flattened floating-point images of shape `(N, height * width)`.
            rng: The generator from which the transforms are sampled.

        Returns:
            A tensor with the shape, dtype and device of `images`.
        """
        coefficients = copy_to_device(self._sample_coefficients(len(images), rng), images.device, images.dtype)
        basis = self._basis.to(images, non_blocking=True)
        source_coordinates = coefficients @ basis  # (N, 2, pixels): the x and y at which each pixel is sampled
        grid = source_coordinates.mT.unsqueeze(1)  # (N, 1, pixels, 2)
        batch = images.reshape(-1, 1, self.height, self.width)
        return grid_sample(batch, grid, align_corners=False).reshape(images.shape)

    def _sample_coefficients(self, image_count: int, rng: np.random.Generator) -> np.ndarray:
        """Sample the coefficient of each basis function in x and in y, with shape (image_count, 2, terms)."""
        elastic_stds = [self.elastic] * KNOTS_PER_SIDE**2
        x_stds = [self.stretch, self.shear, self.shift, *elastic_stds]
        y_stds = [self.shear, self.stretch, self.shift, *elastic_stds]
        stds = np.array([x_stds, y_stds], np.float32)
        coefficients = rng.standard_normal((image_count, *stds.shape), np.float32) * stds

        angles = self.rotation * rng.standard_normal(image_count, np.float32)
        cos, sin = np.cos(angles), np.sin(angles)
        rotations = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
        coefficients[:, :, :2] += rotations  # the identity transform if all magnitudes are 0
        return coefficients

    @cached_property
    def _basis(self) -> Tensor:
        """The (terms, pixels) basis: x, y and 1 for the affine part, then a Gaussian RBF for each knot."""
        y, x = torch.meshgrid(_compute_pixel_centers(self.height), _compute_pixel_centers(self.width), indexing="ij")
        pixels = torch.stack([x.flatten(), y.flatten()], dim=1)  # (pixels, 2)
        knot_coordinates = torch.linspace(-1, 1, KNOTS_PER_SIDE)
        knots = torch.cartesian_prod(knot_coordinates, knot_coordinates)  # (knots, 2)

        spacing = 2 / (KNOTS_PER_SIDE - 1)
        squared_distances = (knots[:, None] - pixels).square().sum(dim=-1)
        gaussians = torch.exp(-squared_distances / spacing**2)
        gaussians = gaussians / gaussians.norm(dim=0)  # gives every pixel's displacement the same variance
        return torch.cat([pixels.T, torch.ones(1, len(pixels)), gaussians])


def _compute_pixel_centers(pixel_count: int) -> Tensor:
    """Return the pixel centers in `grid_sample` coordinates, where the image borders are at -1 and 1."""
    return (torch.arange(pixel_count) * 2 + 1) / pixel_count - 1
