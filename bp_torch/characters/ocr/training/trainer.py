"""The `numbers` task: train a text recognizer on synthetic lines, from scratch or from trained weights."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from torch import nn

from bp_torch.characters.datasets.downloads import load_idx_dataset
from bp_torch.characters.ocr.reader import create_reader, get_recognizer
from bp_torch.characters.ocr.recognizer import TextRecognizer
from bp_torch.characters.ocr.synthetic.samples import RecognizerSample
from bp_torch.characters.ocr.training.evaluation import evaluate_recognizer
from bp_torch.characters.ocr.training.line_dataset import LabeledLine
from bp_torch.characters.ocr.training.recognizer_trainer import LineGenerator, RecognizerTrainer
from bp_torch.runs.settings import RunSettings, Settings
from bp_torch.runs.split import Split, compute_crc32
from bp_torch.runs.task import EvaluationResult, Trainer
from bp_torch.settings import SettingsGroup
from bp_torch.training.history import History

DEFAULT_EPOCHS = 80
BATCH_SIZE = 8
FINETUNE_LR_FACTOR = 0.03  # small, because the pretrained weights have converged on such lines
TEST_SAMPLE_COUNT = 200
TEST_SEED = 2**32  # far above the seeds used for training


@dataclass
class NumbersTask:
    """Implements the `Task` protocol for `train numbers`."""

    mnist: Split | None
    base_recognizer: TextRecognizer | None
    notes: list[str]
    name: str = "numbers"
    load_errors: list[str] = field(default_factory=list)
    application_settings: SettingsGroup = field(default_factory=SettingsGroup)
    max_divergence_retries: ClassVar[int] = 0

    def get_setting_names(self) -> list[str]:
        return ["epochs", "seed", "device", "data_dir", "finetune"]

    def choose_defaults(self, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        return {"epochs": DEFAULT_EPOCHS}, []

    def compute_checksum(self) -> int:
        return compute_crc32(list(self.mnist or ()))

    def create_trainer(self, settings: Settings, resume: History | None) -> Trainer:
        return NumbersTrainer(self, settings, resume)


def load_numbers_task(overrides: Mapping[str, Any], base_model: nn.Module | None = None) -> NumbersTask:
    """Return the task, which uses MNIST only if the data directory already contains it."""
    base_recognizer = None if base_model is None else get_recognizer(base_model)
    data_directory = overrides.get("data_dir", RunSettings.data_dir)
    if any(Path(data_directory, "MNIST", "raw").glob("train-images*")):
        mnist = load_idx_dataset("MNIST", data_directory).train
        return NumbersTask(mnist, base_recognizer, notes=["Generating lines from MNIST, strokes and fonts."])
    note = f"Generating lines from strokes and fonts. To add MNIST, download it to {data_directory} with `train mnist`."
    return NumbersTask(None, base_recognizer, notes=[note])


class NumbersTrainer(RecognizerTrainer):
    """Trains a new recognizer or a copy of the task's base recognizer, and pairs it with the pretrained detector."""

    def __init__(self, task: NumbersTask, settings: Settings, resume: History | None) -> None:
        self.generator = LineGenerator(task.mnist)
        if task.base_recognizer is None:
            recognizer, lr_factor = TextRecognizer(seed=settings.fit.seed), None
        else:
            recognizer, lr_factor = copy.deepcopy(task.base_recognizer).float(), FINETUNE_LR_FACTOR
        super().__init__(create_reader(recognizer), "synthetic lines", lr_factor, settings, resume)

    def generate_batch(self, rng: Generator) -> list[RecognizerSample]:
        return [self.generator.generate_sample(rng) for _ in range(BATCH_SIZE)]

    def evaluate(self, with_figures: bool) -> EvaluationResult:
        rng = np.random.default_rng(TEST_SEED)
        lines = [LabeledLine(*self.generator.generate_sample(rng)) for _ in range(TEST_SAMPLE_COUNT)]
        result = evaluate_recognizer(self.recognizer, lines, "synthetic test line", with_figures)
        return result._replace(tables={})  # the misread lines have no files to refer to
