"""Train a network, and write its run directory."""

from argparse import ArgumentParser
from typing import Any

from bp_torch.applications import validate_settings
from bp_torch.cli import exit_status
from bp_torch.cli.flags import DATA_HELP, DEFAULT_OUTPUT_DIRECTORY, add_setting_flags


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="?", metavar="DATA", help=f"{DATA_HELP} [digits]")
    parser.add_argument("--out", metavar="DIR", help=f"run directory [{DEFAULT_OUTPUT_DIRECTORY}]")
    parser.add_argument("--resume", metavar="RUN", help="continue a run from its checkpoint")
    add_setting_flags(parser)


def run_command(data: str | None = None, out: str | None = None, resume: str | None = None, **settings: Any) -> int:
    validate_settings(settings)  # before the slow import of torch
    from bp_torch.api import train
    from bp_torch.runs.logging.console import report_compilation

    if not (out or resume):
        out = DEFAULT_OUTPUT_DIRECTORY
    with report_compilation():
        run = train(data, out=out, resume=resume, verbose=True, **settings)
    print(run)
    if run.history.stopped == "diverged":
        return exit_status.DIVERGED
    if run.history.stopped == "interrupted":
        return exit_status.INTERRUPTED
    return exit_status.ERROR if run.load_errors else exit_status.SUCCESS
