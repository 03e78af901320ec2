"""Compare the training speed of `fit` with other libraries: python benchmarks/training.py [--only GROUP]"""

import argparse
from collections.abc import Callable
from typing import Any

import peers
from measure import measure_epoch_seconds, print_header, print_row
from peers import ADAM_LR, LR, MOMENTUM, Workload

import bp_torch as bp

WORKLOAD_GROUPS = {
    "headline": [
        Workload((64, 30, 10), 1),
        Workload((784, 300, 10), 1),
        Workload((64, 30, 10), 32),
        Workload((784, 300, 10), 128),
    ],
    "others": [
        Workload((2, 4, 1), 1),
        Workload((3, 3, 2), 1),
        Workload((20, 50, 50, 50, 5), 1, "tanh", "softmax"),
        Workload((256, 256, 256, 10), 1, "relu", "softmax"),
        Workload((2000, 12, 3), 4),
        Workload((13, 64, 3), 16, "relu", "softmax"),
        Workload((784, 300, 10), 8),
        Workload((784, 300, 10), 32),
        Workload((256, 128, 64, 26), 64, "tanh", "softmax"),
        Workload((512, 512, 512, 100), 256, "relu", "softmax"),
        Workload((2048, 2048, 10), 512, "relu", "softmax"),
        Workload((64, 30, 10), 2048),
    ],
    "adam": [
        Workload((64, 30, 10), 32, optimizer="adam"),
        Workload((64, 30, 10), 64, optimizer="adam"),
        Workload((100, 128, 64, 1), 32, "relu", "linear", "adam"),
        Workload((100, 128, 64, 1), 64, "relu", "linear", "adam"),
    ],
}
BASELINE_BUILDERS = {
    "FANN": peers.build_fann_trainer,
    "JAX": peers.build_jax_trainer,
    "scikit-learn": peers.build_sklearn_trainer,
    "torch loop": peers.build_torch_trainer,
}


def build_bp_torch_trainer(
    workload: Workload, inputs: Any, targets: Any, device: str = "cpu"
) -> Callable[[int], bp.History]:
    """Return a function that calls `bp.fit` for a given number of epochs."""
    net = bp.MLP(workload.sizes, workload.activation, workload.output, seed=0).to(device)
    options = {"optimizer": workload.optimizer, "batch_size": workload.batch_size}
    options |= {"lr": ADAM_LR} if workload.optimizer == "adam" else {"lr": LR, "momentum": MOMENTUM}

    def train(epochs: int) -> bp.History:
        history = bp.fit(net, inputs, targets, epochs=epochs, **options)
        assert history.epochs == epochs, history
        return history

    return train


def benchmark_workload(workload: Workload) -> None:
    """Print each library's microseconds per sample, and bp_torch's speedup over the fastest baseline."""
    inputs, targets = workload.generate_data()
    builders = {"bp_torch": build_bp_torch_trainer} | BASELINE_BUILDERS
    trainers = {name: build_trainer(workload, inputs, targets) for name, build_trainer in builders.items()}
    epoch_seconds = measure_epoch_seconds({name: train for name, train in trainers.items() if train})
    baseline_seconds = min(seconds for name, seconds in epoch_seconds.items() if name in BASELINE_BUILDERS)
    speedup = baseline_seconds / epoch_seconds["bp_torch"]
    microseconds = [epoch_seconds[name] / len(inputs) * 1e6 if name in epoch_seconds else "" for name in trainers]
    print_row([workload, *microseconds, f"{speedup:.1f}×"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORKLOAD_GROUPS, help="run only this group of workloads")
    selected_group = parser.parse_args().only
    print_header("Workload, µs per sample", "bp_torch", *BASELINE_BUILDERS, "Speedup")
    for group_name in [selected_group] if selected_group else WORKLOAD_GROUPS:
        for workload in WORKLOAD_GROUPS[group_name]:
            benchmark_workload(workload)


if __name__ == "__main__":
    main()
