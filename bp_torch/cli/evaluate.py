"""Score a saved model on labeled data."""

import sys
from argparse import ArgumentParser
from typing import Any

from bp_torch.applications import EVALUATE_SETTINGS, validate_settings
from bp_torch.cli import exit_status
from bp_torch.cli.flags import MODEL_HELP, add_setting_flags


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="RUN", help=MODEL_HELP)
    parser.add_argument("data", metavar="DATA", help="labeled data in the form that `train` takes")
    parser.add_argument("--out", metavar="DIR", help="write metrics.json, the predictions and the figures")
    add_setting_flags(parser, names=EVALUATE_SETTINGS)


def run_command(model: str, data: str, out: str | None = None, **settings: Any) -> int:
    validate_settings(settings)  # before the slow import of torch
    from bp_torch.api import evaluate

    evaluation = evaluate(model, data, out=out, **settings)
    for message in (*evaluation.notes, *(f"error: {message}" for message in evaluation.load_errors)):
        print(message, file=sys.stderr)
    print(evaluation)
    return exit_status.ERROR if evaluation.load_errors else exit_status.SUCCESS
