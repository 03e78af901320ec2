"""Plot each update rule's training error against time for the manual: python benchmarks/rules.py"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from measure import print_header, print_row

import bp_torch as bp
from bp_torch.characters.datasets.downloads import load_digits
from bp_torch.runs.logging.figures import create_subplots

IMAGE_PATH = Path(__file__).parents[1] / "docs/images/rules.png"
TIME_BUDGET_SECONDS = 1.0
SEEDS = range(5)
TIME_POINTS = np.geomspace(0.003, TIME_BUDGET_SECONDS, 100)
LEARNING_RATES = {
    "momentum": [0.03, 0.1, 0.3, 1.0, 3.0],
    "adam": [0.001, 0.003, 0.01, 0.03, 0.1],
    "rprop": [0.01],
    "lm": [],
}


def measure_error_curve(
    mlp_options: dict[str, Any], inputs: torch.Tensor, targets: torch.Tensor, seed: int, **fit_options: Any
) -> np.ndarray:
    """Return the minimum epoch error reached by each of `TIME_POINTS`, assuming that all epochs take equal time."""

    def fit_new_network(epochs: int) -> bp.History:
        return bp.fit(bp.MLP(**mlp_options, seed=seed), inputs, targets, epochs=epochs, seed=seed, **fit_options)

    bp.fit(bp.MLP(**mlp_options), inputs[:2], targets[:2], epochs=1, **fit_options)  # compiles the kernel
    history = fit_new_network(epochs=1)
    while history.seconds < TIME_BUDGET_SECONDS and history.stopped == "epochs":
        history = fit_new_network(epochs=int(1.2 * history.epochs * TIME_BUDGET_SECONDS / history.seconds) + 1)
    if not history.errors:
        return np.full(len(TIME_POINTS), np.inf)
    completed_epochs = (TIME_POINTS / history.seconds * history.epochs).astype(int).clip(0, history.epochs)
    min_errors = np.concatenate([[np.nan], np.minimum.accumulate(history.errors)])  # NaN before the first epoch
    return min_errors[completed_epochs]


def main() -> None:
    x = torch.linspace(-1, 1, 200)[:, None]
    digits = load_digits()
    regression_options = {"sizes": [1, 12, 1], "activation": "tanh", "output": "linear", "init": "nguyen-widrow"}
    problems = {
        "exp(−x)·sin 2πx, 1-12-1": (regression_options, x, (-x).exp() * (2 * np.pi * x).sin()),
        "1,797 digits, 64-30-10": ({"sizes": [64, 30, 10]}, digits.inputs / 16, digits.targets),
    }
    figure, subplots = create_subplots(1, len(problems), 5, 3.6)
    print_header("Problem", "Rule", "Best learning rate", f"Error after {TIME_BUDGET_SECONDS:g} s")
    for axes, (problem_name, problem) in zip(subplots, problems.items(), strict=True):
        for rule, learning_rates in LEARNING_RATES.items():
            candidates = [{"optimizer": rule, "lr": lr} for lr in learning_rates] or [{"optimizer": rule}]
            final_errors = [measure_error_curve(*problem, 0, **options)[-1] for options in candidates]
            best_options = candidates[np.nan_to_num(final_errors, nan=np.inf).argmin()]
            median_curve = np.median([measure_error_curve(*problem, seed, **best_options) for seed in SEEDS], axis=0)
            label = f"{rule}: no step yet" if np.isnan(median_curve[-1]) else rule
            axes.loglog(TIME_POINTS, median_curve, label=label)
            print_row([problem_name, rule, best_options.get("lr", ""), float(median_curve[-1])])
        axes.set(title=problem_name, xlabel="seconds", ylabel="training error, ½Σ(t − o)²")
        axes.legend(loc="upper right", fontsize=8)
    figure.savefig(IMAGE_PATH, dpi=90)


if __name__ == "__main__":
    main()
