"""The task that fine-tunes a text recognizer on a user's line images."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import nn

from bp_torch.characters.ocr.decoding import ALPHABET
from bp_torch.characters.ocr.line_image import append_margin, resize_line_image
from bp_torch.characters.ocr.reader import get_recognizer
from bp_torch.characters.ocr.recognizer import TextRecognizer
from bp_torch.characters.ocr.synthetic.random_choice import sample_item
from bp_torch.characters.ocr.synthetic.samples import RecognizerSample
from bp_torch.characters.ocr.training.augmentation import augment_line_image
from bp_torch.characters.ocr.training.evaluation import compute_scores, evaluate_recognizer, predict_texts
from bp_torch.characters.ocr.training.line_dataset import LabeledLine, load_lines
from bp_torch.characters.ocr.training.recognizer_trainer import LineGenerator, RecognizerTrainer
from bp_torch.errors import InputError
from bp_torch.runs.logging.summary import format_count
from bp_torch.runs.settings import Settings, UserDataSettings
from bp_torch.runs.split import compute_crc32, compute_holdout_mask
from bp_torch.runs.task import EvaluationResult, Trainer
from bp_torch.training.fit import Callback
from bp_torch.training.history import History, ValidationResult

TEST_FRACTION = 0.2
EPOCH_RANGE = (30, 200)
EPOCHS_PER_SQRT_LINE_COUNT = 4
LR_FACTOR = 0.1  # relative to training from scratch; a higher one forgets more
NEW_CHARACTERS_LR_FACTOR = 0.25
USER_LINES_PER_BATCH = 5
LETTER_LINES_PER_BATCH = 4  # synthetic; without them, a few dozen lines are memorized and rare letters are not learned
NUMBER_LINES_PER_BATCH = 6  # synthetic; this rehearsal retains the digits and the styles that the user's lines lack
WIDTH_MULTIPLE = 32  # pixels; limits the number of distinct batch shapes, each of which initializes new kernels
CURVE_INTERVAL_EPOCHS = 5
MAX_CURVE_LINES = 64


@dataclass
class LineTask:
    """Implements the `Task` protocol for `train DIRECTORY --finetune RECOGNIZER`."""

    name: str
    base_recognizer: TextRecognizer
    train_samples: list[RecognizerSample]
    test_lines: list[LabeledLine]
    application_settings: UserDataSettings
    notes: list[str]
    load_errors: list[str]
    max_divergence_retries: ClassVar[int] = 0

    def get_setting_names(self) -> list[str]:
        return ["epochs", "seed", "device", "test", "finetune"]

    def choose_defaults(self, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        epochs = EPOCHS_PER_SQRT_LINE_COUNT * math.sqrt(len(self.train_samples))
        return {"epochs": int(np.clip(epochs, *EPOCH_RANGE))}, []

    def compute_checksum(self) -> int:
        # Preprocessed images vary in their last bits between machines, so only the texts are included.
        texts = [line.text for line in self.train_samples] + [line.text for line in self.test_lines]
        return compute_crc32([np.frombuffer("\n".join(texts).encode(), np.uint8)])

    def create_trainer(self, settings: Settings, resume: History | None) -> Trainer:
        return LineTrainer(self, settings, resume)

    def create_recognizer(self) -> TextRecognizer:
        """Return a copy of the base recognizer that can output every training text and fits every training line."""
        recognizer = self.base_recognizer.extend_alphabet("".join(sample.text for sample in self.train_samples))
        if recognizer.transform.width is not None:
            max_width = max(append_margin(sample.image).shape[1] for sample in self.train_samples)
            recognizer.transform.width = max(recognizer.transform.width, max_width)
        return recognizer.float().requires_grad_()


def load_line_task(directory: str | Path, overrides: Mapping[str, Any], base_model: nn.Module) -> LineTask:
    """Return the task for a directory of line images with a CSV file. `base_model` is a recognizer or a reader."""
    base_recognizer = get_recognizer(base_model)
    settings = UserDataSettings.from_mapping(overrides)
    lines, load_errors = load_lines(Path(directory))
    lines = [line for line in lines if line.image is not None]
    if not lines:
        raise InputError(f"{directory} has no readable line image: {load_errors[-1]}")

    test_lines: list[LabeledLine] = []
    if settings.has_test_data:
        test_lines, test_errors = load_lines(Path(settings.test))
        load_errors += test_errors
    elif settings.needs_test_split:
        is_test = compute_holdout_mask(len(lines), TEST_FRACTION)
        test_lines = [lines[index] for index in np.flatnonzero(is_test)]
        lines = [lines[index] for index in np.flatnonzero(~is_test)]

    samples = [RecognizerSample(line.image, line.text) for line in lines if line.image is not None]
    notes = [f"{format_count(len(samples), 'training line')} and {format_count(len(test_lines), 'test line')}."]
    task = LineTask(Path(directory).resolve().name, base_recognizer, samples, test_lines, settings, notes, load_errors)
    alphabet = task.create_recognizer().alphabet
    if new_characters := alphabet.removeprefix(base_recognizer.alphabet):
        task.notes.append(f"New characters: {new_characters}")
    if unknown_characters := set("".join(line.text for line in test_lines)) - set(alphabet):
        task.notes.append(f"Only in the test lines, and so always misread: {''.join(sorted(unknown_characters))}")
    return task


class LineTrainer(RecognizerTrainer):
    """Fine-tunes all layers on augmented lines of the task, mixed with synthetic lines."""

    def __init__(self, task: LineTask, settings: Settings, resume: History | None) -> None:
        self.task = task
        self.generator = LineGenerator(mnist=None)
        recognizer = task.create_recognizer()
        self.has_extended_alphabet = recognizer.alphabet != ALPHABET
        self.letters = self.generator.select_renderable(recognizer.alphabet.removeprefix(ALPHABET))
        lr_factor = LR_FACTOR if recognizer.alphabet == task.base_recognizer.alphabet else NEW_CHARACTERS_LR_FACTOR
        super().__init__(recognizer, "the augmented and synthetic lines", lr_factor, settings, resume)

    def generate_batch(self, rng: Generator) -> list[RecognizerSample]:
        lines = [sample_item(self.task.train_samples, rng) for _ in range(USER_LINES_PER_BATCH)]
        batch = _pad_samples([RecognizerSample(augment_line_image(image, rng), text) for image, text in lines])
        if self.letters:
            batch += [self.generator.generate_sample(rng, self.letters) for _ in range(LETTER_LINES_PER_BATCH)]
        for _ in range(NUMBER_LINES_PER_BATCH):
            sample = self.generator.generate_sample(rng)
            if not (self.has_extended_alphabet and "?" in sample.text):  # that label would contradict the new letters
                batch.append(sample)
        return batch

    def train(self, callbacks: Sequence[Callback]) -> History:
        return super().train([self._record_test_curve, *callbacks])

    def _record_test_curve(self, _: nn.Module, history: History) -> None:
        """Add the loss and the accuracy on some test lines to `history`. They do not affect the training."""
        lines = self.task.test_lines[:: math.ceil(len(self.task.test_lines) / MAX_CURVE_LINES) or 1]
        alphabet = set(self.recognizer.alphabet[1:])
        samples = [
            RecognizerSample(image, text) for image, text, _ in lines if image is not None and set(text) <= alphabet
        ]
        last_epoch = history.validation[-1].epoch if history.validation else 0
        is_due = history.epochs % CURVE_INTERVAL_EPOCHS == 0 or history.stopped == "epochs"
        if not (samples and is_due and history.epochs > last_epoch):
            return
        with torch.no_grad():
            loss = self.compute_loss(self.recognizer, _pad_samples(samples)).item()
        accuracy = compute_scores(lines, predict_texts(self.recognizer, lines)).accuracy
        history.validation.append(ValidationResult(history.epochs, loss, accuracy))

    def evaluate(self, with_figures: bool) -> EvaluationResult:
        result = EvaluationResult({"train_samples": len(self.task.train_samples)}, [])
        lines = self.task.test_lines
        if not lines:
            return result
        base_scores = compute_scores(lines, predict_texts(self.task.base_recognizer, lines))
        result |= evaluate_recognizer(self.recognizer, lines, "test line", with_figures)
        return result | EvaluationResult(base_scores.get_metrics("base_test"), [f"Before fine-tuning: {base_scores}."])


def _pad_samples(samples: Sequence[RecognizerSample]) -> list[RecognizerSample]:
    """Pad all images to the same width."""
    width = WIDTH_MULTIPLE * math.ceil(max(sample.image.shape[1] for sample in samples) / WIDTH_MULTIPLE)
    return [RecognizerSample(resize_line_image(image, width), text) for image, text in samples]
