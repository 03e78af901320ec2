"""Export a model as a single C file or as ONNX."""

from argparse import ArgumentParser
from pathlib import Path

from bp_torch.cli import exit_status
from bp_torch.cli.flags import MODEL_HELP


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="RUN", help=MODEL_HELP)
    parser.add_argument("path", metavar="FILE", help="output path, ending in .c or .onnx")


def run_command(model: str, path: str) -> int:
    from bp_torch.api import export

    export(model, path)
    print(f"Wrote {path} ({Path(path).stat().st_size:,} bytes).")
    return exit_status.SUCCESS
