"""Exit statuses and one-line error messages."""

import errno
import sys

from bp_torch.errors import InputError

SUCCESS = 0
DIVERGED = 1
ERROR = 2  # invalid input, a full disk or out of memory
INTERRUPTED = 130

# The message and the exception type that torch uses depend on which allocation failed.
GPU_OUT_OF_MEMORY_MESSAGES = ("CUDA out of memory", "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
CPU_OUT_OF_MEMORY_MESSAGES = ("can't allocate memory", "not enough memory")


def describe_error(error: BaseException) -> str | None:
    """Return the cause of `error` and how to fix it, or None if it is an internal error that needs a traceback."""
    message = str(error)
    if isinstance(error, InputError):
        return message
    if isinstance(error, OSError):
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return "the disk is full; free some space, and continue with --resume if a run had started"
        if error.filename:
            return f"{error.filename}: {error.strerror}; check the path and its permissions"
        return message
    if type(error).__name__ == "OutOfMemoryError" or any(text in message for text in GPU_OUT_OF_MEMORY_MESSAGES):
        return "the GPU is out of memory; free GPU memory, use a smaller network or --batch-size, or use --device cpu"
    if isinstance(error, MemoryError) or any(text in message for text in CPU_OUT_OF_MEMORY_MESSAGES):
        return "out of memory; use a smaller network, a smaller --batch-size or less data"
    return None


def print_error(error: BaseException) -> None:
    """Print the description of `error` to standard error, on one line."""
    print("error:", " ".join((describe_error(error) or "").splitlines()), file=sys.stderr)


class ErrorReporter:
    """An `on_error` handler that prints each error. `status` is the exit status for the errors so far."""

    def __init__(self) -> None:
        self.status = SUCCESS

    def __call__(self, error: BaseException) -> None:
        print_error(error)
        self.status = ERROR
