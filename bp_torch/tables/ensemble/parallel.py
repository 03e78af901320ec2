"""Process several candidates or folds in parallel."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

CPU = torch.device("cpu")
MapFunction = Callable[..., Iterator[Any]]


@contextmanager
def open_thread_pool(device: torch.device = CPU) -> Iterator[MapFunction]:
    """Yield a parallel `map`, and disable torch's intra-op parallelism until exit. On a GPU, yield the built-in `map`.

    The operations are too small to parallelize: torch's worker threads would spin between them and halve the speed.
    """
    if device.type != "cpu":
        yield map
        return
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool.map
    finally:
        torch.set_num_threads(thread_count)
        pool.shutdown(cancel_futures=True)
