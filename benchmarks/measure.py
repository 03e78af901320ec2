"""Timing and Markdown output for the benchmarks."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

# `ru_maxrss` of a child process includes its parent's peak memory, so the child reports its own from /proc.
CLI_WRAPPER_SCRIPT = """import sys, bp_torch.cli
exit_code = bp_torch.cli.main()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr)
sys.exit(exit_code)"""


def measure_seconds(function: Callable[..., object], *args: object) -> float:
    """Return the wall time of `function(*args)`."""
    start_time = time.perf_counter()
    function(*args)
    return time.perf_counter() - start_time


def measure_epoch_seconds(
    trainers: Mapping[str, Callable[[int], object]], round_count: int = 3, round_seconds: float = 0.4
) -> dict[str, float]:
    """Return each trainer's minimum seconds per epoch over `round_count` rounds of about `round_seconds`.

    The trainers are interleaved, so that changes in the machine's load affect all of them.
    """
    epoch_counts, min_seconds = {}, {}
    for name, train in trainers.items():
        train(1)  # warm-up, which includes compilation
        min_seconds[name] = measure_seconds(train, 1)
        epoch_counts[name] = max(1, int(round_seconds / min_seconds[name]))
    for _ in range(round_count):
        for name, train in trainers.items():
            is_among_two_fastest = min_seconds[name] <= max(sorted(min_seconds.values())[:2])
            if is_among_two_fastest or min_seconds[name] < 3 * round_seconds:  # much slower trainers are timed once
                time.sleep(0.05)  # wait until the previous trainer's threads stop spinning
                epoch_seconds = measure_seconds(train, epoch_counts[name]) / epoch_counts[name]
                min_seconds[name] = min(min_seconds[name], epoch_seconds)
    return min_seconds


def measure_command(*arguments: object) -> tuple[float, float]:
    """Return the wall time in seconds and the peak memory in MB of one `bp-torch` command. Requires Linux."""
    command = [sys.executable, "-c", CLI_WRAPPER_SCRIPT, *map(str, arguments)]
    start_time = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True)
    elapsed_seconds = time.perf_counter() - start_time
    assert process.returncode == 0, process.stderr
    peak_kilobytes = int(process.stderr.split()[-1])
    return elapsed_seconds, peak_kilobytes / 1024


def print_header(*column_names: str) -> None:
    """Start a Markdown table."""
    print()
    print_row(column_names)
    print_row("---" for _ in column_names)


def print_row(cells: Iterable[object]) -> None:
    """Print one row of a Markdown table, with floats rounded to three significant digits."""
    formatted_cells = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("| " + " | ".join(formatted_cells) + " |", flush=True)


def parse_data_directory(description: str | None, help_text: str) -> Path:
    """Parse the command line of a benchmark whose only argument is the data directory."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("directory", type=Path, help=help_text)
    return parser.parse_args().directory.resolve()
