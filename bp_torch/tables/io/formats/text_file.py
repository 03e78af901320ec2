"""Read a CSV, TSV, whitespace-separated or ARFF file."""

import re
from pathlib import Path

from bp_torch.errors import require
from bp_torch.io.text import COMMON_ENCODINGS, UNICODE_ENCODINGS, read_text
from bp_torch.tables.columns.table import Table
from bp_torch.tables.io.delimited import parse_delimited_text
from bp_torch.tables.io.formats.arff import is_arff, parse_arff
from bp_torch.tables.io.read_options import ReadOptions

DOS_END_OF_FILE = "\x1a"
LINE_ENDING_PATTERN = re.compile(r"\r\r?\n|\r")  # Python programs on Windows often write \r\r\n
MARKUP_PATTERN = re.compile(r"\s*<(\?xml|!doctype|html|table)\b", re.IGNORECASE)  # web exports that are named .xls
OCTAVE_PATTERN = re.compile(r"# Created by Octave.*?\n# name: .*?\n# name: ", re.DOTALL)  # with several variables
FANN_HEADER_PATTERN = re.compile(r"\s*([0-9]{1,9})[ \t]+([0-9]{1,9})[ \t]+([0-9]{1,9})[ \t]*\n")


def read_text_file(path: Path, options: ReadOptions) -> Table:
    requested_encoding = options.settings.encoding
    text, encoding = read_text(path, requested_encoding, _get_candidate_encodings(options))
    require(
        "\0" not in text,
        f"{path} is not a table; expected text, a workbook, Parquet, .npy or .mat, or pass its --encoding",
    )
    text = LINE_ENDING_PATTERN.sub("\n", text).rstrip(DOS_END_OF_FILE + " \n")
    if not options.is_legacy:
        require(not MARKUP_PATTERN.match(text), f"{path} is HTML or XML; save it as .xlsx or CSV")
        require(not OCTAVE_PATTERN.match(text), f"{path} is in Octave's text format; save it with `save -v7`")
        require(not _is_fann(text), f"{path} is in FANN's training format; save it as CSV, with one row per sample")

    table = parse_arff(path, text, options) if is_arff(text) else parse_delimited_text(path, text, options)
    if not requested_encoding and not encoding.lower().startswith(("ascii", "utf-8")):
        table.notes.insert(0, f"Detected the encoding {encoding}; if the text is decoded incorrectly, pass --encoding.")
    if not requested_encoding and not encoding.lower().startswith(("ascii", "utf")):
        table.encoding = encoding
    return table


def _get_candidate_encodings(options: ReadOptions) -> tuple[str, ...] | None:
    """Return the encodings to detect among, or None for all. A model's files must decode like its training file."""
    training_encoding = options.schema.encoding if options.schema else ""
    if options.is_legacy or training_encoding is None:
        return None
    return (*UNICODE_ENCODINGS, training_encoding) if training_encoding else COMMON_ENCODINGS


def _is_fann(text: str) -> bool:
    """Return whether the first line has the sample, input and output counts of the numbers that follow."""
    header = FANN_HEADER_PATTERN.match(text)
    if header is None:
        return False
    sample_count, input_count, output_count = map(int, header.groups())
    lines = [line for line in text[header.end() :].split("\n") if line.strip()]
    if not lines or len(lines) != 2 * sample_count:
        return False
    return [len(line.split()) for line in lines] == [input_count, output_count] * sample_count
