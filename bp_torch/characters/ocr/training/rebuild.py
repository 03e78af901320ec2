"""Train the text detector and the text recognizer of the pretrained reader from scratch.

    python -m bp_torch.characters.ocr.training.rebuild OUTPUT_DIRECTORY --fonts DIRECTORY --photos DIRECTORY

To resume an interrupted run from its checkpoints in OUTPUT_DIRECTORY, repeat the command.
"""

import argparse
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image

from bp_torch.characters.datasets.downloads import load_idx_dataset
from bp_torch.characters.ocr.detector import TextDetector
from bp_torch.characters.ocr.recognizer import TextRecognizer
from bp_torch.characters.ocr.synthetic.glyph_sources import GlyphSources, find_fonts, find_matplotlib_fonts
from bp_torch.characters.ocr.synthetic.samples import (
    DetectorSample,
    RecognizerSample,
    generate_detector_sample,
    generate_recognizer_sample,
    load_background_images,
)
from bp_torch.characters.ocr.training.losses import compute_detector_loss, compute_recognizer_loss
from bp_torch.devices import resolve_device
from bp_torch.io.images import find_image_files, read_image, to_opaque_8bit
from bp_torch.io.migrations import migrate_rebuild_directory
from bp_torch.training.synthetic import build_rebuild_parser, generate_batches, get_checkpoint_path, train_and_save

DETECTOR_SAMPLES_PER_STEP = 14
RECOGNIZER_SAMPLES_BY_WIDTH = {48: 64, 96: 32, 160: 20}  # per step, for lines of one digit, a few, or many
LINE_WIDTH_PROBABILITIES = (0.2, 0.45, 0.35)
SAMPLE_REUSE_FACTOR = 4  # mean uses per sample, because generating a sample takes longer than training on it
REPLAY_BUFFER_LENGTH = 1000  # steps of samples retained per image shape


class NetworkConfig(NamedTuple):
    """The training configuration of one network."""

    create_network: Callable[[], torch.nn.Module]
    generate_samples: Callable[[GlyphSources, list[Image.Image], Generator], list[Any]]
    compute_loss: Callable[[Any, Any], torch.Tensor]
    step_count: int


def _generate_detector_samples(
    sources: GlyphSources, photos: list[Image.Image], rng: Generator
) -> list[DetectorSample]:
    return [generate_detector_sample(sources, photos, rng) for _ in range(DETECTOR_SAMPLES_PER_STEP)]


def _generate_recognizer_samples(
    sources: GlyphSources, photos: list[Image.Image], rng: Generator
) -> list[RecognizerSample]:
    width = int(rng.choice(list(RECOGNIZER_SAMPLES_BY_WIDTH), p=LINE_WIDTH_PROBABILITIES))
    return [generate_recognizer_sample(sources, photos, width, rng) for _ in range(RECOGNIZER_SAMPLES_BY_WIDTH[width])]


# Each key is the stem of the network's weights file.
NETWORK_CONFIGS = {
    "detector": NetworkConfig(TextDetector, _generate_detector_samples, compute_detector_loss, 12_000),
    "recognizer": NetworkConfig(TextRecognizer, _generate_recognizer_samples, compute_recognizer_loss, 24_000),
}


def train_network(
    config: NetworkConfig,
    weights_path: Path,
    sources: GlyphSources,
    photos: list[Image.Image],
    step_fraction: float,
    device: torch.device,
    worker_count: int,
) -> None:
    """Train one network for `step_fraction` of its steps, resuming from its checkpoint if there is one, and save it."""
    net = config.create_network().to(device)
    iterate_batches = partial(_iterate_batches, partial(config.generate_samples, sources, photos), worker_count)
    step_count = max(1, round(step_fraction * config.step_count))
    train_and_save(net, iterate_batches, partial(config.compute_loss, net), step_count, weights_path)


def _iterate_batches(
    generate_samples: Callable[[Generator], list[Any]], worker_count: int, steps: range
) -> Iterator[list[Any]]:
    """Yield each step's new samples together with replayed samples of the same shape."""
    rng = np.random.default_rng(steps.start)
    replay_buffers: dict[tuple[int, ...], deque[list[Any]]] = defaultdict(lambda: deque(maxlen=REPLAY_BUFFER_LENGTH))
    for new_samples in generate_batches(generate_samples, steps, seed=0, worker_count=worker_count):
        replay_buffer = replay_buffers[new_samples[0].image.shape]
        replay_buffer.append(new_samples)
        batch = list(new_samples)
        for index in rng.integers(len(replay_buffer), size=SAMPLE_REUSE_FACTOR - 1):
            batch += replay_buffer[index]
        yield batch


def _build_parser() -> argparse.ArgumentParser:
    parser = build_rebuild_parser(__doc__, NETWORK_CONFIGS)
    parser.add_argument("--fonts", type=Path, required=True, help="a directory with the subdirectories hand and print")
    parser.add_argument("--photos", type=Path, required=True, help="a directory of photographs without text")
    parser.add_argument("--data-dir", default="data", help="the directory that MNIST is loaded from or downloaded to")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = _build_parser()
    args = parser.parse_args(argv)
    weights_paths = {name: args.output_directory / f"{name}.safetensors" for name in args.only or NETWORK_CONFIGS}
    migrate_rebuild_directory(args.output_directory, list(weights_paths))
    for path in weights_paths.values():
        is_resuming = get_checkpoint_path(path).exists()
        if path.exists() and not (args.overwrite or is_resuming):
            parser.error(f"{path} exists; choose another output directory, or add --overwrite")

    print_font_paths, handwriting_font_paths = find_fonts(args.fonts / "print"), find_fonts(args.fonts / "hand")
    if not (print_font_paths and handwriting_font_paths):
        parser.error(f"--fonts {args.fonts}: expected .ttf or .otf files in both of its subdirectories, hand and print")
    mnist = load_idx_dataset("MNIST", args.data_dir).train
    sources = GlyphSources(mnist, find_matplotlib_fonts() + print_font_paths, handwriting_font_paths)
    photos = load_background_images()
    photos += [to_opaque_8bit(read_image(path)).convert("L") for path in find_image_files(args.photos)]

    device = resolve_device(args.device)
    for name, path in weights_paths.items():
        train_network(NETWORK_CONFIGS[name], path, sources, photos, args.fraction, device, args.workers)
    # The checkpoints are deleted last, so that a resumed run does not retrain a finished network.
    for path in weights_paths.values():
        get_checkpoint_path(path).unlink()


if __name__ == "__main__":
    main()
