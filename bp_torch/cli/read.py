"""Recognize the numbers in images, and write CSV to standard output."""

import csv
import sys
from argparse import ArgumentParser
from typing import Any

from bp_torch.applications import validate_settings
from bp_torch.cli import exit_status
from bp_torch.cli.flags import add_setting_flags


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="FILE", help="photographs, scans, drawings or directories of them")
    parser.add_argument("--model", metavar="RUN", help="a run on your own alphabet or lines, or of `train numbers`")
    parser.add_argument("--seen", metavar="DIR", help="save each image, annotated with its detected lines and text")
    add_setting_flags(parser, names=("device",))


def run_command(paths: list[str], model: str | None = None, seen: str | None = None, **settings: Any) -> int:
    validate_settings(settings)  # before the slow import of torch
    from bp_torch.api import read
    from bp_torch.io.data_files import escape_table_formulas

    error_reporter = exit_status.ErrorReporter()
    table = read(paths, model, seen=seen, on_error=error_reporter, **settings)
    for note in table.attrs["notes"]:
        print(note, file=sys.stderr)
    if len(table):
        print(",".join(table.columns))
        quoting = csv.QUOTE_NONNUMERIC  # the quotes tell a CSV parser that 007 is a string
        escape_table_formulas(table).to_csv(sys.stdout, index=False, header=False, lineterminator="\n", quoting=quoting)
    return error_reporter.status
