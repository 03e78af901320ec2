"""Limit the time that logging and checkpoints take."""

import time
from collections.abc import Callable

THROTTLE_INTERVAL_FACTOR = 100  # the interval between calls, relative to the duration of one call
MAX_THROTTLE_INTERVAL_SECONDS = 10.0


class Throttle:
    """Skips calls of a function so that it takes about 1% of the wall time."""

    def __init__(self) -> None:
        self.next_call_time = 0.0

    def __call__(self, function: Callable[[], None], force: bool = False) -> None:
        start_time = time.perf_counter()
        if force or start_time >= self.next_call_time:
            function()
            duration = time.perf_counter() - start_time
            self.next_call_time = start_time + min(THROTTLE_INTERVAL_FACTOR * duration, MAX_THROTTLE_INTERVAL_SECONDS)
