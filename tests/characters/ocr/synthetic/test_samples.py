import numpy as np
import pytest

from bp_torch.characters.ocr.decoding import ALPHABET
from bp_torch.characters.ocr.synthetic.glyph_sources import GlyphSources, find_matplotlib_fonts
from bp_torch.characters.ocr.synthetic.samples import (
    generate_detector_sample,
    generate_recognizer_sample,
    load_background_images,
)

SEEDS = range(60)


@pytest.fixture(scope="module")
def sources(mnist_stub):
    return GlyphSources(mnist_stub, find_matplotlib_fonts())


@pytest.fixture(scope="module")
def photos():
    return load_background_images()


def test_generate_recognizer_sample_is_deterministic_and_uses_the_alphabet(sources, photos):
    for seed in SEEDS:
        sample = generate_recognizer_sample(sources, photos, 96, np.random.default_rng(seed))
        repeated_sample = generate_recognizer_sample(sources, photos, 96, np.random.default_rng(seed))
        assert np.array_equal(sample.image, repeated_sample.image)
        assert set(sample.text) <= set(ALPHABET[1:])


def test_generate_detector_sample_returns_finite_values(sources, photos):
    for seed in SEEDS:
        sample = generate_detector_sample(sources, photos, np.random.default_rng(seed))
        assert np.isfinite(sample.image).all()
        assert np.isfinite(sample.targets).all()
