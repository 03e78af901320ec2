"""Remove impulse noise from image files."""

import logging
import os
from argparse import ArgumentParser
from typing import Any

from bp_torch.cli import exit_status
from bp_torch.cli.flags import add_setting_flags


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="image files, or directories of images")
    parser.add_argument("--out", required=True, metavar="DIR", help="output directory; each image keeps its filename")
    parser.add_argument("--overwrite", action="store_true", help="replace existing files in DIR, but never an input")
    parser.add_argument(
        "--map",
        action="store_true",
        dest="save_map",
        help="also write the mask of flagged pixels, as FILE.map.png, or .tif for a stack",
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="repair even if the flagged pixels look like image content, or re-encoding would degrade a JPEG",
    )
    parser.add_argument("--method", choices=("learned", "ensemble", "bdnd"), help="noise detector [learned]")
    parser.add_argument(
        "--model", metavar="RUN", help="take the detector from a run of `train noise`, or from a saved noise module"
    )
    parser.add_argument("--only", choices=("bright", "dark"), help="flag only bright or only dark impulses")
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="PROBABILITY",
        help="noise probability at which a value is flagged; a higher threshold changes fewer pixels [0.5]",
    )
    parser.add_argument(
        "--protect",
        action="append",
        metavar="AREA",
        help="region to keep unchanged: LEFT,TOP,WIDTH,HEIGHT, or the white pixels of a mask file",
    )
    parser.add_argument(
        "--peak",
        type=float,
        metavar="VALUE",
        help="intensity of white, such as 4095; estimated from the image if absent",
    )
    add_setting_flags(parser, names=("device",))


def run_command(images: list[str], out: str, **options: Any) -> int:
    # oneDNN caches a convolution primitive for each tile shape, which uses a gigabyte and saves little time.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")

    from bp_torch.noise.io.files import denoise_files
    from bp_torch.runs.logging.console import report_compilation

    logging.getLogger("tifffile").disabled = True  # its log of a corrupt file duplicates the one-line error
    error_reporter = exit_status.ErrorReporter()
    with report_compilation():
        denoise_files(images, out, on_done=print, on_error=error_reporter, **options)
    return error_reporter.status
