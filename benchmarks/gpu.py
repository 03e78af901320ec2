"""Compare training on a GPU with JAX and a captured torch loop: python benchmarks/gpu.py [--data-dir DIRECTORY]

Each library runs in a process of its own, so that none sees another's memory pool or precision setting.
"""

import argparse
import math
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import peers
import torch
from measure import measure_seconds, print_header, print_row
from peers import TrainFunction, Workload
from training import build_bp_torch_trainer

import bp_torch as bp
from bp_torch.characters.datasets.downloads import load_idx_dataset

WORKLOADS = [
    Workload((64, 30, 10), 1),
    Workload((784, 300, 10), 1),
    Workload((64, 30, 10), 32),
    Workload((64, 512, 10), 32, "relu", "softmax"),
    Workload((784, 512, 10), 64, "relu", "softmax"),
    Workload((100, 128, 64, 1), 64, "relu", "linear", "adam"),
    Workload((512, 512, 512, 100), 256, "relu", "softmax"),
    Workload((2048, 2048, 10), 512, "relu", "softmax"),
    Workload((64, 64, 64, 64, 16), 65_536, "relu", "softmax"),
]
BATCHES_PER_EPOCH = 128
MAX_SAMPLE_COUNT = 1 << 20  # so the largest batches have shorter epochs
ROUND_COUNT = 3
ROUND_SECONDS = 0.1
MNIST_TRAINING_COUNT = 58_000  # `train mnist` validates on the remaining images


class Timing(NamedTuple):
    batch_microseconds: float  # of each batch after the first epoch
    call_milliseconds: float  # of a whole repeated call with one epoch


def build_bp_torch(workload: Workload, inputs: np.ndarray, targets: np.ndarray) -> TrainFunction:
    return build_bp_torch_trainer(workload, torch.from_numpy(inputs).cuda(), torch.from_numpy(targets).cuda(), "cuda")


def build_bp_torch_tf32(workload: Workload, inputs: np.ndarray, targets: np.ndarray) -> TrainFunction:
    torch.set_float32_matmul_precision("high")
    return build_bp_torch(workload, inputs, targets)


def build_jax_float32(workload: Workload, inputs: np.ndarray, targets: np.ndarray) -> TrainFunction:
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")
    return peers.build_jax_trainer(workload, inputs, targets)


BUILDERS = {
    "bp_torch": build_bp_torch,
    "JAX": build_jax_float32,
    "torch in a graph": peers.build_captured_torch_trainer,
    "bp_torch, TF32": build_bp_torch_tf32,
    "JAX, TF32": peers.build_jax_trainer,  # JAX's default precision
}


def measure_workload(library: str, workload: Workload) -> Timing:
    sample_count = min(BATCHES_PER_EPOCH * workload.batch_size, MAX_SAMPLE_COUNT)
    train = BUILDERS[library](workload, *workload.generate_data(sample_count))
    train(1)  # compiles
    call_seconds = min(measure_seconds(train, 1) for _ in range(ROUND_COUNT))
    epoch_count = max(4, math.ceil(ROUND_SECONDS / call_seconds))
    total_seconds = min(measure_seconds(train, 1 + epoch_count) for _ in range(ROUND_COUNT))
    batch_count = epoch_count * sample_count / workload.batch_size
    return Timing((total_seconds - call_seconds) / batch_count * 1e6, call_seconds * 1e3)


def measure_library(library: str) -> list[Timing]:
    return [measure_workload(library, workload) for workload in WORKLOADS]


def run_in_subprocess(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def benchmark_steps(libraries: list[str]) -> None:
    timings = {library: run_in_subprocess(measure_library, library) for library in libraries}
    for field, title in zip(Timing._fields, ("µs a batch", "ms a repeated call of one epoch"), strict=True):
        print_header(title, *libraries)
        for index, workload in enumerate(WORKLOADS):
            print_row([workload, *(getattr(timings[library][index], field) for library in libraries)])


def train_mnist_in_torch(images: torch.Tensor, labels: torch.Tensor, epoch_count: int) -> float:
    """Do what `train mnist` does in a plain loop, with the data on the GPU. Return the validation accuracy."""
    net = torch.nn.Sequential(torch.nn.Linear(784, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10)).cuda()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-4)
    for epoch in range(epoch_count):
        optimizer.param_groups[0]["lr"] = 0.05 * (1 + math.cos(math.pi * epoch / epoch_count))
        for indices in torch.randperm(MNIST_TRAINING_COUNT, device="cuda").split(64):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(images[indices]), labels[indices]).backward()
            optimizer.step()
        with torch.no_grad():
            predictions = net(images[MNIST_TRAINING_COUNT:]).argmax(1)
            accuracy = (predictions == labels[MNIST_TRAINING_COUNT:]).float().mean().item()
    return accuracy


def benchmark_mnist(data_directory: str) -> None:
    images, labels = load_idx_dataset("MNIST", data_directory).train
    images, labels = images.cuda() / 255, labels.cuda()
    train_mnist_in_torch(images, labels, 1)  # warm-up
    torch_seconds = measure_seconds(train_mnist_in_torch, images, labels, 12)
    print_header("`mnist`, 12 epochs", "Seconds of training", "Test accuracy", "Speedup")
    print_row(["torch loop", torch_seconds, "", ""])
    variants = {"bp_torch": {}, "`--engine tensor`": {"engine": "tensor"}, "`--device cpu`": {"device": "cpu"}}
    for name, overrides in variants.items():
        options = {"device": "cuda", "data_dir": data_directory} | overrides
        bp.train("mnist", epochs=1, **options)  # compiles
        metrics = bp.train("mnist", **options).metrics
        speedup = torch_seconds / metrics["seconds"]
        print_row([name, metrics["seconds"], f"{metrics['test_accuracy']:.2%}", f"{speedup:.1f}×"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", help="the directory that holds MNIST; without it, that table is omitted")
    parser.add_argument("--libraries", nargs="*", choices=BUILDERS, default=list(BUILDERS), help="default: all")
    args = parser.parse_args()
    print(f"\nOn {run_in_subprocess(torch.cuda.get_device_name)}, with torch {torch.__version__}.")
    if args.data_dir:
        run_in_subprocess(benchmark_mnist, args.data_dir)
    if args.libraries:
        benchmark_steps(args.libraries)


if __name__ == "__main__":
    main()
