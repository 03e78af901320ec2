import numpy as np
import skimage.data
from hypothesis import given
from hypothesis import strategies as st

from bp_torch.noise.training.degradation import apply_random_degradation


@given(st.integers(0, 10_000), st.sampled_from([1, 3]))
def test_apply_random_degradation_preserves_shape_dtype_and_input(seed, channel_count):
    clean = skimage.data.chelsea()[:40, :48].transpose(2, 0, 1)[:channel_count]
    original = clean.copy()
    _, pair = apply_random_degradation(clean, np.random.default_rng(seed))
    for image in pair:
        assert image.shape == clean.shape
        assert image.dtype == np.uint8
    assert np.array_equal(clean, original)
