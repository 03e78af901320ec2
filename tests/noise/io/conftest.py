import numpy as np
import pytest

from bp_torch import noise


@pytest.fixture
def noisy(photograph):
    """A (45, 61, 4) image with salt and pepper in every channel."""
    clean = np.dstack([photograph[offset : offset + 45, :61] for offset in range(4)])
    return noise.corrupt(clean, 0.1)[0]
