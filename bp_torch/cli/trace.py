"""Print every value of the first training steps: each neuron's v, y and δ, and each Δw."""

from argparse import ArgumentParser
from typing import Any

from bp_torch.applications import validate_settings
from bp_torch.cli import exit_status
from bp_torch.cli.flags import DATA_HELP, add_setting_flags
from bp_torch.errors import require


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="?", metavar="DATA", help=f"{DATA_HELP} [digits]")
    parser.add_argument("--steps", type=int, metavar="COUNT", help="number of weight updates to print [1]")
    add_setting_flags(parser)


def run_command(data: str | None = None, steps: int = 1, **settings: Any) -> int:
    validate_settings(settings)  # before the slow import of torch
    require(steps >= 1, f"--steps must be at least 1, got {steps}")
    from bp_torch.api import DEFAULT_DATA, trace_training
    from bp_torch.runs.logging.console import report_compilation

    with report_compilation():
        for step_number, step in enumerate(trace_training(data or DEFAULT_DATA, steps, **settings), 1):
            if step_number > 1:
                print()
            print(f"Step {step_number}: {step}")
    return exit_status.SUCCESS
