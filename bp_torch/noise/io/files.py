"""`denoise_files`, which implements `bp-torch denoise`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from bp_torch.errors import ErrorHandler, map_with_error_handler, require
from bp_torch.io.atomic import open_atomic
from bp_torch.noise.inference.denoiser import Denoiser
from bp_torch.noise.io.output_paths import OverwriteGuard, plan_output_paths
from bp_torch.noise.io.protected_areas import (
    ProtectedArea,
    apply_orientation,
    build_protected_mask,
    load_protected_area,
)
from bp_torch.noise.io.rewrite import rewrite_image_file


class FileResult(NamedTuple):
    """The result of denoising one file. `str` gives the line that `bp-torch denoise` prints.

    Attributes:
        source: The path of the input file.
        output: The path of the output file.
        changed_count: The number of pixels that changed, over all pages.
        pixel_count: The number of pixels, over all pages.
        format: The file format, such as `"PNG"`.
        skip_reasons: Why the file, or a page or a channel of it, was left unchanged despite flagged pixels.
    """

    source: Path
    output: Path
    changed_count: int
    pixel_count: int
    format: str
    skip_reasons: tuple[str, ...] = ()

    def __str__(self) -> str:
        changed_fraction = self.changed_count / self.pixel_count
        counts = f"{self.changed_count:,} of {self.pixel_count:,} pixels ({changed_fraction:.2%})"
        line = f"{self.source}: changed {counts}, in {self.output}"
        if self.skip_reasons:
            outcome = "partly skipped" if self.changed_count else "skipped"
            line += f"; {outcome} because {'; '.join(self.skip_reasons)}; add --force to denoise it"
        if self.format == "JPEG" and self.changed_count:
            line += "; warning: JPEG smears impulses and is lossy, so denoise the original if there is one"
        return line


def denoise_files(
    images: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    overwrite: bool = False,
    save_map: bool = False,
    protect: Sequence[str | Path] = (),
    on_done: Callable[[FileResult], None] | None = None,
    on_error: ErrorHandler | None = None,
    **options: Any,
) -> list[FileResult]:
    """Denoise image files, preserving their format and metadata, as `bp-torch denoise` does.

    An input is never overwritten, nor one output by another.

    Args:
        images: One or more paths of image files, or of directories that are searched recursively.
        out: The output directory. Each file keeps its name and its subdirectory.
        overwrite: Replace files that already exist in `out`.
        save_map: Also write each image's noise map, as `FILE.map.png`, or as `FILE.map.tif` for a stack.
        protect: Areas that must not change, in displayed coordinates. Each is `"left,top,width,height"`, or the path
            of a mask file whose white pixels are protected.
        on_done: Called with each `FileResult` as soon as its file is written.
        on_error: Called with the error of each file that fails, after which the other files are processed. By default
            the error is raised.
        **options: `method` and the other options of `noise.repair`.

    Returns:
        A `FileResult` for each file written, with the fields `source`, `output`, `changed_count`, `pixel_count`,
        `format` and `skip_reasons`.

    Raises:
        InputError: If an option is invalid or, without `on_error`, if a file cannot be read or must not be written.
    """
    if isinstance(images, str | Path):
        images = [images]
    if isinstance(protect, str | Path):
        protect = [protect]
    denoiser = Denoiser.from_options(**options)
    protected_areas = [load_protected_area(area) for area in protect]
    output_directory = Path(out)
    require(output_directory.is_dir() or not output_directory.exists(), f"--out {out} is a file; expected a directory")

    input_paths = [Path(image) for image in images]
    output_by_source: dict[Path, Path] = {}
    plans = map_with_error_handler(input_paths, lambda path: plan_output_paths(path, output_directory), on_error)
    for _, plan in plans:
        output_by_source.update(plan)
    mask_paths = [Path(area) for area in protect]  # the guard ignores a rectangle, because no such file exists
    guard = OverwriteGuard([*output_by_source, *mask_paths], overwrite)

    def process_file(source: Path) -> FileResult:
        output_path = output_by_source[source]
        reserved_paths = [output_path]
        if save_map:  # the map's format depends on the page count, which is unknown until the file is read
            reserved_paths += [_get_map_path(output_path, "png"), _get_map_path(output_path, "tif")]
        for path in reserved_paths:
            guard.validate_output(path, source)
        result = _denoise_file(source, output_path, denoiser, protected_areas, save_map)
        for path in reserved_paths:
            guard.register_output(path, source)
        if on_done:
            on_done(result)
        return result

    return [result for _, result in map_with_error_handler(output_by_source, process_file, on_error)]


def _denoise_file(
    source: Path, output_path: Path, denoiser: Denoiser, protected_areas: list[ProtectedArea], save_map: bool
) -> FileResult:
    """Denoise every page of `source`, and write the result atomically."""
    page_pixel_counts: list[int] = []
    noise_maps: list[Image.Image] = []
    skip_reasons: list[str] = []

    def denoise_page(channels: np.ndarray, orientation: int) -> np.ndarray:
        protected_mask = None
        if protected_areas:
            protected_mask = build_protected_mask(protected_areas, channels.shape[1:], orientation, source)
        result = denoiser._replace(protect=protected_mask).process_image(torch.from_numpy(channels))
        skip_reasons.extend(result.skip_reasons)
        page_pixel_counts.append(channels[0].size)
        if save_map:
            noise_map = apply_orientation(result.noise_mask.numpy().any(axis=0), orientation)
            noise_maps.append(Image.fromarray(np.ascontiguousarray(noise_map)))
        return result.denoised.numpy()

    with open_atomic(output_path) as file:
        file_format, changed_count, skip_reason = rewrite_image_file(source, file, denoise_page, denoiser.force)
    if skip_reason:
        skip_reasons.append(skip_reason)
    if save_map:
        _save_noise_maps(noise_maps, output_path)
    unique_reasons = tuple(dict.fromkeys(skip_reasons))
    return FileResult(source, output_path, changed_count, sum(page_pixel_counts), file_format, unique_reasons)


def _save_noise_maps(noise_maps: list[Image.Image], output_path: Path) -> None:
    """Save one map as a PNG file, or several as a TIFF stack."""
    first_map, *other_maps = noise_maps
    if other_maps:
        with open_atomic(_get_map_path(output_path, "tif")) as file:
            first_map.save(file, "TIFF", save_all=True, append_images=other_maps)
    else:
        with open_atomic(_get_map_path(output_path, "png")) as file:
            first_map.save(file, "PNG")


def _get_map_path(output_path: Path, extension: str) -> Path:
    return Path(f"{output_path}.map.{extension}")
