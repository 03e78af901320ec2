"""Learning rate schedules."""

from collections.abc import Callable

import numpy as np

from bp_torch.errors import validate_choice
from bp_torch.training.settings import FitSettings

# Each maps the fraction of the epochs that are complete to a factor on the learning rate.
SCHEDULES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "constant": np.ones_like,
    "cosine": lambda fraction: (1 + np.cos(np.pi * fraction)) / 2,
    "linear": lambda fraction: 1 - fraction,
    "exponential": lambda fraction: 0.01**fraction,
    "step": lambda fraction: 0.1 ** np.floor(3 * fraction),
}


def build_schedule(settings: FitSettings) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that maps an array of zero-based epochs to their factors on the learning rate."""
    schedule = settings.schedule or "constant"
    if callable(schedule):
        return lambda epochs: np.array([float(schedule(epoch)) for epoch in epochs.tolist()])
    validate_choice("schedule", schedule, SCHEDULES)
    return lambda epochs: SCHEDULES[schedule](epochs / settings.epochs)
