"""Run functions concurrently on threads."""

import threading
from collections.abc import Callable, Sequence


def run_in_threads(functions: Sequence[Callable[[], object]], stop: Callable[[], object] = lambda: None) -> None:
    """Run each function on a new thread, wait for all of them, and re-raise the first exception.

    After an exception or Ctrl-C, `stop` is called; it must make the remaining functions return.
    `ThreadPoolExecutor` is not used because it rejects new tasks once the main thread has exited.
    """
    errors: list[BaseException] = []

    def run_function(function: Callable[[], object], finished_event: threading.Event) -> None:
        try:
            function()
        except BaseException as error:
            errors.append(error)
            stop()
        finally:
            finished_event.set()

    finished_events = []  # one for each thread that has started
    try:
        for function in functions:
            finished_event = threading.Event()
            threading.Thread(target=run_function, args=(function, finished_event)).start()
            finished_events.append(finished_event)
        for finished_event in finished_events:
            finished_event.wait()
    except BaseException:
        stop()
        for finished_event in finished_events:
            finished_event.wait()
        raise
    if errors:
        raise errors[0]
