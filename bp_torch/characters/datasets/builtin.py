"""The built-in character tasks. Each loader takes the user's overrides, and its name is listed in `settings.py`."""

from collections.abc import Mapping
from typing import Any

from bp_torch.characters.augmentation import Distort
from bp_torch.characters.datasets.downloads import load_digits, load_idx_dataset
from bp_torch.characters.datasets.glyphs import GlyphTask
from bp_torch.characters.datasets.sequence import SequenceTask
from bp_torch.characters.settings import SequenceSettings
from bp_torch.characters.task import CharacterTask
from bp_torch.io.schemas import CharacterFormat
from bp_torch.runs.settings import RunSettings
from bp_torch.runs.split import Split
from bp_torch.runs.supervised import SupervisedTask

DIGITS_FORMAT = CharacterFormat(
    size=8,
    peak=16,
    box_height=8,
    box_width=6.5,
    stroke_width=0.18,
    stretch_fraction=0.5,
    deslant_fraction=0.7,
    max_multi_character_score=1,
)
MNIST_FORMAT = CharacterFormat(
    size=28,
    peak=255,
    box_height=20,
    box_width=20,
    stroke_width=0.125,
    center_by_mass=True,
    deslant_fraction=0.5,
    max_multi_character_score=1,
)
FASHION_MNIST_FORMAT = CharacterFormat(size=28, peak=255, box_height=28, box_width=28, stroke_width=None)
IDX_DEFAULTS = {"hidden": 512, "batch_size": 64, "weight_decay": 1e-4, "validation": 1 / 30}


def build_optdigits_task(name: str, train: Split, test: Split | None) -> CharacterTask:
    """Return a task for handwritten 8×8 digits in the format of UCI's optdigits."""
    return CharacterTask(
        name=name,
        train=train,
        test=test,
        classes=list(range(10)),
        schema=DIGITS_FORMAT,
        defaults={"hidden": 512, "lr": 0.05, "epochs": 150, "weight_decay": 1e-4, "distort": True},
        augmentation=Distort(8, 8, rotation=0.12, stretch=0.08, shear=0.1, shift=0.06, elastic=0.08),
    )


def load_digits_task(overrides: Mapping[str, Any]) -> SupervisedTask:
    train, test = load_digits().train_test_split(0.2)
    return build_optdigits_task("digits", train, test)


def load_glyphs_task(overrides: Mapping[str, Any]) -> SupervisedTask:
    return GlyphTask()


def load_sequence_task(overrides: Mapping[str, Any]) -> SupervisedTask:
    return SequenceTask(SequenceSettings.from_mapping(overrides))


def load_mnist_task(overrides: Mapping[str, Any]) -> SupervisedTask:
    dataset = load_idx_dataset("MNIST", overrides.get("data_dir", RunSettings.data_dir))
    defaults = IDX_DEFAULTS | {"lr": 0.1, "epochs": 12}
    if overrides.get("distort"):  # augmentation needs more epochs and less regularization
        defaults |= {"epochs": 120, "batch_size": 128, "weight_decay": 2e-5}
    return CharacterTask(
        name="mnist",
        train=dataset.train,
        test=dataset.test,
        classes=list(range(10)),
        schema=MNIST_FORMAT,
        defaults=defaults,
    )


def load_fashion_mnist_task(overrides: Mapping[str, Any]) -> SupervisedTask:
    dataset = load_idx_dataset("FashionMNIST", overrides.get("data_dir", RunSettings.data_dir))
    return CharacterTask(
        name="fashion-mnist",
        train=dataset.train,
        test=dataset.test,
        classes=dataset.classes,
        schema=FASHION_MNIST_FORMAT,
        defaults=IDX_DEFAULTS | {"epochs": 20},
        augmentation=Distort(28, 28, rotation=0.02, stretch=0.02, shear=0.01, shift=0.02, elastic=0.01),
    )


TASK_LOADERS = {
    "digits": load_digits_task,
    "glyphs": load_glyphs_task,
    "mnist": load_mnist_task,
    "fashion-mnist": load_fashion_mnist_task,
    "sequence": load_sequence_task,
}
