"""Detect CPU contention. When other processes occupy the cores, each barrier waits for a descheduled thread."""

MIN_CPU_FRACTION = 0.8  # CPU time over wall time; a thread group is contended if any of its threads gets less
MIN_WINDOW_SECONDS = 0.3  # the shortest measurement, since the scheduler needs time to spread new threads over cores
FALLBACK_DURATION_FACTOR = 15  # after a contended window, use one thread for this multiple of its duration


class ContentionMonitor:
    """Decides when to fall back from a thread group to a single thread. The thread count changes no result."""

    def __init__(self) -> None:
        self.fallback_seconds_remaining = 0.0
        self.contended_seconds_per_sample = 0.0
        self._reset_window()

    def should_use_single_thread(self) -> bool:
        return self.fallback_seconds_remaining > 0

    def record_call(self, sample_count: int, wall_seconds: float, cpu_seconds: list[float]) -> None:
        """Record the timing of one kernel call. `cpu_seconds` has one entry for each thread that ran it."""
        if len(cpu_seconds) > 1:
            self._record_group_call(sample_count, wall_seconds, min(cpu_seconds))
        elif wall_seconds / sample_count < self.contended_seconds_per_sample:
            self.fallback_seconds_remaining -= wall_seconds
        else:  # the single thread is slower than the contended group was
            self.fallback_seconds_remaining = 0

    def _record_group_call(self, sample_count: int, wall_seconds: float, min_cpu_seconds: float) -> None:
        self.window_sample_count += sample_count
        self.window_wall_seconds += wall_seconds
        self.window_cpu_seconds += min_cpu_seconds
        if self.window_wall_seconds < MIN_WINDOW_SECONDS:
            return
        if self.window_cpu_seconds < MIN_CPU_FRACTION * self.window_wall_seconds:
            self.fallback_seconds_remaining = FALLBACK_DURATION_FACTOR * self.window_wall_seconds
            self.contended_seconds_per_sample = self.window_wall_seconds / self.window_sample_count
        self._reset_window()

    def _reset_window(self) -> None:
        self.window_sample_count = 0
        self.window_wall_seconds = 0.0
        self.window_cpu_seconds = 0.0
