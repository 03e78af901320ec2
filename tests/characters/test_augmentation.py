import numpy as np
import pytest
import torch

import bp_torch as bp
from bp_torch.characters.datasets.downloads import load_digits


@pytest.fixture
def identical_images():
    return load_digits().inputs[:1].repeat(4, 1)


def test_distort_is_determined_by_the_generator(identical_images):
    distort = bp.Distort(8, 8)
    augmented = distort(identical_images, np.random.default_rng(0))
    assert torch.equal(augmented, distort(identical_images, np.random.default_rng(0)))
    assert not torch.equal(augmented, distort(identical_images, np.random.default_rng(1)))


def test_distort_transforms_each_image_independently(identical_images):
    augmented = bp.Distort(8, 8)(identical_images, np.random.default_rng(0))
    assert len(augmented.unique(dim=0)) == len(identical_images)


def test_distort_with_zero_magnitudes_is_the_identity(identical_images):
    distort = bp.Distort(8, 8, rotation=0, stretch=0, shear=0, shift=0, elastic=0)
    torch.testing.assert_close(distort(identical_images, np.random.default_rng(0)), identical_images)
