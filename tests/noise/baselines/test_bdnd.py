import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.lib.stride_tricks import sliding_window_view

import bp_torch as bp
from bp_torch import noise
from bp_torch.noise.baselines import bdnd

SMALL_IMAGES = arrays(
    np.uint8,
    array_shapes(min_dims=2, max_dims=2, max_side=9),
    elements=st.sampled_from([0, 1, 40, 41, 80, 120, 254, 255]),
)


def test_suspects_reproduces_the_worked_example():
    image = np.uint8(
        [
            [255, 255, 47, 255, 39],
            [50, 255, 255, 0, 0],
            [0, 0, 202, 224, 205],
            [62, 255, 0, 0, 255],
            [255, 72, 81, 0, 179],
        ]
    )
    assert noise.suspects(image, 5)[2, 2]
    assert not noise.suspects(image, 3)[2, 2]


@given(SMALL_IMAGES, st.sampled_from([3, 5, 7, 21]))
def test_suspects_matches_a_sort_based_reference(image, window):
    windows = sliding_window_view(np.pad(image, window // 2, "reflect"), (window, window))
    median_index = window**2 // 2
    noise_mask = noise.suspects(image, window)
    for index in np.ndindex(image.shape):
        sorted_values = np.sort(windows[index], None).astype(int)
        gaps = np.diff(sorted_values)
        low_boundary = sorted_values[gaps[:median_index].argmax()]
        high_boundary = sorted_values[median_index + gaps[median_index:].argmax() + 1]
        assert noise_mask[index] == (not low_boundary < image[index] < high_boundary)


def test_suspects_rejects_an_even_window(photograph):
    with pytest.raises(bp.InputError, match="odd"):
        noise.suspects(photograph, 4)


@given(SMALL_IMAGES, st.floats(0, 1), st.integers(0, 9))
def test_apply_median_filter_matches_a_brute_force_reference(image, density, seed):
    noise_mask = np.random.default_rng(seed).random(image.shape) < density
    max_radius = 1 + sum(noise_mask.mean() > limit for limit in (0.2, 0.4))
    expected = image.astype(float)
    for row, column in np.argwhere(noise_mask & ~noise_mask.all()):
        for radius in range(1, 12):
            region = np.s_[row : row + 2 * radius + 1, column : column + 2 * radius + 1]
            window = np.pad(image, radius, "reflect")[region]
            window_mask = np.pad(noise_mask, radius, "reflect")[region]
            if window_mask.mean() <= 0.5 or (radius >= max_radius and not window_mask.all()):
                expected[row, column] = np.median(window[~window_mask])
                break
    assert np.array_equal(bdnd.apply_median_filter(image, noise_mask), expected)


def test_bdnd_detects_all_salt_and_pepper(photograph):
    noisy, true_mask = noise.corrupt(photograph, 0.7)
    assert noise.detect(noisy, "bdnd")[true_mask].all()


def test_bdnd_flags_a_constant_image_and_leaves_it_unchanged():
    denoised, noise_mask = noise.repair(np.full((9, 9), 180, np.uint8), "bdnd")
    assert noise_mask.all()
    assert (denoised == 180).all()
