"""The training recipe of the convolutional networks: Muon on synthetic batches that are generated for each step."""

import argparse
import copy
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn
from torch.utils.data import DataLoader

from bp_torch.nn.serialization import save
from bp_torch.optim.muon import Muon
from bp_torch.training.batch_loop import BatchLoop, BatchLoopConfig
from bp_torch.training.checkpoint import load_checkpoint, save_checkpoint
from bp_torch.training.history import History

STEPS_BETWEEN_CHECKPOINTS = 500
PEAK_LR = 0.016
MAX_STEPS_AT_PEAK_LR = 600  # longer runs converge better with a lower peak
WARMUP_STEPS = 30
DECAY_FRACTION = 0.7  # of all steps


def compute_learning_rate(step: int, step_count: int) -> float:
    """Return the learning rate of a trapezoidal schedule: linear warm-up, plateau, linear decay to 0."""
    peak_lr = PEAK_LR * min(1, (MAX_STEPS_AT_PEAK_LR / step_count) ** 0.25)
    warmup_factor = (step + 1) / WARMUP_STEPS
    decay_factor = (1 - step / step_count) / DECAY_FRACTION
    return peak_lr * min(warmup_factor, 1, decay_factor)


def generate_batches[Batch](
    generate_batch: Callable[[Generator], Batch], steps: range, seed: int, worker_count: int = 0
) -> Iterator[Batch]:
    """Yield one batch per step, which depends only on `seed` and the step. Worker processes generate them ahead."""
    generate_step_batch = partial(_generate_step_batch, generate_batch, seed)
    worker_count = min(worker_count, len(steps) - 1)  # a single batch is generated in this process
    if worker_count <= 0:
        return map(generate_step_batch, steps)
    # The loader's dataset is the step indices, and its collate function generates the batch of one step.
    dataset: Any = steps
    collate: Any = generate_step_batch
    return iter(DataLoader(dataset, batch_size=None, collate_fn=collate, num_workers=worker_count))


def _generate_step_batch[Batch](generate_batch: Callable[[Generator], Batch], seed: int, step: int) -> Batch:
    return generate_batch(np.random.default_rng([seed, step]))


def train_and_save[Batch](
    net: nn.Module,
    load_batches: Callable[[range], Iterable[Batch]],
    compute_loss: Callable[[Batch], Tensor],
    step_count: int,
    path: Path,
    use_graphs: bool = False,
) -> None:
    """Train `net`, resuming from the checkpoint of `path` if it exists, and save it in float16 to halve its size."""
    checkpoint_path = get_checkpoint_path(path)
    config = BatchLoopConfig(
        load_batches=load_batches,
        compute_loss=compute_loss,
        compute_learning_rate=partial(compute_learning_rate, step_count=step_count),
        step_count=step_count,
        steps_per_epoch=STEPS_BETWEEN_CHECKPOINTS,
        use_graphs=use_graphs,
    )
    resume = load_checkpoint(checkpoint_path)[0] if checkpoint_path.exists() else None
    loop = BatchLoop(net, Muon(net.parameters()), config, resume)

    def write_checkpoint(_: nn.Module, history: History) -> None:
        if history.errors:
            save_checkpoint(history, checkpoint_path)
            progress = f"step {loop.state['step']} of {step_count}, loss {history.error:.4f}, {history.seconds:.0f} s"
            print(f"{path.stem}: {progress}", flush=True)

    history = loop.run([write_checkpoint])
    if history.stopped == "interrupted":
        raise KeyboardInterrupt
    if history.stopped == "diverged":
        raise ArithmeticError(f"the training of {path.stem} diverged after step {loop.state['step']}")
    save(copy.deepcopy(net).half(), path)


def get_checkpoint_path(model_path: Path) -> Path:
    """Return the path of the checkpoint that `train_and_save` writes next to `model_path`."""
    return model_path.with_suffix(".checkpoint")


def build_rebuild_parser(description: str | None, network_names: Iterable[str]) -> argparse.ArgumentParser:
    """Build a parser with the arguments that are common to the scripts that retrain the pretrained weights."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path, help="the directory for the weights and the checkpoints")
    parser.add_argument("--only", choices=list(network_names), nargs="+", help="train only these networks")
    parser.add_argument("--share", type=float, default=1.0, dest="fraction", help="the fraction of the steps to run")
    parser.add_argument("--overwrite", action="store_true", help="replace weights that are in the output directory")
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:N or mps; by default a GPU if there is one")
    parser.add_argument(
        "--workers", type=int, default=(os.cpu_count() or 1) // 2, help="the number of processes that generate batches"
    )
    return parser
