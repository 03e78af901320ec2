"""The trainer of `train noise`, which trains the thesis's ensemble and a detector."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from torch import Tensor

from bp_torch.devices import resolve_device
from bp_torch.noise.baselines.ensemble import train_ensemble
from bp_torch.noise.models.detector import Detector
from bp_torch.noise.models.run_model import NoiseRunModel
from bp_torch.noise.training.batches import DetectorBatch, sample_detector_batch
from bp_torch.noise.training.evaluation import evaluate_detector
from bp_torch.noise.training.losses import compute_detector_loss
from bp_torch.noise.training.synthetic.grayscale import generate_grayscale_images
from bp_torch.runs.settings import Settings
from bp_torch.runs.synthetic import STEPS_PER_EPOCH, SyntheticTrainer
from bp_torch.runs.task import EvaluationResult, TrainingInfo
from bp_torch.training.history import History

TRAINING_IMAGE_COUNT = 200
FINETUNING_LR_FACTOR = 0.03  # of the learning rate for training from scratch


class NoiseTrainer(SyntheticTrainer):
    """Train the ensemble on construction, and the detector in the training loop."""

    supports_graphs = True

    def __init__(
        self,
        photos: list[np.ndarray],
        test_images: list[np.ndarray],
        settings: Settings,
        resume: History | None,
        initial_detector: Detector | None = None,
    ) -> None:
        epochs, seed, device = settings.fit.epochs, settings.fit.seed, resolve_device(settings.run.device)
        self.test_images = test_images
        self.training_images = generate_grayscale_images(TRAINING_IMAGE_COUNT, photos, seed)
        self.is_finetuning = initial_detector is not None
        self.detector = initial_detector or Detector(seed)
        # The ensemble has only 120 samples, so its training time is negligible.
        ensemble, _ = train_ensemble(list(self.training_images), seed, device)
        verb = "Fine-tuning" if self.is_finetuning else "Training"
        description = (
            f"Trained the 3-3-1 ensemble. {verb} the detector for {epochs} epochs of {STEPS_PER_EPOCH} batches."
        )
        info = TrainingInfo(
            device=device,
            description=[description],
            error_name="detector's loss",
            training_data_description="patches with synthetic noise",
            eval_split_name="test",
        )
        model = NoiseRunModel({"detector": self.detector, "ensemble": ensemble})
        super().__init__(model, "detector", info, settings.fit, resume)
        if self.is_finetuning:
            schedule = self.loop.config.compute_learning_rate
            self.loop.config = replace(
                self.loop.config, compute_learning_rate=lambda step: FINETUNING_LR_FACTOR * schedule(step)
            )
            # The tests for divergence and for a failed resume compare with the loss of random weights.
            self.untrained_loss = self.compute_loss(Detector(seed).to(device), self.probe_batch).item()

    def generate_batch(self, rng: Generator) -> DetectorBatch:
        return sample_detector_batch(self.training_images, rng)

    def compute_loss(self, net: Detector, batch: DetectorBatch) -> Tensor:
        return compute_detector_loss(net, batch)

    def get_monitored_weights(self) -> dict[str, Tensor]:
        return {
            "first stage": self.detector.get_parameter("first_stage.0.weight"),
            "second stage": self.detector.get_parameter("second_stage.0.weight"),
        }

    def evaluate(self, with_figures: bool) -> EvaluationResult:
        return evaluate_detector(self.model, self.test_images, self.info.device, with_figures)
