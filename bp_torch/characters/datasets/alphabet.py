"""Load a user's alphabet as a task, from one subdirectory per class or from labeled text grids."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from bp_torch.characters.augmentation import Distort
from bp_torch.characters.preprocessing.pipeline import CHARACTER_FILE_SUFFIXES, load_characters
from bp_torch.characters.task import CharacterTask
from bp_torch.errors import InputError, require
from bp_torch.io.images import find_image_files
from bp_torch.io.schemas import CharacterFormat
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.settings import UserDataSettings
from bp_torch.runs.split import Split

IMAGE_SIZE = 24
ALPHABET_FORMAT = CharacterFormat(
    size=IMAGE_SIZE, peak=255, box_height=19, box_width=19, stroke_width=0.12, center_by_mass=True, stretch_fraction=0.5
)
AUGMENTATION = Distort(IMAGE_SIZE, IMAGE_SIZE, rotation=0.12, stretch=0.1, shear=0.1, shift=0.05, elastic=0.06)
MAX_FILE_COUNT = 1_000_000
MIN_CLASS_SIZE_FOR_TEST = 5
MIN_CLASS_SIZE_FOR_VALIDATION = 30
MULTI_CHARACTER_MARGIN = 1.25  # the rejection threshold, relative to the training set's highest multi-character score
TOTAL_AUGMENTED_SAMPLES = 200_000  # over all epochs; determines the default epoch count
PARTIAL_FINETUNING_LR_FACTOR = 0.1  # if some classes have no samples; a larger step would unlearn them


class AlphabetSamples(NamedTuple):
    labels: list[str]
    paths: list[Path]
    images: np.ndarray  # (N, pixels)
    is_frame_removed: np.ndarray  # (N,) booleans
    max_multi_character_score: float

    def has_boxed_symbols(self) -> bool:
        """Return whether only some classes are framed. A form's boxes would frame all classes equally."""
        fractions = self._compute_class_fractions(self.is_frame_removed)
        return max(fractions) - min(fractions) >= 0.5

    def has_disjoint_strokes(self, character_format: CharacterFormat) -> bool:
        """Return whether at least half the images of some class have blank columns between their strokes."""
        column_maxima = self.images.reshape(-1, character_format.size, character_format.size).max(axis=1)
        column_mask = column_maxima > character_format.peak / 2
        run_counts = (column_mask[:, 1:] & ~column_mask[:, :-1]).sum(axis=1) + column_mask[:, 0]
        return max(self._compute_class_fractions(run_counts > 1)) >= 0.5

    def validate_classes(self, classes: list[str], source_name: str, reference_name: str) -> None:
        """Raise if these samples, from `source_name`, have a label that is not among `reference_name`'s classes."""
        unknown_classes = sorted(set(self.labels) - set(classes))
        require(
            not unknown_classes,
            f"{source_name} has classes that are not in {reference_name}: {', '.join(unknown_classes[:10])}",
        )

    def to_split(self, classes: list[str]) -> Split:
        """Return the samples with each label replaced by its index in `classes`."""
        index_by_label = {label: index for index, label in enumerate(classes)}
        return Split(torch.from_numpy(self.images), torch.tensor([index_by_label[label] for label in self.labels]))

    def _compute_class_fractions(self, mask: np.ndarray) -> list[float]:
        """Return the fraction of each class's samples for which `mask` is True."""
        _, class_indices = np.unique(self.labels, return_inverse=True)
        return (np.bincount(class_indices, mask) / np.bincount(class_indices)).tolist()


def load_alphabet(
    root: Path, settings: UserDataSettings, allow_boxed_symbols: bool = True, base_model: Predictor | None = None
) -> CharacterTask:
    """Return the task for a directory of class subdirectories, or for a file or directory of text grids.

    With a `base_model` to fine-tune, the images get its format.
    """
    require(
        not _has_training_subdirectory(root),
        f"{root} is already split; pass its training directory as DATA and its test directory as --test",
    )
    base_format = base_model.metadata.get_schema(CharacterFormat) if base_model else None
    samples, character_format, load_errors = _load_samples_and_format(root, allow_boxed_symbols, base_format)
    classes = sorted(set(samples.labels))
    base_labels = [str(label) for label in base_model.classes or ()] if base_model else []
    has_base_classes = set(classes) <= set(base_labels)
    if has_base_classes:
        classes = base_labels
    require(
        len(classes) > 1,
        f"{root} has one class, `{classes[0]}`, expected at least 2; add a subdirectory or a labeled grid per class",
    )

    train, test = samples.to_split(classes), None
    min_class_size = min(Counter(samples.labels).values())
    class_list = " ".join(classes)[:200]
    notes = [f"Loaded {len(train.inputs):,} characters in {len(classes)} classes from {root}: {class_list}"]
    training_error_count = len(load_errors)
    if settings.has_test_data:
        test_samples = load_samples(Path(settings.test), character_format, load_errors)
        test_samples.validate_classes(classes, f"--test {settings.test}", str(root))
        test = test_samples.to_split(classes)
    elif settings.needs_test_split and min_class_size >= MIN_CLASS_SIZE_FOR_TEST:
        train, test = train.train_test_split(0.2)
    elif settings.needs_test_split:
        notes.append(
            f"No test split: it requires {MIN_CLASS_SIZE_FOR_TEST} samples per class, and the smallest class has "
            f"{min_class_size}. Training on all samples."
        )

    defaults: dict[str, Any] = {
        "hidden": 256,
        "lr": 0.03,
        "epochs": int(np.clip(TOTAL_AUGMENTED_SAMPLES // len(train.inputs), 20, 1500)),
        "weight_decay": 1e-4,
        "distort": True,
        "validation": 0.1 if min_class_size >= MIN_CLASS_SIZE_FOR_VALIDATION else 0.0,
    }
    if len(classes) > len(set(samples.labels)):
        defaults["lr"] *= PARTIAL_FINETUNING_LR_FACTOR
    return CharacterTask(
        name=root.resolve().stem,
        train=train,
        test=test,
        classes=base_model.classes if base_model and has_base_classes else classes,
        schema=character_format,
        defaults=defaults,
        augmentation=replace(AUGMENTATION, height=character_format.size, width=character_format.size),
        application_settings=settings,
        notes=notes,
        load_errors=load_errors,
        unreadable_test_count=len(load_errors) - training_error_count,
        base_model=base_model,
    )


def _has_training_subdirectory(root: Path) -> bool:
    """Return whether the class directories are inside a subdirectory named "train" or "training"."""
    paths = root.glob("[Tt]rain*/*")
    return any(path.is_dir() and path.parent.name.lower() in ("train", "training") for path in paths)


def _load_samples_and_format(
    root: Path, allow_boxed_symbols: bool, base_format: CharacterFormat | None
) -> tuple[AlphabetSamples, CharacterFormat, list[str]]:
    """Return the training samples, the format inferred from them, and the errors of unreadable files."""
    character_format = base_format or ALPHABET_FORMAT
    load_errors: list[str] = []
    samples = load_samples(root, character_format, load_errors)
    if allow_boxed_symbols and samples.has_boxed_symbols():  # load again without removing the frames
        character_format = replace(character_format, has_boxed_symbols=True)
        load_errors.clear()
        samples = load_samples(root, character_format, load_errors)
    score_threshold = MULTI_CHARACTER_MARGIN * max(samples.max_multi_character_score, 1)
    character_format = replace(
        character_format,
        has_disjoint_strokes=samples.has_disjoint_strokes(character_format),
        max_multi_character_score=score_threshold,
    )
    return samples, character_format, load_errors


def load_samples(root: Path, character_format: CharacterFormat, load_errors: list[str]) -> AlphabetSamples:
    """Load and preprocess all characters under `root`, appending each unreadable file's error to `load_errors`."""
    require(root.exists(), f"{root} does not exist")
    paths = find_image_files(root, CHARACTER_FILE_SUFFIXES) if root.is_dir() else [root]
    require(
        len(paths) <= MAX_FILE_COUNT,
        f"{root} contains {len(paths):,} files, expected at most {MAX_FILE_COUNT:,}; train on a subset",
    )
    has_subdirectories = root.is_dir() and any(path.parent != root for path in paths)
    if has_subdirectories:  # a top-level file is a README or an unlabeled image
        paths = [path for path in paths if path.parent != root]
    else:  # only text grids contain their own labels
        paths = [path for path in paths if path.suffix.lower() == ".txt"]

    labels, sample_paths, images, is_frame_removed = [], [], [], []
    max_score = 0.0
    for path in paths:
        try:
            characters = list(load_characters(path, character_format))
        except InputError as error:
            load_errors.append(str(error))
            continue
        for character in characters:
            labels.append(path.relative_to(root).parts[0] if has_subdirectories else character.label or path.stem)
            sample_paths.append(path)
            images.append(character.image.round().astype(np.uint8).ravel())
            is_frame_removed.append(character.is_frame_removed)
            max_score = max(max_score, character.multi_character_score)
    if not labels:
        message = f"{root} contains no characters; put each class's images in a subdirectory named after the class"
        raise InputError(load_errors[0] if load_errors else message)
    return AlphabetSamples(labels, sample_paths, np.stack(images), np.array(is_frame_removed), max_score)
