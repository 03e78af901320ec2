"""Measure the accuracy and end-to-end time of the character tasks: python benchmarks/characters.py DIRECTORY"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from measure import measure_command, parse_data_directory, print_header, print_row

import bp_torch as bp
from bp_torch.characters.datasets.builtin import build_optdigits_task
from bp_torch.runs.split import Split

TRAIN_ARGUMENTS = ["digits", "glyphs", "mnist", "mnist --hidden 800 --distort"]


def benchmark_train_commands(data_directory: Path) -> None:
    """Print the test accuracy, time and memory of each command, and its accuracy on the drawings."""
    drawing_paths = sorted(data_directory.glob("cases/drawings/[0-9]_*"))
    drawing_labels = [int(path.name[0]) for path in drawing_paths]
    bp.train("xor")  # compiles the kernel, which is excluded from the timings
    print_header("Command", "Test accuracy", "Epochs", "Seconds", "Peak MB", "Correct drawings")
    with tempfile.TemporaryDirectory() as temp_directory:
        mnist_directory = Path(temp_directory, "MNIST/raw")
        shutil.copytree(data_directory / "data/mnist", mnist_directory, copy_function=shutil.copyfile)
        mnist_directory.chmod(0o700)
        for index, arguments in enumerate(TRAIN_ARGUMENTS):
            run_directory = Path(temp_directory, str(index))
            directory_flags = ["--data-dir", temp_directory, "--out", run_directory]
            seconds, peak_megabytes = measure_command("train", *arguments.split(), *directory_flags)
            metrics = json.loads((run_directory / "metrics.json").read_text())
            correct_count = (bp.predict(run_directory, drawing_paths)["prediction"] == drawing_labels).sum()
            accuracy = f"{metrics['test_accuracy']:.2%}"
            drawing_score = f"{correct_count} of {len(drawing_paths)}"
            print_row([f"`{arguments}`", accuracy, metrics["epochs"], seconds, round(peak_megabytes), drawing_score])


def load_optdigits_split(path: Path) -> Split:
    table = torch.tensor(np.loadtxt(path, delimiter=","))
    return Split(table[:, :64].float(), table[:, 64].long())


def benchmark_optdigits(data_directory: Path) -> None:
    """Print the test accuracy on the official optdigits split over five seeds."""
    train = load_optdigits_split(data_directory / "data/optdigits/optdigits.tra")
    test = load_optdigits_split(data_directory / "data/optdigits/optdigits.tes")
    task = build_optdigits_task("optdigits", train, test)
    scores = [bp.train(task, seed=seed).metrics["test_accuracy"] for seed in range(5)]
    print(f"\noptdigits, official split, 5 seeds: mean {np.mean(scores):.2%}, {min(scores):.2%} to {max(scores):.2%}")


def main() -> None:
    data_directory = parse_data_directory(__doc__, "contains data/mnist, data/optdigits and cases/drawings")
    benchmark_train_commands(data_directory)
    benchmark_optdigits(data_directory)


if __name__ == "__main__":
    main()
