"""Run inference on drawings, text grids or tables, and write CSV to standard output."""

import sys
from argparse import ArgumentParser
from typing import Any

from bp_torch.applications import PREDICT_SETTINGS, validate_settings
from bp_torch.cli import exit_status
from bp_torch.cli.flags import MODEL_HELP, add_setting_flags


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="RUN", help=MODEL_HELP)
    parser.add_argument("paths", nargs="+", metavar="FILE", help="images, directories of images, text grids or tables")
    parser.add_argument("--seen", metavar="DIR", help="save the preprocessed images that the network receives")
    add_setting_flags(parser, names=PREDICT_SETTINGS)


def run_command(model: str, paths: list[str], seen: str | None = None, **settings: Any) -> int:
    validate_settings(settings)  # before the slow import of torch
    from bp_torch.api import predict
    from bp_torch.io.data_files import escape_table_formulas

    error_reporter = exit_status.ErrorReporter()
    table = predict(model, paths, seen=seen, on_error=error_reporter, **settings)
    for note in table.attrs.get("notes", ()):
        print(note, file=sys.stderr)
    if len(table):
        escape_table_formulas(table).to_csv(sys.stdout, index=False, lineterminator="\n")
    return error_reporter.status
