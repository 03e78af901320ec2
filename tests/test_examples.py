"""Run each program in examples/ and check its result."""

import runpy
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"
CLASSIFIER_EXAMPLES = [
    "textbook_network.py",
    "fit_with_early_stopping.py",
    "finetune_characters.py",
    "cnn_on_data_loader.py",
]


def run_example(filename):
    """Run a program and return its global variables."""
    return runpy.run_path(str(EXAMPLES_DIRECTORY / filename), run_name="__main__")


@pytest.mark.parametrize("filename", CLASSIFIER_EXAMPLES)
def test_classifier_example_exceeds_95_percent_test_accuracy(filename):
    assert run_example(filename)["test_accuracy"] > 0.95


def test_xor_example_predicts_the_truth_table():
    outputs = run_example("xor_without_autograd.py")["outputs"]
    assert outputs.flatten().tolist() == pytest.approx([0, 1, 1, 0], abs=0.05)


def test_curve_fitting_example_is_more_accurate_with_lm():
    rmse_by_optimizer = run_example("curve_fitting.py")["rmse_by_optimizer"]
    assert rmse_by_optimizer["lm"] < 1e-3 < rmse_by_optimizer["adam"]


def test_noise_detector_example_stops_flagging_stars():
    error_counts = run_example("finetune_noise_detector.py")["error_counts"]
    assert error_counts["fine-tuned"] < 10 < error_counts["pretrained"]


def test_denoiser_example_improves_the_images_and_exports_the_model(monkeypatch):
    exports = []
    monkeypatch.setattr("bp_torch.export", lambda *arguments: exports.append(arguments))  # the export is slow
    variables = run_example("pretrained_denoiser.py")
    assert variables["denoised_psnr"] > variables["noisy_psnr"] + 20
    assert exports == [(variables["denoiser"], "denoiser.onnx")]


def test_recognizer_example_transcribes_its_lines():
    variables = run_example("recognize_lines.py")
    assert variables["predictions"] == variables["texts"]


@pytest.mark.parametrize("filename", sorted(path.name for path in EXAMPLES_DIRECTORY.glob("*.py")))
def test_example_is_tested_and_listed_in_the_readme(filename):
    assert f'"{filename}"' in Path(__file__).read_text()
    assert f"({filename})" in (EXAMPLES_DIRECTORY / "README.md").read_text()
