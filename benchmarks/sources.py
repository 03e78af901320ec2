"""Test the claims of the sources, and redraw the plots of docs/claims.md: python benchmarks/sources.py DIRECTORY"""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from measure import parse_data_directory, print_header, print_row

import bp_torch as bp
from bp_torch.api import load_task
from bp_torch.characters.datasets.glyphs import load_digit_glyphs
from bp_torch.classics.figures import plot_weight_matrices
from bp_torch.runs.logging.figures import create_subplots
from bp_torch.runs.split import Split

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs/images"
PAPER_OPTIONS = {"hidden": 30, "lr": 1.0, "momentum": 0.2, "goal": 1e-4, "batch_size": 1, "init": "small", "seeds": 20}
DIGIT_OPTIONS = PAPER_OPTIONS | {"lr": 0.5, "goal": 0.0, "epochs": 100, "seeds": 10}
METRIC_FORMATS = {
    "converged": "{:.0f}",
    "epochs_median": "{:.0f}",
    "error": "{:.2g}",
    "accuracy": "{:.1%}",
    "raggedness": "{:.2f}",
}

# Maps each subplot's (factor, metric) to its curves, and each curve's label to a study summary indexed by the factor.
Plots = dict[tuple[str, str], dict[str, pd.DataFrame]]


def load_mnist_split(directory: Path, prefix: str) -> Split:
    """Load at most 50,000 samples, scaled by 1/256 as Nielsen's are."""

    def read_idx(name: str, header_bytes: int) -> torch.Tensor:
        content = gzip.decompress((directory / f"{prefix}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header_bytes))

    images = read_idx("images-idx3", header_bytes=16).view(-1, 784)
    labels = read_idx("labels-idx1", header_bytes=8)
    return Split(images[:50_000] / 256, labels[:50_000])


def load_optdigits_split(path: Path) -> Split:
    table = torch.tensor(np.loadtxt(path, delimiter=","))
    return Split(table[:, :64].float() / 16, table[:, 64].long())


def reproduce_nielsen(mnist_directory: Path) -> None:
    train, test = load_mnist_split(mnist_directory, "train"), load_mnist_split(mnist_directory, "t10k")
    peak_accuracies = []
    for seed in range(3):
        net = bp.MLP([784, 30, 10], init="normal", seed=seed)
        history = bp.fit(net, *train, lr=3, momentum=0, batch_size=10, epochs=30, seed=seed, validation=test)
        peak_accuracies.append(max(result.accuracy for result in history.validation))
    percentages = ", ".join(f"{accuracy:.2%}" for accuracy in peak_accuracies)
    print(f"\nNielsen's 784-30-10, peak test accuracy of three runs: {percentages}")


def reproduce_rumelhart() -> None:
    options = {"lr": 0.1, "momentum": 0.9, "batch_size": None, "reduction": "sum", "init": "small", "code": "binary"}
    samples = load_task("symmetry", {}).train
    study = bp.study(*samples, hidden=2, error="max", goal=0.02, epochs=20_000, seeds=200, **options)
    converged = study.table.query("stopped == 'goal'")
    weights = torch.stack([study.networks[index].layers[0].weight.detach() for index in converged.index])
    antisymmetry_errors = (weights + weights.flip(-1)).abs().amax(-1) / weights.abs().amax(-1)
    magnitudes = weights[..., :3].abs().sort().values.flatten(0, 1)
    median_ratios = (magnitudes / magnitudes[:, :1]).median(0).values.numpy().round(2)
    print(
        f"\nRumelhart's 6-2-1: {len(converged)} of 200 seeds converge, in a median of "
        f"{converged['epochs'].median():.0f} epochs (minimum {converged['epochs'].min()}). "
        f"Mirrored weights cancel to within {antisymmetry_errors.max():.1%} of the largest; "
        f"their median ratios are {median_ratios}."
    )
    plot_weight_matrices(study.networks[converged.index[0]]).savefig(IMAGE_DIRECTORY / "symmetry.png", dpi=80)


def print_summary(title: str, summary: pd.DataFrame) -> None:
    print_header(title, *map(str, summary.index))
    for metric, template in METRIC_FORMATS.items():
        if summary[metric].fillna(0).any() or metric == "raggedness":
            print_row([metric, *("" if np.isnan(value) else template.format(value) for value in summary[metric])])


def sweep_factor(title: str, data: Split, factor: str, values: list[Any], options: dict[str, Any]) -> pd.DataFrame:
    """Run a study over the `values` of one setting. Print its summary, and return it indexed by those values."""
    summary = bp.study(*data, **options | {factor: values}).summary.set_axis(values)
    print_summary(title, summary)
    return summary


def sweep_datasets(title: str, datasets: dict[Any, Split], options: dict[str, Any]) -> pd.DataFrame:
    """Run a study on each dataset. Print the summaries, and return them indexed by the keys of `datasets`."""
    summary = pd.concat([bp.study(*data, **options).summary for data in datasets.values()]).set_axis(list(datasets))
    print_summary(title, summary)
    return summary


def take_samples(data: Split, sample_count: int) -> Split:
    return Split(data.inputs[:sample_count], data.targets[:sample_count])


def corrupt_labels(data: Split, fraction: float) -> Split:
    """Replace about `fraction` of the labels by a different random digit."""
    rng = np.random.default_rng(0)
    corruption_mask = rng.random(len(data.targets)) < fraction
    offsets = torch.from_numpy(corruption_mask * rng.integers(1, 10, len(data.targets)))
    return Split(data.inputs, (data.targets + offsets) % 10)


def create_noisy_glyphs(glyphs: Split) -> Split:
    """Return 200 copies of each glyph, each with 10 of its 64 pixels flipped."""
    flip_mask = torch.from_numpy(np.random.default_rng(0).random((2000, 64)).argsort(1) < 10)
    return Split((glyphs.inputs.repeat(200, 1) - flip_mask.float()).abs(), glyphs.targets.repeat(200))


def run_claim_studies(optdigits_directory: Path) -> Plots:
    """Run and print the studies of docs/claims.md, in the order of the subplots."""
    glyphs = Split(load_digit_glyphs(), torch.arange(10))
    parity = load_task("parity", {}).train
    digits = load_optdigits_split(optdigits_directory / "optdigits.tra")
    test_digits = load_optdigits_split(optdigits_directory / "optdigits.tes")
    glyph_options = PAPER_OPTIONS | {"epochs": 50_000, "test": create_noisy_glyphs(glyphs)}
    short_glyph_options = glyph_options | {"epochs": 20_000}
    digit_options = DIGIT_OPTIONS | {"test": test_digits}
    plots: Plots = {}

    plots["hidden units", "epochs_median"] = {
        "glyphs": sweep_factor("H, glyphs", glyphs, "hidden", [2, 3, 4, 8, 15, 30, 60, 120], glyph_options)
    }

    learning_rates = [0.125, 0.5, 1, 2, 4, 8, 16, 32]
    parity_options = short_glyph_options | {"goal": 1e-3, "test": None, "code": "binary", "init": "unit"}
    digit_goal_options = PAPER_OPTIONS | {"goal": 5e-3, "epochs": 1000, "test": test_digits}
    plots["η", "converged"] = {
        "glyphs": sweep_factor("η, glyphs", glyphs, "lr", learning_rates, short_glyph_options),
        "parity": sweep_factor("η, parity", parity, "lr", learning_rates, parity_options),
        "digits": sweep_factor("η, 500 digits", take_samples(digits, 500), "lr", learning_rates, digit_goal_options),
    }

    momenta = [0, 0.2, 0.5, 0.8, 0.9, 0.95, 0.99]
    plots["α", "epochs_median"] = {
        f"glyphs, η = {lr}": sweep_factor(
            f"α, glyphs, η = {lr}", glyphs, "momentum", momenta, short_glyph_options | {"lr": lr}
        )
        for lr in (1, 0.1)
    }
    plots["α", "raggedness"] = {
        f"digits, η = {lr}": sweep_factor(
            f"α, 1,000 digits, η = {lr}", take_samples(digits, 1000), "momentum", momenta, digit_options | {"lr": lr}
        )
        for lr in (0.5, 0.05)
    }

    goals = [0.1, 1e-2, 1e-3, 1e-4]
    long_digit_options = digit_options | {"epochs": 3000}
    plots["goal", "accuracy"] = {
        "glyphs": sweep_factor("Goal, glyphs", glyphs, "goal", [*goals, 1e-5], glyph_options),
        "digits": sweep_factor("Goal, 500 digits", take_samples(digits, 500), "goal", goals, long_digit_options),
    }

    hidden_sizes = [5, 10, 30, 100, 300]
    overfit_options = digit_options | {"epochs": 1000, "lr": 0.2, "init": "glorot"}
    plots["hidden units", "accuracy"] = {
        label: sweep_factor(f"H, 200 digits, {label}", take_samples(data, 200), "hidden", hidden_sizes, overfit_options)
        for label, data in {"true labels": digits, "20% wrong": corrupt_labels(digits, 0.2)}.items()
    }

    plots["η", "error"] = {}
    for sample_count in (100, 3823):
        for mode, batch_size, values in (("online", 1, [0.125, 0.5, 2]), ("batch", None, [0.5, 2, 4, 8, 16])):
            title = f"η, {mode}, {sample_count} digits"
            options = digit_options | {"batch_size": batch_size}
            summary = sweep_factor(title, take_samples(digits, sample_count), "lr", values, options)
            plots["η", "error"][f"{mode}, {sample_count}"] = summary

    subsets = {count: take_samples(digits, count) for count in (30, 100, 300, 1000, 2000, 3823)}
    plots["samples", "accuracy"] = {"digits": sweep_datasets("Samples, digits", subsets, digit_options)}

    noisy_sets = {fraction: corrupt_labels(digits, fraction) for fraction in (0, 0.02, 0.05, 0.1, 0.2, 0.4)}
    plots["wrong labels", "accuracy"] = {"digits": sweep_datasets("Wrong labels, digits", noisy_sets, digit_options)}
    return plots


def plot_claims(plots: Plots) -> None:
    figure, subplots = create_subplots(3, 3, 4, 3)
    for axes, ((factor, metric), curves) in zip(subplots, plots.items(), strict=True):
        for label, summary in curves.items():
            axes.plot(summary[metric], "o-", label=label)
        axes.set(xlabel=factor, xscale="linear" if factor in ("α", "wrong labels") else "log")
        axes.set(ylabel=metric.replace("_", ", "), yscale="log" if metric in ("epochs_median", "error") else "linear")
        axes.legend(fontsize=8)
    figure.savefig(IMAGE_DIRECTORY / "claims.png", dpi=80)


def main() -> None:
    data_directory = parse_data_directory(__doc__, "contains data/mnist and data/optdigits") / "data"
    reproduce_nielsen(data_directory / "mnist")
    reproduce_rumelhart()
    plot_claims(run_claim_studies(data_directory / "optdigits"))


if __name__ == "__main__":
    main()
