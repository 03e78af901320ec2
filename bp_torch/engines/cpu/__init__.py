"""The `numba` engine. Start with `kernel.py`, which calls `propagation.py` and `update.py` for the four equations."""
