"""Compare the pretrained reader with RapidOCR on real handwriting: python benchmarks/reading.py DIRECTORY"""

import re
import tempfile
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from measure import measure_seconds, parse_data_directory, print_header, print_row
from PIL import Image

import bp_torch as bp
from bp_torch.characters.ocr.decoding import compute_edit_distance

CONFIDENCE_THRESHOLD = 0.9
PHOTO_PIXEL_COUNT = 4000 * 3000

type GroundTruth = dict[Path, list[str]]  # the digits of each line of each image


def extract_digits(text: str) -> str:
    return re.sub(r"\D", "", unicodedata.normalize("NFKC", text))  # RapidOCR outputs some full-width digits


def load_datasets(directory: Path) -> dict[str, GroundTruth]:
    """Return the ground truth of each dataset by name."""
    datasets = {"single digits": {path: [path.name[0]] for path in sorted(directory.glob("single/*/*"))}}
    for name in ("boxes", "cheques", "pages"):
        dataset_directory = directory / "lines" / name
        table = pd.read_csv(dataset_directory / "truth.csv", dtype=str)
        datasets[name] = {dataset_directory / filename: text.split("/") for filename, text in table.to_numpy()}
    return datasets


def compute_digit_error_rate(ground_truth: GroundTruth, predictions: dict[Path, str]) -> float:
    """Return the total edit distance divided by the number of ground-truth digits."""
    edit_count = digit_count = 0
    for path, lines in ground_truth.items():
        expected = "".join(lines)
        edit_count += compute_edit_distance(expected, extract_digits(predictions[path]))
        digit_count += len(expected)
    return edit_count / digit_count


def run_rapidocr(engine: Callable[..., object], path: Path, is_single_line: bool = False) -> str:
    """Return RapidOCR's text. Its detector is skipped for a single line, which makes it far more accurate."""
    result = engine(str(path), use_det=not is_single_line, use_cls=not is_single_line)
    return "".join(getattr(result, "txts", None) or ())


def benchmark_accuracy(datasets: dict[str, GroundTruth], rapidocr: Callable[..., object]) -> None:
    print_header("Dataset", "Digit error rate", "RapidOCR's", "Lines with confidence ≥ 0.9", "Errors among those")
    for name, ground_truth in datasets.items():
        table = bp.read(list(ground_truth))
        predictions = {Path(filename): "".join(lines) for filename, lines in table.groupby("file")["text"]}
        baseline_predictions = {path: run_rapidocr(rapidocr, path, name != "pages") for path in ground_truth}
        error_rate = compute_digit_error_rate(ground_truth, predictions)
        baseline_error_rate = compute_digit_error_rate(ground_truth, baseline_predictions)

        confident_rows = table.loc[table["confidence"] >= CONFIDENCE_THRESHOLD, ["file", "text"]].to_numpy()
        error_count = sum(extract_digits(text) not in ground_truth[Path(filename)] for filename, text in confident_rows)
        coverage = f"{len(confident_rows)} of {len(table)}"
        print_row([name, f"{error_rate:.2%}", f"{baseline_error_rate:.2%}", coverage, error_count])


def benchmark_latency(page_paths: Iterable[Path], rapidocr: Callable[..., object]) -> None:
    """Print the mean time per page, taking the faster of two runs for each page."""
    print_header("A page enlarged to 12 megapixels, as JPEG: seconds", "bp_torch", "RapidOCR", "Speedup")
    timings = []
    with tempfile.TemporaryDirectory() as temp_directory:
        jpeg_path = Path(temp_directory, "page.jpg")
        for page_path in page_paths:
            image = Image.open(page_path).convert("RGB")
            scale = np.sqrt(PHOTO_PIXEL_COUNT / np.prod(image.size))
            image.resize((round(scale * image.width), round(scale * image.height))).save(jpeg_path, quality=90)
            repetitions = [
                (measure_seconds(bp.read, jpeg_path), measure_seconds(run_rapidocr, rapidocr, jpeg_path))
                for _ in range(2)
            ]
            timings.append(np.min(repetitions, axis=0))
    seconds, baseline_seconds = np.mean(timings, axis=0)
    print_row([f"Mean of {len(timings)} pages", seconds, baseline_seconds, f"{baseline_seconds / seconds:.1f}×"])


def main() -> None:
    from rapidocr import RapidOCR

    data_directory = parse_data_directory(__doc__, "contains data/handwriting")
    rapidocr = RapidOCR(params={"Global.log_level": "error"})
    datasets = load_datasets(data_directory / "data/handwriting")
    benchmark_accuracy(datasets, rapidocr)
    benchmark_latency(datasets["pages"], rapidocr)


if __name__ == "__main__":
    main()
