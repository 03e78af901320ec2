from bp_torch.engines.cpu.contention import FALLBACK_DURATION_FACTOR, ContentionMonitor


def record_contended_call(monitor):
    """Record a one-second call of 100 samples in which one of two threads got 40% of a core."""
    monitor.record_call(sample_count=100, wall_seconds=1.0, cpu_seconds=[1.0, 0.4])


def test_contention_monitor_ignores_slow_thread_startup():
    monitor = ContentionMonitor()
    monitor.record_call(sample_count=4, wall_seconds=0.04, cpu_seconds=[0.02, 0.02])  # both threads on one core
    assert not monitor.should_use_single_thread()
    monitor.record_call(sample_count=100, wall_seconds=1.0, cpu_seconds=[1.0, 0.95])
    assert not monitor.should_use_single_thread()


def test_contention_monitor_falls_back_to_single_thread_for_limited_duration():
    monitor = ContentionMonitor()
    record_contended_call(monitor)
    call_count = 0
    while monitor.should_use_single_thread():
        monitor.record_call(sample_count=100, wall_seconds=0.5, cpu_seconds=[0.5])
        call_count += 1
    assert call_count == 2 * FALLBACK_DURATION_FACTOR


def test_contention_monitor_ends_fallback_when_single_thread_is_slower():
    monitor = ContentionMonitor()
    record_contended_call(monitor)
    assert monitor.should_use_single_thread()
    monitor.record_call(sample_count=100, wall_seconds=1.5, cpu_seconds=[1.5])
    assert not monitor.should_use_single_thread()
