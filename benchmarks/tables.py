"""Compare default settings with default CatBoost on real tables: python benchmarks/tables.py DIRECTORY"""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from measure import parse_data_directory, print_header, print_row

import bp_torch as bp

TABLE_DIRECTORIES = ("data/tables", "data/more/tables")


class BenchmarkResult(NamedTuple):
    error_ratio: float  # to CatBoost's error
    seconds: float
    predictions: pd.DataFrame  # for the test file, with the column `actual`


def compute_error(predictions: pd.DataFrame) -> float:
    """Return the misclassification rate or the RMSE."""
    if "confidence" in predictions:
        return float((predictions.prediction != predictions.actual).mean())
    return float(np.sqrt(np.square(predictions.prediction - predictions.actual).mean()))


def measure_table(train_path: Path, catboost_errors: pd.Series) -> BenchmarkResult:
    """Train on `train_path`, predict its test file with the resulting model, and print one row."""
    name = train_path.stem.removesuffix("-train")
    start_time = time.perf_counter()
    run = bp.train(train_path, task=train_path.parent.name)
    seconds = time.perf_counter() - start_time

    test_path = train_path.with_name(f"{name}-test.csv")
    predictions = bp.predict(run, test_path).assign(actual=pd.read_csv(test_path).iloc[:, -1].to_numpy())
    error, catboost_error = compute_error(predictions), catboost_errors[name]
    ratio = error / catboost_error
    print_row([name, train_path.parent.name, f"{error:.5g}", f"{catboost_error:.5g}", f"{ratio:.2f}", f"{seconds:.1f}"])
    return BenchmarkResult(ratio, seconds, predictions)


def compute_geometric_mean(results: list[BenchmarkResult]) -> float:
    return float(np.exp(np.mean([np.log(result.error_ratio) for result in results])))


def print_summary(results_by_directory: dict[str, list[BenchmarkResult]]) -> None:
    """Print the error ratios, and the calibration on all test rows."""
    results = [result for directory_results in results_by_directory.values() for result in directory_results]
    error_ratios = [result.error_ratio for result in results]
    regression_rows = pd.concat(result.predictions for result in results if "low" in result.predictions)
    classification_rows = pd.concat(result.predictions for result in results if "confidence" in result.predictions)
    coverage = regression_rows.actual.between(regression_rows.low, regression_rows.high).mean()
    accuracy = 1 - compute_error(classification_rows)

    print_header("Over all tables", "")
    print_row(["Error ratio, geometric mean", compute_geometric_mean(results)])
    for directory, directory_results in results_by_directory.items():
        print_row([f"The same for `{directory}`", compute_geometric_mean(directory_results)])
    print_row(["Error ratio, median", float(np.median(error_ratios))])
    print_row(["Error ratio, maximum", float(max(error_ratios))])
    print_row(["Seconds", f"{sum(result.seconds for result in results):.0f}"])
    print_row(["Test coverage of the 90% prediction interval", f"{coverage:.1%}"])
    print_row(["Mean confidence, and test accuracy", f"{classification_rows.confidence.mean():.1%}, {accuracy:.1%}"])


def main() -> None:
    root = parse_data_directory(__doc__, f"the directory that contains {' and '.join(TABLE_DIRECTORIES)}")
    bp.train(Path(__file__).parents[1] / "data/teas.csv")  # compile the kernels before timing
    print_header("Table", "Task", "Error", "CatBoost's", "Ratio", "Seconds")
    results_by_directory = {}
    for directory in TABLE_DIRECTORIES:
        peers = pd.read_csv(root / directory / "peers.csv", index_col="table")
        catboost_errors = peers.error[peers.peer == "catboost"]
        train_paths = sorted((root / directory).glob("*/*-train.csv"))
        results_by_directory[directory] = [measure_table(path, catboost_errors) for path in train_paths]
    print_summary(results_by_directory)


if __name__ == "__main__":
    main()
