"""Random selection helpers for the synthetic data generators."""

from collections.abc import Mapping, Sequence

from numpy.random import Generator


def sample_category(probabilities: Mapping[str, float], rng: Generator) -> str:
    """Return a key of `probabilities` with the probability that it maps to."""
    remainder = rng.random()
    for category, probability in probabilities.items():
        remainder -= probability
        if remainder < 0:
            return category
    return next(iter(probabilities))  # reached only through rounding error


def sample_item[Item](items: Sequence[Item], rng: Generator) -> Item:
    """Return a uniformly random element of `items`."""
    return items[int(rng.integers(len(items)))]
