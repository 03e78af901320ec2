import pytest
import skimage.data


@pytest.fixture(scope="session")
def color_photograph():
    """A 128×128 RGB image that is not in the pretrained networks' training data."""
    return skimage.data.stereo_motorcycle()[0][150:278, 300:428].copy()
