"""Read the CSV file that gives the text of each line image in a directory."""

import csv
import io
import unicodedata
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from bp_torch.errors import InputError, require
from bp_torch.io.data_files import escape_formula
from bp_torch.io.images import IMAGE_SUFFIXES, find_image_files
from bp_torch.io.text import read_text

PREFERRED_STEMS = ("labels", "truth")
DELIMITERS = ",;\t|"
TEXT_COLUMN_NAMES = ("text", "label", "truth", "transcription", "ground_truth")


class Label(NamedTuple):
    path: Path  # of the image, which may not exist
    text: str


class _Row(NamedTuple):
    line_number: int
    cells: list[str]

    def get_cell(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""


class _ImageIndex:
    """Resolves the image names in a CSV file."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        entries = []
        for path in find_image_files(directory):
            relative_path = path.relative_to(directory).as_posix()
            # `bp-torch read DIRECTORY` prefixes each name with the directory.
            names = {relative_path, f"{directory.resolve().name}/{relative_path}", path.name, path.stem}
            entries += [(_normalize_name(name), path) for name in names]
        name_counts = Counter(name for name, _ in entries)
        self.paths_by_unique_name = {name: path for name, path in entries if name_counts[name] == 1}

    def find_image(self, name: str) -> Path | None:
        """Return the image with that relative path or, if it is unique, that file name or stem."""
        path = self.directory / name.replace("\\", "/")
        if _has_image_suffix(name) and path.is_file():
            return path
        return self.paths_by_unique_name.get(_normalize_name(name))


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/")).casefold()


def _has_image_suffix(name: str) -> bool:
    return Path(name).suffix.lower() in IMAGE_SUFFIXES


def read_labels(directory: Path) -> tuple[list[Label], list[str]]:
    """Return the labels in the CSV file of `directory`, and an error message for each row that was skipped."""
    csv_path = _find_labels_file(directory)
    images = _ImageIndex(directory)
    rows, delimiter, file_index = _parse_rows(csv_path, images)

    def has_image_name(row: _Row) -> bool:
        name = row.get_cell(file_index)
        return _has_image_suffix(name) or images.find_image(name) is not None

    first_data_index = next(index for index, row in enumerate(rows) if has_image_name(row))
    data_rows = rows[first_data_index:]
    header_rows = [row for row in rows[:first_data_index] if len(row.cells) > 1]  # a title has one cell
    header = header_rows[-1].cells if header_rows else []
    text_index = _find_text_column(csv_path, header, data_rows, file_index)

    texts_by_path: dict[Path, str] = {}
    errors = []
    for row in data_rows:
        if row.cells == header or (len(row.cells) == 1 and not has_image_name(row)):
            continue  # a repeated header, or a comment
        name = row.get_cell(file_index)
        path = images.find_image(name) or directory / name
        is_last_column = text_index == len(header) - 1  # further cells then come from an unquoted delimiter
        text = _normalize_text(delimiter.join(row.cells[text_index:]) if is_last_column else row.get_cell(text_index))
        location = f"{csv_path}, line {row.line_number}"
        if not (name and text):
            errors.append(f"{location} has no {'text' if name else 'file name'}; the row is skipped")
        elif texts_by_path.setdefault(path, text) != text:
            errors.append(f"{location} gives {name} a second text, {text!r}; expected one line per image")
    require(texts_by_path, f"{csv_path} has no row with both a file name and a text")
    return [Label(path, text) for path, text in sorted(texts_by_path.items())], errors


def _find_labels_file(directory: Path) -> Path:
    require(directory.is_dir(), f"{directory} is not a directory; expected line images and a CSV file of their texts")
    paths = sorted(path for path in directory.iterdir() if path.is_file() and not path.name.startswith("."))
    csv_paths = [path for path in paths if path.suffix.lower() in (".csv", ".tsv")]
    text_paths = [path for path in paths if path.suffix.lower() == ".txt"]
    preferred_paths = [path for path in csv_paths + text_paths if path.stem.lower() in PREFERRED_STEMS]
    candidates = preferred_paths or csv_paths
    require(candidates, f"{directory} has no CSV file; add labels.csv, with the columns file and text")
    names = ", ".join(path.name for path in candidates)
    require(len(candidates) == 1, f"{directory} has several label files ({names}); expected one, named labels.csv")
    return candidates[0]


def _parse_rows(csv_path: Path, images: _ImageIndex) -> tuple[list[_Row], str, int]:
    """Return the rows, the delimiter and the index of the file column: those that name the most images."""
    content = read_text(csv_path).text
    best_score, best_result = (0, 0), None
    for delimiter in DELIMITERS:
        rows = _split_rows(csv_path, content, delimiter)
        for index in range(max((len(row.cells) for row in rows), default=0)):
            names = [row.get_cell(index) for row in rows]
            found_names = [name for name in names if images.find_image(name)]
            score = (len(found_names), sum(map(_has_image_suffix, found_names)))  # a text may equal a stem
            if score > best_score:
                best_score, best_result = score, (rows, delimiter, index)
    if best_result is None:
        raise InputError(f"{csv_path} names no image in {images.directory}; expected rows such as 001.png,42")
    return best_result


def _split_rows(csv_path: Path, content: str, delimiter: str) -> list[_Row]:
    """Return the non-empty rows, without their trailing empty cells."""
    reader = csv.reader(io.StringIO(content, newline=""), delimiter=delimiter)
    rows = []
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                rows.append(_Row(reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"{csv_path}, line {reader.line_num} is not valid CSV: {error}") from None
    return rows


def _find_text_column(csv_path: Path, header: list[str], data_rows: list[_Row], file_index: int) -> int:
    """Return the index of the column that has a usual name for the text, or else of the only other column."""
    column_names = [name.strip().lower() for name in header]
    for name in TEXT_COLUMN_NAMES:
        if name in column_names and column_names.index(name) != file_index:
            return column_names.index(name)
    filled_cells = enumerate(column_names) if header else (item for row in data_rows for item in enumerate(row.cells))
    other_indices = {index for index, cell in filled_cells if cell.strip()} - {file_index}
    require(
        len(other_indices) == 1,
        f"{csv_path} has {len(other_indices)} columns besides the file names, expected 1; "
        "add a header row that names the column of the texts `text`",
    )
    return other_indices.pop()


def _normalize_text(text: str) -> str:
    """Collapse whitespace, compose accents, and remove the apostrophe with which `read` escapes a formula."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return text[1:] if escape_formula(text[1:]) == text else text
