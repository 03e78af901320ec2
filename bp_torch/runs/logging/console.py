"""Progress output of the commands. All of it goes to standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event
from tqdm import tqdm


def print_message(*lines: str) -> None:
    """Print `lines` to standard error without overwriting a progress bar."""
    for line in lines:
        tqdm.write(line, file=sys.stderr)


class _CompilationListener(event.Listener):
    has_reported = False

    def on_start(self, _: event.Event) -> None:
        if not self.has_reported:
            print_message("Compiling kernels for this machine; later runs load them from the cache.")
        self.has_reported = True

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def report_compilation() -> Iterator[None]:
    """Print one message if Numba compiles a function inside the context."""
    with event.install_listener("numba:compile", _CompilationListener()):
        yield
