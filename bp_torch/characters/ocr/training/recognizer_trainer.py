"""The base trainer of the text recognizer, from scratch or from trained weights."""

from dataclasses import replace

import torch
from numpy.random import Generator
from torch import Tensor, nn

from bp_torch.characters.ocr.recognizer import TextRecognizer
from bp_torch.characters.ocr.synthetic.glyph_sources import GlyphSources, find_matplotlib_fonts
from bp_torch.characters.ocr.synthetic.samples import (
    RecognizerSample,
    generate_recognizer_sample,
    load_background_images,
)
from bp_torch.characters.ocr.training.losses import compute_recognizer_loss
from bp_torch.devices import resolve_device
from bp_torch.runs.logging.summary import format_count
from bp_torch.runs.settings import Settings
from bp_torch.runs.split import Split
from bp_torch.runs.synthetic import STEPS_PER_EPOCH, SyntheticTrainer
from bp_torch.runs.task import TrainingInfo
from bp_torch.training.history import History

SYNTHETIC_LINE_WIDTH = 96  # pixels


class LineGenerator:
    """Generates synthetic lines from stroke templates, Matplotlib's fonts and, unless it is None, `mnist`."""

    def __init__(self, mnist: Split | None) -> None:
        self.sources = GlyphSources(mnist, find_matplotlib_fonts())
        self.photos = load_background_images()

    def generate_sample(self, rng: Generator, letters: str = "") -> RecognizerSample:
        return generate_recognizer_sample(self.sources, self.photos, SYNTHETIC_LINE_WIDTH, rng, letters)

    def select_renderable(self, characters: str) -> str:
        """Return those of `characters` that every font defines."""
        fonts = self.sources.print_fonts
        return "".join(character for character in characters if all(font.has_glyph(character) for font in fonts))


class RecognizerTrainer(SyntheticTrainer):
    """Trains `model`, which is a recognizer or a reader. `finetune_lr_factor` is None for untrained weights."""

    def __init__(
        self,
        model: nn.Module,
        data_description: str,
        finetune_lr_factor: float | None,
        settings: Settings,
        resume: History | None,
    ) -> None:
        action = "Training" if finetune_lr_factor is None else "Fine-tuning"
        duration = format_count(settings.fit.epochs, "epoch")
        info = TrainingInfo(
            device=resolve_device(settings.run.device),
            description=[f"{action} the text recognizer for {duration} of {STEPS_PER_EPOCH} batches."],
            error_name="CTC loss of a character",
            training_data_description=data_description,
            eval_split_name="test",
        )
        super().__init__(model, "" if isinstance(model, TextRecognizer) else "recognizer", info, settings.fit, resume)
        if finetune_lr_factor is None:
            return
        schedule = self.loop.config.compute_learning_rate
        self.loop.config = replace(
            self.loop.config, compute_learning_rate=lambda step: finetune_lr_factor * schedule(step)
        )
        # Divergence is measured against an untrained network, because the initial loss may already be near 0.
        untrained_net = TextRecognizer(**self.recognizer.config()).to(info.device)
        with torch.no_grad():
            self.untrained_loss = self.compute_loss(untrained_net, self.probe_batch).item()

    @property
    def recognizer(self) -> TextRecognizer:
        assert isinstance(self.net, TextRecognizer)
        return self.net

    def compute_loss(self, net: TextRecognizer, batch: list[RecognizerSample]) -> Tensor:
        return compute_recognizer_loss(net, batch)

    def get_monitored_weights(self) -> dict[str, Tensor]:
        return {
            "first layer": self.net.get_parameter("backbone.0.weight"),
            "last layer": self.net.get_parameter("output.weight"),
        }
