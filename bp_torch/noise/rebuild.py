"""Retrain the denoiser's networks: python -m bp_torch.noise.rebuild OUTPUT_DIRECTORY --photos PHOTO_DIRECTORY

After an interruption, the same command resumes from the checkpoints in OUTPUT_DIRECTORY.
"""

import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from bp_torch.devices import resolve_device
from bp_torch.errors import InputError
from bp_torch.io.images import find_image_files, read_image, to_opaque_8bit
from bp_torch.io.migrations import migrate_rebuild_directory
from bp_torch.io.tensor_files import read_tensors
from bp_torch.nn.serialization import save
from bp_torch.noise.baselines.ensemble import train_ensemble
from bp_torch.noise.models.color_restorer import ColorRestorer
from bp_torch.noise.models.detector import Detector
from bp_torch.noise.models.pretrained import WEIGHTS_DIRECTORY, get_weights_path, load_network
from bp_torch.noise.models.refiner import Refiner
from bp_torch.noise.models.restorer import Restorer
from bp_torch.noise.training.batches import sample_detector_batch, sample_refiner_batch, sample_restorer_batch
from bp_torch.noise.training.losses import compute_detector_loss, compute_refiner_loss, compute_restorer_loss
from bp_torch.noise.training.synthetic.color import generate_color_images
from bp_torch.noise.training.synthetic.grayscale import generate_grayscale_images
from bp_torch.noise.training.synthetic.photos import load_skimage_photos
from bp_torch.noise.training.synthetic.saturated import generate_saturated_color_images, generate_saturated_images
from bp_torch.training.synthetic import build_rebuild_parser, generate_batches, get_checkpoint_path, train_and_save

IMAGES_PER_SHARD = 50  # the clean images are generated in shards, by parallel workers
ENSEMBLE_IMAGE_COUNT = 10


class TrainingConfig(NamedTuple):
    """The hyperparameters and data of one network."""

    create_network: Callable[[], torch.nn.Module]
    sample_batch: Callable[[np.ndarray, Generator, int], Any]
    batch_size: int
    saturated_count: int  # additional images in each shard that are largely black or white
    is_color: bool = False
    shard_count: int = 80
    step_count: int = 12_000


# In training order: the refiners are trained on the detector's output.
TRAINING_CONFIGS = {
    "detector": TrainingConfig(
        Detector, partial(sample_detector_batch, patch_side=48), batch_size=48, saturated_count=12
    ),
    "restorer": TrainingConfig(Restorer, sample_restorer_batch, batch_size=96, saturated_count=3),
    "color-restorer": TrainingConfig(
        ColorRestorer, sample_restorer_batch, batch_size=80, saturated_count=2, is_color=True
    ),
    "refiner": TrainingConfig(Refiner, sample_refiner_batch, batch_size=48, saturated_count=12),
    "color-refiner": TrainingConfig(
        partial(Refiner, channels=3), sample_refiner_batch, batch_size=32, saturated_count=8, is_color=True
    ),
}


def train_network(
    name: str, output_directory: Path, photo_directory: Path, fraction: float, device: torch.device, worker_count: int
) -> None:
    """Train the network called `name` for `fraction` of its steps, and save it in `output_directory`."""
    config = TRAINING_CONFIGS[name]
    seed = list(TRAINING_CONFIGS).index(name)
    mode = "RGB" if config.is_color else "L"
    photos = [np.asarray(to_opaque_8bit(read_image(path)).convert(mode)) for path in find_image_files(photo_directory)]
    if not config.is_color:
        photos += load_skimage_photos()
    shard_count = max(1, round(min(fraction, 1) * config.shard_count))
    shards = generate_batches(partial(_generate_shard, config, photos), range(shard_count), seed, worker_count)
    images = np.concatenate(list(shards))

    net = config.create_network().to(device)
    sample_batch = partial(_sample_batch, config, images)
    iterate_batches = partial(generate_batches, sample_batch, seed=seed, worker_count=worker_count)
    compute_loss = create_loss_function(net, output_directory)
    step_count = max(1, round(fraction * config.step_count))
    weights_path = get_weights_path(name, output_directory)
    train_and_save(net, iterate_batches, compute_loss, step_count, weights_path, use_graphs=True)


def create_loss_function(net: torch.nn.Module, weights_directory: Path) -> Callable[[Any], torch.Tensor]:
    """Return the function from a batch to the loss of `net`. A refiner uses the detector in `weights_directory`."""
    if isinstance(net, Detector):
        return partial(compute_detector_loss, net)
    if isinstance(net, Refiner):
        detector = load_network("detector", next(net.parameters()).device, weights_directory)
        return partial(compute_refiner_loss, net, detector)
    return partial(compute_restorer_loss, net)


def _sample_batch(config: TrainingConfig, images: np.ndarray, rng: Generator) -> Any:
    return config.sample_batch(images, rng, config.batch_size)


def _generate_shard(config: TrainingConfig, photos: list[np.ndarray], rng: Generator) -> np.ndarray:
    """Generate `IMAGES_PER_SHARD` clean images, followed by `config.saturated_count` saturated ones."""
    image_seed, saturated_seed = rng.integers(2**32, size=2)
    if config.is_color:
        images = generate_color_images(IMAGES_PER_SHARD, photos, image_seed)
        saturated_images = generate_saturated_color_images(config.saturated_count, photos, saturated_seed)
    else:
        images = generate_grayscale_images(IMAGES_PER_SHARD, photos, image_seed)
        saturated_images = generate_saturated_images(config.saturated_count, photos, saturated_seed)
    return np.concatenate([images, saturated_images])


def _would_lose_weights(path: Path) -> bool:
    """Return whether `path` holds weights that are neither from the run being resumed nor a copy of pretrained ones."""
    if not path.exists() or get_checkpoint_path(path).exists():
        return False
    pretrained_path = WEIGHTS_DIRECTORY / path.name
    return path.samefile(pretrained_path) or not _has_same_tensors(path, pretrained_path)


def _has_same_tensors(path: Path, other_path: Path) -> bool:
    """Compare the weights in two model files, whose format versions may differ."""
    try:
        tensors, other_tensors = read_tensors(path, "model")[0], read_tensors(other_path, "model")[0]
    except InputError:
        return False
    return tensors.keys() == other_tensors.keys() and all(tensors[name].equal(other_tensors[name]) for name in tensors)


def main(argv: Sequence[str] | None = None) -> None:
    """Train the selected networks. The output directory gets the pretrained weights of any others that it lacks."""
    parser = build_rebuild_parser(__doc__, TRAINING_CONFIGS)
    parser.add_argument("--photos", type=Path, required=True, help="a directory of clean color photographs")
    args = parser.parse_args(argv)
    output_directory = args.output_directory
    names = [name for name in TRAINING_CONFIGS if not args.only or name in args.only]
    output_paths = [get_weights_path(name, output_directory) for name in (names if args.only else [*names, "ensemble"])]
    migrate_rebuild_directory(output_directory, names)
    for path in output_paths:
        if not args.overwrite and _would_lose_weights(path):
            parser.error(f"{path} exists; choose another output directory, or add --overwrite")

    output_directory.mkdir(parents=True, exist_ok=True)
    for pretrained_path in WEIGHTS_DIRECTORY.glob("*.safetensors"):
        path = output_directory / pretrained_path.name
        if path not in output_paths and not path.exists():
            shutil.copy(pretrained_path, path)

    for name in names:
        train_network(name, output_directory, args.photos, args.fraction, resolve_device(args.device), args.workers)
    if not args.only:  # last, because it has no checkpoint to mark it as part of an interrupted run
        images = generate_grayscale_images(ENSEMBLE_IMAGE_COUNT, load_skimage_photos(), seed=0)
        ensemble, _ = train_ensemble(list(images))
        save(ensemble, get_weights_path("ensemble", output_directory))
    # The checkpoints are kept until now, so that resuming does not retrain a finished network.
    for name in names:
        get_checkpoint_path(get_weights_path(name, output_directory)).unlink()


if __name__ == "__main__":
    main()
