"""Evaluate default settings on few rows, many columns and noiseless curves: python benchmarks/small_tables.py"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from measure import print_header, print_row
from numpy.random import Generator
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bp_torch as bp

SEEDS = range(100, 110)
TEST_ROW_COUNT = 1000
Dataset = tuple[np.ndarray, np.ndarray]  # inputs and targets, training rows first; integer targets are class labels


def generate_linear_dataset(
    rng: Generator, column_count: int, informative_count: int, is_classification: bool = False
) -> Dataset:
    """Generate columns correlated through five latent factors. The noise has half the signal's standard deviation."""
    row_count = TEST_ROW_COUNT + 100
    inputs = rng.normal(size=(row_count, column_count))
    inputs += 0.3 * rng.normal(size=(row_count, 5)) @ rng.normal(size=(5, column_count))
    signal = inputs[:, :informative_count] @ rng.normal(size=informative_count)
    targets = signal / signal.std() + rng.normal(0, 0.5, row_count)
    return inputs, (targets > 0).astype(int) if is_classification else targets


def load_shuffled_dataset(rng: Generator, name: str) -> Dataset:
    inputs, targets = getattr(datasets, f"load_{name}")(return_X_y=True)
    order = rng.permutation(len(targets))
    return inputs[order], targets[order]


def load_interleaved_digits(rng: Generator) -> Dataset:
    """Return the digits ordered so that each block of 10 leading rows contains every class once."""
    inputs, labels = load_shuffled_dataset(rng, "digits")
    order = np.argsort(pd.Series(labels).groupby(labels).cumcount().to_numpy(), kind="stable")
    return inputs[order], labels[order]


def generate_imbalanced_dataset(rng: Generator) -> Dataset:
    labels = np.resize(np.repeat([0, 1, 2], [50, 50, 5]), 105 + TEST_ROW_COUNT)
    return rng.normal(size=(len(labels), 6)) + rng.normal(size=(3, 6))[labels], labels


generate_narrow_dataset = partial(generate_linear_dataset, column_count=5, informative_count=5)
generate_wide_dataset = partial(generate_linear_dataset, column_count=2000, informative_count=2000)

# Each value is the number of training rows and a function that returns the dataset.
DATASETS: dict[str, tuple[int, Callable[[Generator], Dataset]]] = {
    "30 rows, linear regression": (30, generate_narrow_dataset),
    "30 rows, linear classification": (30, partial(generate_narrow_dataset, is_classification=True)),
    "30 rows of diabetes": (30, partial(load_shuffled_dataset, name="diabetes")),
    "30 rows of breast cancer": (30, partial(load_shuffled_dataset, name="breast_cancer")),
    "30 rows of iris": (30, partial(load_shuffled_dataset, name="iris")),
    "5 rows of each digit": (50, load_interleaved_digits),
    "5 rows of one class, 50 of two others": (105, generate_imbalanced_dataset),
    "2,000 columns on 100 rows, 5 informative": (100, partial(generate_wide_dataset, informative_count=5)),
    "2,000 columns on 100 rows, all informative": (100, generate_wide_dataset),
    "2,000 columns on 100 rows, classification": (100, partial(generate_wide_dataset, is_classification=True)),
}
# Each value is a function and the bounds of x.
CURVES = {
    "sin x": (np.sin, 0, 2 * np.pi),
    "exp(−0.3x)·sin 2x": (lambda x: np.exp(-0.3 * x) * np.sin(2 * x), 0, 10),
    "1 / (1 + 25x²)": (lambda x: 1 / (1 + 25 * x * x), -1, 1),
    "sin x²": (lambda x: np.sin(x * x), 0, 4),
    "log x": (np.log, 1, 100),
}


def compute_test_errors(inputs: np.ndarray, targets: np.ndarray, train_count: int) -> list[float]:
    """Return the misclassification rate or RMSE of bp_torch's estimator and of the linear baseline."""
    is_classification = targets.dtype.kind == "i"
    estimator = bp.Classifier() if is_classification else bp.Regressor()
    baseline = make_pipeline(StandardScaler(), LogisticRegression() if is_classification else Ridge())
    errors = []
    for model in (estimator, baseline):
        model.fit(inputs[:train_count], targets[:train_count])
        predicted, actual = model.predict(inputs[train_count:]), targets[train_count:]
        if is_classification:
            errors.append(np.mean(predicted != actual))
        else:
            errors.append(np.sqrt(np.mean((predicted - actual) ** 2)))
    return errors


def main() -> None:
    print_header("Table", "Error", "Ridge's or logistic regression's", "Ratio")
    for name, (train_count, create_dataset) in DATASETS.items():
        errors = [compute_test_errors(*create_dataset(np.random.default_rng(seed)), train_count) for seed in SEEDS]
        error, baseline_error = np.mean(errors, 0).tolist()
        print_row([name, error, baseline_error, f"{error / baseline_error:.2f}"])

    print_header("Curve of 100 rows", "Test RMSE / standard deviation")
    for name, (function, low, high) in CURVES.items():
        x = np.linspace(low, high, 100)
        rmse = bp.train(pd.DataFrame({"x": x, "y": function(x)})).metrics["test_rmse"]
        print_row([name, f"{rmse / function(x).std():.4%}"])


if __name__ == "__main__":
    main()
