"""Measure convergence of the small tasks, growing and pruning over many seeds: python benchmarks/seeds.py"""

import numpy as np
from measure import print_header, print_row

import bp_torch as bp

# Each case is a task, its setting overrides and a seed count.
CONVERGENCE_CASES = [
    *((task, {}, 100) for task in ("xor", "parity", "symmetry", "sine", "sequence")),
    *(("sequence", {"feedback": feedback}, 20) for feedback in ("elman", "none")),
    *((task, {"hidden": "grow"}, 20) for task in ("xor", "parity")),
]


def benchmark_convergence() -> None:
    print_header("Task", "Seeds that reach the goal", "Median epochs", "Most restarts", "Hidden units")
    for task, overrides, seed_count in CONVERGENCE_CASES:
        runs = [bp.train(task, seed=seed, **overrides) for seed in range(seed_count)]
        arguments = " ".join([task, *(f"--{name} {value}" for name, value in overrides.items())])
        converged_count = sum(run.metrics["goal_reached"] for run in runs)
        median_epochs = round(np.median([run.history.epochs for run in runs]))
        max_restarts = max(run.history.restarts for run in runs)
        hidden_sizes = [run.model.net.sizes[1] for run in runs]
        size_range = "–".join(map(str, sorted({min(hidden_sizes), max(hidden_sizes)})))
        print_row([f"`{arguments}`", f"{converged_count} of {seed_count}", median_epochs, max_restarts, size_range])


def benchmark_pruning() -> None:
    print_header("Pruning 64-100-10 on digits", "Units left", "Test accuracy, %", "Before pruning, %")
    results = []
    for seed in range(5):
        unpruned_run = bp.train("digits", hidden=100, validation=0.2, seed=seed)
        pruned_run = bp.train("digits", hidden="prune", validation=0.2, seed=seed)
        unit_count = pruned_run.model.net.sizes[1]
        accuracies = [100 * run.metrics["test_accuracy"] for run in (pruned_run, unpruned_run)]
        results.append([unit_count, *accuracies])
        print_row([f"seed {seed}", unit_count, *(f"{accuracy:.2f}" for accuracy in accuracies)])
    print_row(["Mean", *(f"{mean:.2f}" for mean in np.mean(results, 0))])


if __name__ == "__main__":
    benchmark_convergence()
    benchmark_pruning()
