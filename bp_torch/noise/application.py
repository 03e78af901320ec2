"""The `train noise` task: loading of its training and test images."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image, ImageOps
from torch import nn

from bp_torch.errors import InputError, map_with_error_handler, require
from bp_torch.io.images import find_image_files, read_image, to_opaque_8bit
from bp_torch.io.migrations import LoaderOptions
from bp_torch.nn.serialization import load as load_model
from bp_torch.noise.inference.networks import list_networks
from bp_torch.noise.models.detector import Detector
from bp_torch.noise.settings import NoiseSettings
from bp_torch.noise.training.evaluation import evaluate_detector
from bp_torch.noise.training.synthetic.photos import IMAGE_SIDE, PHOTO_WEIGHTS, load_skimage_photos
from bp_torch.noise.training.trainer import NoiseTrainer
from bp_torch.pretrained import load_by_name_or_path
from bp_torch.runs.evaluation import Evaluation
from bp_torch.runs.request import ResumeState, get_loader_options
from bp_torch.runs.settings import Settings
from bp_torch.runs.split import compute_crc32
from bp_torch.runs.task import Trainer
from bp_torch.settings import SettingsGroup
from bp_torch.training.history import History

DEFAULT_EPOCHS = 60
TEST_PHOTO_NAMES = ("chelsea", "rocket", "camera")
MAX_IMAGE_COUNT = 100
MIN_IMAGE_SIDE = 32  # in pixels
DOWNSAMPLED_SIDE = 1024  # an image several times this size is downsampled by an integer factor
TEST_STRIDE = 4  # the test images are the 4th, 8th and 12th of `--images`


@dataclass
class NoiseTask:
    """The data of a `train noise` run, as (H, W) uint8 images. It implements the `Task` protocol."""

    training_photos: list[np.ndarray]
    test_images: list[np.ndarray]
    application_settings: SettingsGroup
    load_errors: list[str]
    initial_detector: Detector | None = None  # the one that `finetune` names
    max_divergence_retries: ClassVar[int] = 0
    name: str = "noise"
    notes: list[str] = field(default_factory=list)

    def get_setting_names(self) -> list[str]:
        return ["epochs", "seed", "device", "finetune", *self.application_settings.get_flag_specs()]

    def choose_defaults(self, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        return {"epochs": DEFAULT_EPOCHS}, []

    def compute_checksum(self) -> int:
        return compute_crc32(self.training_photos)

    def create_trainer(self, settings: Settings, resume: History | None) -> Trainer:
        return NoiseTrainer(self.training_photos, self.test_images, settings, resume, self.initial_detector)


def load(data: str, overrides: Mapping[str, Any], resume_state: ResumeState | None) -> NoiseTask:
    """Load the images of `--images`, or scikit-image's photographs, and split them into training and test sets."""
    settings = NoiseSettings.from_mapping(overrides)
    initial_detector = _load_initial_detector(overrides.get("finetune"), resume_state)
    test_photos = [load_skimage_photos([name])[0] for name in TEST_PHOTO_NAMES]
    load_errors: list[str] = []
    if settings.images is None:
        photos = load_skimage_photos([name for name in PHOTO_WEIGHTS if name not in TEST_PHOTO_NAMES])
    else:
        options = get_loader_options(resume_state)
        photos, load_errors = _load_directory(Path(settings.images), options)
        if len(photos) >= TEST_STRIDE:
            candidate_indices = range(TEST_STRIDE - 1, len(photos), TEST_STRIDE)
            test_indices = candidate_indices[: len(TEST_PHOTO_NAMES)]
            excluded_indices = candidate_indices if options.select_images_by_stride else test_indices
            test_photos = [photos[index] for index in test_indices]
            photos = [photo for index, photo in enumerate(photos) if index not in excluded_indices]
    return NoiseTask(photos, _fit_to_test_size(test_photos), settings, load_errors, initial_detector)


def evaluate(model: nn.Module, data: Any, overrides: Mapping[str, Any]) -> Evaluation:
    """Score the detector of `model` on a directory of clean images, to which noise is added."""
    require(isinstance(data, str | Path), f"data is a {type(data).__name__}, expected a directory of clean images")
    photos, load_errors = _load_directory(Path(data), LoaderOptions())
    result = evaluate_detector(model, _fit_to_test_size(photos), next(model.parameters()).device, with_figures=True)
    return Evaluation.from_result(result, load_errors=load_errors)


def _fit_to_test_size(photos: list[np.ndarray]) -> list[np.ndarray]:
    return [np.array(ImageOps.fit(Image.fromarray(photo), (IMAGE_SIDE, IMAGE_SIDE))) for photo in photos]


def _load_initial_detector(source: Any, resume_state: ResumeState | None) -> Detector | None:
    """Return a copy of the detector to fine-tune, or None if `source` is None."""
    if resume_state and source is not None:
        # The checkpoint replaces the weights, so a resume needs `source` only if the run has no model file.
        with suppress(InputError):
            source = load_model(resume_state.directory)
    if source is None:
        return None
    is_path_or_name = isinstance(source, str | PathLike)
    model = load_by_name_or_path(source) if is_path_or_name else getattr(source, "model", source)
    detector = list_networks(model).get("detector")
    if not isinstance(detector, Detector):
        raise InputError(
            f"--finetune {source if is_path_or_name else 'model'} is a {type(model).__name__}, which has no noise "
            "detector; expected noise-detector, or a run of `train noise`"
        )
    return copy.deepcopy(detector).float().requires_grad_()


def _load_directory(directory: Path, options: LoaderOptions) -> tuple[list[np.ndarray], list[str]]:
    """Load up to `MAX_IMAGE_COUNT` evenly spaced files. Return the images, and the errors of the unusable files."""
    require(directory.is_dir(), f"{directory} is not a directory; expected a directory of clean images")
    paths = find_image_files(directory)
    require(paths, f"{directory} contains no image files; expected a directory of clean images")
    if options.select_images_by_stride:
        paths = paths[:: len(paths) // MAX_IMAGE_COUNT + 1]
    elif len(paths) > MAX_IMAGE_COUNT:
        paths = [paths[index * len(paths) // MAX_IMAGE_COUNT] for index in range(MAX_IMAGE_COUNT)]

    load_errors: list[str] = []
    results = map_with_error_handler(paths, _load_grayscale_image, lambda error: load_errors.append(str(error)))
    images = [image for _, image in results]
    if not images:
        raise InputError(load_errors[0])
    return images, load_errors


def _load_grayscale_image(path: Path) -> np.ndarray:
    image = to_opaque_8bit(read_image(path)).convert("L")
    require(
        min(image.size) >= MIN_IMAGE_SIDE,
        f"{path} is too small to train on: {image.width}×{image.height}, "
        f"expected at least {MIN_IMAGE_SIDE}×{MIN_IMAGE_SIDE}",
    )
    return np.asarray(image.reduce(max(1, min(image.size) // DOWNSAMPLED_SIDE)))
