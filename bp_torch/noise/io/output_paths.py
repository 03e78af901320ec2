"""Mapping of input files to output paths, and protection against overwriting."""

from collections.abc import Iterable
from pathlib import Path

from bp_torch.errors import require
from bp_torch.io.images import find_image_files


def plan_output_paths(input_path: Path, output_directory: Path) -> dict[Path, Path]:
    """Map each image file at `input_path` to its output path, preserving subdirectories and skipping old outputs."""
    require(input_path.exists(), f"{input_path} does not exist; expected an image file or a directory")
    if not input_path.is_dir():
        return {input_path: output_directory / input_path.name}
    sources = find_image_files(input_path)
    resolved_directory = output_directory.resolve()
    if input_path.resolve() in resolved_directory.parents:
        sources = [source for source in sources if not source.resolve().is_relative_to(resolved_directory)]
    require(sources, f"the directory {input_path} contains no image files")
    return {source: output_directory / source.relative_to(input_path) for source in sources}


class OverwriteGuard:
    """Reject an output path that is an input, that another source has used, or that exists without `overwrite`."""

    def __init__(self, input_paths: Iterable[Path], overwrite: bool) -> None:
        self.overwrite = overwrite
        self.input_file_ids = {_get_file_id(path) for path in input_paths if path.exists()}
        self.source_by_output: dict[str, Path] = {}

    def validate_output(self, output_path: Path, source: Path) -> None:
        """Raise an `InputError` if the result for `source` must not be written to `output_path`."""
        other_source = self.source_by_output.get(_normalize_case(output_path))
        require(
            other_source is None,
            f"{source} and {other_source} would both be written to {output_path}; use a different --out for each",
        )
        if output_path.exists():
            is_input = _get_file_id(output_path) in self.input_file_ids
            require(not is_input, f"{output_path} is an input and would be overwritten; choose another --out")
            require(self.overwrite, f"{output_path} exists; choose another --out, or add --overwrite")

    def register_output(self, output_path: Path, source: Path) -> None:
        """Record that `output_path` belongs to `source`."""
        self.source_by_output[_normalize_case(output_path)] = source


def _get_file_id(path: Path) -> tuple[int, int]:
    """Return the device and inode numbers, which are equal for all links to a file."""
    stat_result = path.stat()
    return stat_result.st_dev, stat_result.st_ino


def _normalize_case(path: Path) -> str:
    """Case-fold a path, because some file systems are case-insensitive."""
    return str(path).casefold()
