"""The `bp-torch` command. torch is imported only when a subcommand runs, so `--help` and usage errors are fast.

Each subcommand is a module with `add_arguments` and `run_command`. Its docstring is its help text.
"""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from bp_torch.cli import denoise, evaluate, exit_status, export, predict, read, study, trace, train
from bp_torch.cli.flags import CommandParser

GC_THRESHOLD = 100_000  # allocations between garbage collections
COMMANDS = {
    "train": train,
    "study": study,
    "trace": trace,
    "predict": predict,
    "evaluate": evaluate,
    "read": read,
    "export": export,
    "denoise": denoise,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a `bp-torch` command in this process.

    Args:
        argv: The arguments, without the program name. The default is `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success, 1 after divergence, 2 after an input or resource error, and 130 after Ctrl-C.
    """
    atexit.register(_skip_final_garbage_collection)
    previous_threshold = gc.get_threshold()
    gc.set_threshold(GC_THRESHOLD)  # imports and compilation allocate many objects but little garbage
    for stream in (sys.stdout, sys.stderr):  # the Windows code pages cannot encode η or most non-Latin labels
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        arguments = vars(_build_parser().parse_args(argv))
        status = arguments.pop("command")(**arguments)
        sys.stdout.flush()  # raises here, not at exit, if the disk is full
        return status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return exit_status.INTERRUPTED
    except BrokenPipeError:  # the reading process, such as `head`, closed the pipe
        _discard_output()
        return exit_status.SUCCESS
    except Exception as error:
        if exit_status.describe_error(error) is None:
            raise
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        exit_status.print_error(error)
        return exit_status.ERROR
    finally:
        gc.set_threshold(*previous_threshold)


def _skip_final_garbage_collection() -> None:
    """Skip the collection of torch's objects, which delays the exit by half a second, also after Ctrl-C."""
    if "triton" not in sys.modules:  # Triton would print a long report of leaked objects
        gc.freeze()


def _build_parser() -> CommandParser:
    parser = CommandParser(prog="bp-torch", description="Textbook back-propagation in PyTorch.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(command=module.run_command)
    return parser


def _discard_output() -> None:
    """Redirect standard output to the null device, so that the flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
