"""Time each feature at several input sizes, from Python and as a command: python benchmarks/interfaces.py"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import skimage.data
import torch
from measure import measure_command, measure_seconds, print_header, print_row
from PIL import Image

import bp_torch as bp
from bp_torch import noise
from bp_torch.api import load_task
from bp_torch.characters.datasets.downloads import load_digits
from bp_torch.runs.settings import resolve_settings
from bp_torch.runs.supervised import scale_split

REPEAT_COUNT = 3
MAX_SECONDS_TO_REPEAT = 3


def measure_min_seconds(function: Callable[[], object]) -> float:
    """Return the minimum time of `REPEAT_COUNT` calls, or the first time if it exceeds `MAX_SECONDS_TO_REPEAT`."""
    first_seconds = measure_seconds(function)
    if first_seconds > MAX_SECONDS_TO_REPEAT:
        return first_seconds
    return min(first_seconds, *(measure_seconds(function) for _ in range(REPEAT_COUNT - 1)))


def measure_python_process(*arguments: str, **environment: str) -> float:
    command = [sys.executable, *arguments]
    return measure_min_seconds(partial(subprocess.run, command, capture_output=True, env=os.environ | environment))


def benchmark_call(label: str, function: Callable[[], object], *cli_arguments: object) -> None:
    """Print the time of `function` and, if `cli_arguments` are given, the time and memory of that command."""
    command_cells: list[object] = ["", ""]
    if cli_arguments:
        command_seconds, peak_megabytes = measure_command(*cli_arguments)
        command_cells = [command_seconds, round(peak_megabytes)]
    print_row([label, measure_min_seconds(function), *command_cells])


def benchmark_command(label: str, *cli_arguments: object) -> None:
    """Print the time and memory of a command, without a Python call."""
    seconds, peak_megabytes = measure_command(*cli_arguments)
    print_row([label, "", round(seconds), round(peak_megabytes)])


def benchmark_startup() -> None:
    print_header("Startup", "Seconds")
    print_row(["`--help`", measure_python_process("-m", "bp_torch", "train", "--help")])
    print_row(["a mistyped flag", measure_python_process("-m", "bp_torch", "train", "--hiden", "3")])
    print_row(["`import torch`", measure_python_process("-c", "import torch")])
    import_seconds = measure_python_process("-c", "from bp_torch import MLP, fit")
    print_row(["`import bp_torch`, with `MLP` and `fit`", import_seconds])
    for label in ("`train xor`, compiling", "`train xor`, compiled"):  # the first run fills the cache
        print_row([label, measure_python_process("-m", "bp_torch", "train", "xor", NUMBA_CACHE_DIR="empty-cache")])


def benchmark_logging_overhead() -> None:
    print_header(
        "Training, seconds", "`fit` only", "With validation", "And with TensorBoard, checkpoints and the progress bar"
    )
    for task_name, overrides in {"glyphs": {"goal": 0, "epochs": 1_200_000}, "digits": {"epochs": 1300}}.items():
        task = load_task(task_name, overrides)
        settings = resolve_settings(overrides, task.defaults)
        predictor = task.build_predictor(settings)
        samples = scale_split(predictor, task.split_validation(0.1)[0])
        fit_seconds = bp.fit(predictor.net, *samples, **vars(task.build_fit_settings(settings))).seconds
        validation_seconds = bp.train(task_name, out=None, verbose=False, **overrides).history.seconds
        logging_seconds = bp.train(task_name, out=task_name, verbose=True, **overrides).history.seconds
        print_row([task_name, fit_seconds, validation_seconds, logging_seconds])


def benchmark_tables() -> None:
    rng = np.random.default_rng(0)
    for row_count in (1_000, 100_000, 1_000_000):
        frame = pd.DataFrame(rng.normal(size=(row_count, 10)).round(4)).add_prefix("x")
        frame["site"] = rng.choice(["north", "south", "east"], row_count)
        frame["kind"] = np.where(frame["x0"] * frame["x1"] > 0.5 * (frame["site"] == "east"), "yes", "no")
        frame.to_csv("table.csv", index=False)
        run_directory = f"table{row_count}"
        train = partial(bp.train, "table.csv")
        benchmark_call(f"train, {row_count:,} rows", train, "train", "table.csv", "--out", run_directory)
    model = bp.load(run_directory)
    for row_count in (1, 100_000, 1_000_000):
        frame[:row_count].to_csv("new.csv", index=False)
        predict = partial(bp.predict, model, "new.csv")
        benchmark_call(f"predict, {row_count:,} rows", predict, "predict", run_directory, "new.csv")
    for row_count in (1, 1_000_000):
        forward = partial(torch.no_grad()(model), torch.rand(row_count, 13))
        benchmark_call(f"call the predictor, {row_count:,} rows", forward)


def benchmark_character_prediction() -> None:
    model = bp.load("digits")  # the run directory that `benchmark_logging_overhead` wrote
    digit_images = (255 - 15 * load_digits()[0]).byte().view(-1, 8, 8).numpy()
    for image_count in (1, 100, 1000):
        directory = f"drawings{image_count}"
        Path(directory).mkdir()
        for index in range(image_count):
            digit = Image.fromarray(digit_images[index]).resize((200, 200), Image.Resampling.BICUBIC)
            image = Image.new("RGB", (400, 300), "white")
            image.paste(digit, (index % 200, 50))
            image.save(f"{directory}/{index}.png")
        predict = partial(bp.predict, model, directory)
        benchmark_call(f"predict, {image_count:,} drawings", predict, "predict", "digits", directory)


def benchmark_ocr() -> None:
    image = Image.open(Path(__file__).resolve().parents[1] / "data/numbers.jpg")
    image.save("small.jpg")
    Image.fromarray(np.tile(image.resize((1000, 500)), (6, 4, 1))).save("large.jpg")
    paths = {"3 numbers": "small.jpg", "72 numbers in 12 megapixels": "large.jpg", "100 drawings": "drawings100"}
    for label, path in paths.items():
        benchmark_call(f"read, {label}", partial(bp.read, path), "read", path)
    benchmark_command("`train numbers`", "train", "numbers")


def benchmark_resizing() -> None:
    for task_name, mode in (("parity", "grow"), ("digits", "grow"), ("digits", "prune")):
        train = partial(bp.train, task_name, hidden=mode)
        benchmark_call(f"{mode}, {task_name}", train, "train", task_name, "--hidden", mode)


def benchmark_recurrent_training() -> None:
    benchmark_call("`sequence`", partial(bp.train, "sequence"), "train", "sequence")
    for sequence_length in (10, 100, 1000):
        sequences = torch.rand(32, sequence_length, 16)
        fit = partial(bp.fit, bp.Recurrent([16, 32, 16], seed=0), sequences, sequences, epochs=20, lr=1e-4)
        benchmark_call(f"20 recurrent epochs, {sequence_length:,} steps", fit)


def benchmark_denoising() -> None:
    for height, width in ((64, 64), (512, 512), (2000, 2500), (6250, 8000)):
        noisy_image, _ = noise.corrupt(np.tile(skimage.data.coins(), (21, 21))[:height, :width], 0.3)
        Image.fromarray(noisy_image).save("noisy.png", compress_level=1)
        denoise = partial(noise.denoise, noisy_image)
        benchmark_call(f"denoise, {width}×{height}", denoise, "denoise", "noisy.png", "--out", width)
    color_image = np.tile(skimage.data.stereo_motorcycle()[0], (13, 11, 1))[:6250, :8000]
    noisy_image, _ = noise.corrupt(color_image, 0.3, "random")
    Image.fromarray(noisy_image).save("noisy.png", compress_level=1)
    benchmark_command("denoise, 8000×6250 in color", "denoise", "noisy.png", "--out", "color")
    benchmark_command("`train noise`", "train", "noise")


def main() -> None:
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        benchmark_startup()
        benchmark_logging_overhead()
        print_header("Workload", "Python, s", "Command, s", "Command's peak MB")
        benchmark_tables()
        benchmark_character_prediction()
        benchmark_ocr()
        benchmark_resizing()
        benchmark_recurrent_training()
        benchmark_denoising()


if __name__ == "__main__":
    main()
