"""Train many networks over a grid of settings and seeds. `study glyphs` reproduces the paper's study."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from bp_torch.cli import exit_status
from bp_torch.cli.flags import DATA_HELP, DEFAULT_OUTPUT_DIRECTORY, add_setting_flags
from bp_torch.errors import require
from bp_torch.settings import format_flag

RESUMABLE_SETTINGS = ("device", "engine", "graphs")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="?", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--seeds", type=int, metavar="COUNT", help="number of networks per setting [20]")
    parser.add_argument("--one-at-a-time", action="store_true", help="vary one factor at a time from the task defaults")
    parser.add_argument("--out", metavar="DIR", help=f"study directory [{DEFAULT_OUTPUT_DIRECTORY}]")
    parser.add_argument("--resume", metavar="DIR", help="train the remaining networks of an interrupted study")
    add_setting_flags(parser, allow_factor_lists=True)


def run_command(out: str | None = None, resume: str | None = None, **arguments: Any) -> int:
    if resume:
        require(not out, f"--out {out} conflicts with --resume, which writes to {resume}; omit --out")
        for name, value in arguments.items():
            argument_name = "DATA" if name == "data" else format_flag(name)
            require(
                name in RESUMABLE_SETTINGS,
                f"{argument_name} cannot be set on --resume, got {value}; only --device, --engine and --graphs can",
            )
    else:
        require("data" in arguments, "DATA is missing; pass a dataset such as glyphs, or --resume DIR")
    from bp_torch.api import run_study
    from bp_torch.runs.logging.console import report_compilation
    from bp_torch.runs.study import StudyConfig

    if resume:
        config = StudyConfig.load(Path(resume))
        config.overrides |= arguments
    else:
        config = StudyConfig.from_arguments(**arguments)
    with report_compilation():
        study, summary_lines = run_study(config, out or DEFAULT_OUTPUT_DIRECTORY, resume)
    for line in summary_lines:
        print(line)
    return exit_status.INTERRUPTED if study.interrupted else exit_status.SUCCESS
