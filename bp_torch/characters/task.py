"""The single-character classification task."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from bp_torch.characters.augmentation import Distort
from bp_torch.io.schemas import CharacterFormat
from bp_torch.nn.predictor import Predictor
from bp_torch.nn.serialization import MODEL_FILENAME, load
from bp_torch.runs.inference import compute_outputs
from bp_torch.runs.request import ResumeState
from bp_torch.runs.settings import Settings
from bp_torch.runs.supervised import SupervisedTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PLOTTED_ERRORS = 40
MAX_LABEL_LENGTH = 7


@dataclass(kw_only=True)
class CharacterTask(SupervisedTask):
    """Classification of images in the `CharacterFormat` of `schema`, flattened in row-major order."""

    schema: CharacterFormat
    adopted_checksum: int | None = None

    def __post_init__(self) -> None:
        size = self.schema.size
        self.scaling = {"input_scale": torch.tensor(float(self.schema.peak))}
        self.augmentation = self.augmentation or Distort(size, size)

    def build_predictor(self, settings: Settings) -> Predictor:
        predictor = super().build_predictor(settings)
        predictor.metadata.schema = self.schema  # a base model's format may not have this data's limits
        return predictor

    def adopt_checksum(self, resume_state: ResumeState) -> None:
        """Use the data checksum of the resumed run if its classes match, instead of verifying the images."""
        has_model = (resume_state.directory / MODEL_FILENAME).exists()
        if has_model and load(resume_state.directory).classes == self.classes:
            self.adopted_checksum = resume_state.metadata.checksum

    def compute_checksum(self) -> int:
        return super().compute_checksum() if self.adopted_checksum is None else self.adopted_checksum

    def plot_figures(self, predictor: Predictor) -> dict[str, "Figure"]:
        """Add a grid of misclassified images to the standard figures."""
        from bp_torch.runs.logging.figures import plot_image_grid, truncate_label  # imports matplotlib

        size, max_intensity = self.schema.size, self.schema.peak
        inputs, targets = self.test or self.train
        class_names = [truncate_label(name, MAX_LABEL_LENGTH) for name in self.classes or ()]
        predictions = compute_outputs(predictor, inputs).argmax(-1)
        error_indices = (predictions != targets).nonzero().flatten()
        images, captions = [], []
        for index in error_indices[:MAX_PLOTTED_ERRORS]:
            images.append((inputs[index] / max_intensity).view(size, size).numpy())
            captions.append(f"{class_names[targets[index]]} as {class_names[predictions[index]]}")
        figure = plot_image_grid(images, captions, f"{len(error_indices)} of {len(targets)} misclassified")
        return super().plot_figures(predictor) | {"misread": figure}
