"""Compare default settings with scikit-learn's default MLP on Proben1: python benchmarks/proben1.py DIRECTORY"""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from measure import parse_data_directory, print_header, print_row
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bp_torch as bp

SEEDS = range(5)
PRECHELT_ERRORS = {"cancer1": 1.38, "diabetes1": 24.10, "thyroid1": 2.38, "building1": ""}


def iter_splits(data_directory: Path, dataset_name: str) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield a train/test split per seed: Proben1's fixed one, or a new stratified one of a scikit-learn dataset."""
    for seed in SEEDS:
        if dataset_name in PRECHELT_ERRORS:
            train = pd.read_csv(data_directory / f"{dataset_name}-train.csv")
            test = pd.read_csv(data_directory / f"{dataset_name}-test.csv")
            yield train, test
        else:
            frame = getattr(datasets, f"load_{dataset_name}")(as_frame=True).frame
            yield train_test_split(frame, test_size=0.25, stratify=frame["target"], random_state=seed)


def run_trial(train: pd.DataFrame, test: pd.DataFrame, seed: int) -> list[float]:
    """Return the test error and training seconds of bp_torch, followed by those of scikit-learn.

    The error is 100 × the misclassification rate, or 100 × the mean squared error.
    """
    regression_targets = [name for name in train if name.startswith("y")]
    is_regression = bool(regression_targets)
    targets = regression_targets or train.columns[-1]
    regressor = TransformedTargetRegressor(MLPRegressor(random_state=seed), transformer=StandardScaler())
    baseline = make_pipeline(StandardScaler(), regressor if is_regression else MLPClassifier(random_state=seed))

    start_time = time.perf_counter()
    run = bp.train(train, test=test, target=targets, seed=seed)
    seconds = time.perf_counter() - start_time
    error = run.metrics["test_rmse"] ** 2 if is_regression else 1 - run.metrics["test_accuracy"]

    start_time = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        baseline.fit(train.drop(columns=targets), train[targets])
    baseline_seconds = time.perf_counter() - start_time
    predicted, actual = baseline.predict(test.drop(columns=targets)), test[targets].to_numpy()
    baseline_error = np.mean((predicted - actual) ** 2 if is_regression else predicted != actual)

    time.sleep(0.2)  # wait until the baseline's threads stop spinning
    return [100 * error, seconds, 100 * baseline_error, baseline_seconds]


def main() -> None:
    data_directory = parse_data_directory(__doc__, "the directory that contains data/proben1") / "data/proben1"
    run_trial(*next(iter_splits(data_directory, "wine")), seed=0)  # warm up both libraries
    print_header("Dataset", "Error", "Seconds", "scikit-learn's error", "Seconds", "Prechelt's error")
    mean_results = []
    for dataset_name in (*PRECHELT_ERRORS, "wine", "breast_cancer"):
        splits = iter_splits(data_directory, dataset_name)
        mean_result = np.mean([run_trial(train, test, seed) for seed, (train, test) in enumerate(splits)], 0)
        print_row([dataset_name, *(f"{value:.2f}" for value in mean_result), PRECHELT_ERRORS.get(dataset_name, "")])
        mean_results.append(mean_result)
    print_row(["Sum", *(f"{value:.2f}" for value in np.sum(mean_results, 0)), ""])


if __name__ == "__main__":
    main()
