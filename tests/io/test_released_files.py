"""Backward compatibility with the files that earlier releases wrote.

The expected values are those that the release which wrote a file computed from it.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import torch
from PIL import Image

import bp_torch as bp
from bp_torch.characters.ocr.recognizer import TextRecognizer
from bp_torch.io import tensor_files
from bp_torch.io.migrations import migrate_rebuild_directory
from bp_torch.io.schemas import CharacterFormat
from bp_torch.noise.models.detector import Detector
from bp_torch.runs.task import EvaluationResult
from bp_torch.training.checkpoint import load_checkpoint, save_checkpoint
from bp_torch.training.synthetic import train_and_save

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "released/1"
DATA_DIRECTORY = Path(__file__).parents[2] / "data"


def create_run_directory(checkpoint_filename):
    Path("run").mkdir()
    shutil.copy(FORMAT_1_DIRECTORY / checkpoint_filename, "run/checkpoint.safetensors")
    return "run"


def generate_line_image(step):
    return torch.linspace(0, 1, 32 * 16).view(1, 1, 32, 16).mul(step + 7).sin()


def convert_noise_checkpoint_to_first_release(path, monkeypatch):
    """Rewrite a checkpoint of release 0.2.0 as 0.1.0 stored it: each weight and velocity by name, and no progress."""
    with safetensors.safe_open(path, "pt") as file:
        content = json.loads(file.metadata()[tensor_files.METADATA_KEY])["content"]
        tensors = {name: file.get_tensor(name) for name in ("errors", "validation")}
        for index, (name, _) in enumerate(Detector().named_parameters()):
            name = name.replace("_stage", "").replace("downsample", "shrink").replace("upsample", "enlarge")
            tensors[f"kept/{name}"] = file.get_tensor(f"state/net.{name}")
            tensors[f"kept/{name}.velocity"] = file.get_tensor(f"state/optimizer.{index}.velocity")
    for name in ("edition", "measures", "resumes"):
        del content["notes"][name]
    with monkeypatch.context() as patch:
        patch.setattr(tensor_files, "FORMAT_VERSION", 1)
        tensor_files.write_tensors(path, tensors, "checkpoint", content)


def test_predict_loads_a_format_1_table_model():
    predictions = bp.predict(FORMAT_1_DIRECTORY / "table.safetensors", DATA_DIRECTORY / "new_teas.csv")
    assert sorted(predictions["prediction"]) == ["black", "green", "oolong"]


def test_predict_loads_a_format_1_character_model():
    predictions = bp.predict(FORMAT_1_DIRECTORY / "glyphs.safetensors", DATA_DIRECTORY / "drawings/seven.jpg")
    assert predictions["prediction"].tolist() == [7]


def test_predict_reproduces_a_format_1_regression_ensemble():
    rows = pd.DataFrame({"x": [-1.2, 1.0, None], "side": ["left", "right", "left"]})
    predictions = bp.predict(FORMAT_1_DIRECTORY / "ensemble-of-values.safetensors", rows)
    assert predictions["prediction"].tolist() == pytest.approx([0.3963, 0.9851, 1.0273], abs=1e-4)
    assert predictions["high"].tolist() == pytest.approx([0.6428, 1.2297, 1.2713], abs=1e-4)


def test_predict_reproduces_a_format_1_classification_ensemble():
    rows = pd.DataFrame({"water_c": [80], "minutes": [3.0], "caffeine_mg": [36], "served": ["plain"]})
    predictions = bp.predict(FORMAT_1_DIRECTORY / "ensemble-of-classes.safetensors", rows)
    assert predictions["prediction"][0] == "oolong"
    assert predictions["confidence"][0] == pytest.approx(0.8301, abs=2e-4)


def test_predict_reproduces_a_format_1_ensemble_with_dates_and_missing_values():
    rows = pd.DataFrame({"day": ["2020-03-01", "2020-09-01"], "x": [5, -999], "serial": [1e9 + 1, 0]})
    predictions = bp.predict(FORMAT_1_DIRECTORY / "ensemble-run", rows)
    assert predictions["prediction"].tolist() == pytest.approx([6.34724, 13.84069], abs=1e-4)
    assert predictions["low"].tolist() == pytest.approx([-4.53026, 2.32344], abs=1e-4)
    assert predictions["high"].tolist() == pytest.approx([12.99349, 21.71172], abs=1e-4)


def test_load_keeps_the_documented_source_keys_of_format_1_models():
    date_column = bp.load(FORMAT_1_DIRECTORY / "ensemble-run").source["columns"][0]
    assert date_column["range"] == [18262, 18685]
    assert date_column["cycles"] == ["year", "week"]
    text_column = bp.load(FORMAT_1_DIRECTORY / "table.safetensors").source["columns"][-1]
    assert text_column["categories"] == ["plain", "with milk"]
    assert bp.load(FORMAT_1_DIRECTORY / "alphabet.safetensors").source["form"]["peak"] == 255


def test_predict_reproduces_a_format_1_alphabet_model():
    predictor = bp.load(FORMAT_1_DIRECTORY / "alphabet.safetensors")
    assert predictor.metadata.schema == CharacterFormat(
        size=24,
        peak=255,
        box_height=19,
        box_width=19,
        stroke_width=0.12,
        center_by_mass=True,
        stretch_fraction=0.5,
        max_multi_character_score=1.25,
    )
    predictions = bp.predict(predictor, DATA_DIRECTORY / "letters.txt")
    assert predictions["prediction"].tolist() == ["A", "E", "L", "T"]
    assert predictions["confidence"].tolist() == pytest.approx([0.9994, 1, 0.9978, 0.4125], abs=2e-4)


def test_predict_reproduces_a_format_1_sequence_model():
    predictions = bp.predict(FORMAT_1_DIRECTORY / "sequence.safetensors", DATA_DIRECTORY / "drawings/three.png")
    assert predictions["prediction"].tolist() == ["? 1 4 1 5 9 2 6"]


def test_predict_rejects_a_format_1_model_that_diverged():
    with pytest.raises(bp.InputError, match="its training diverged"):
        bp.predict(FORMAT_1_DIRECTORY / "diverged.safetensors", [[0.5]])


def test_load_reproduces_a_format_1_reader():
    """The file has the pretrained detector, and a recognizer of width 1."""
    reader = bp.load(FORMAT_1_DIRECTORY / "reader.safetensors").float()
    torch.testing.assert_close(reader.detector.state_dict(), bp.Reader.shipped().detector.state_dict(), rtol=0, atol=0)
    blank_logits = reader.recognizer(generate_line_image(0))[0, :, 0]
    assert blank_logits.tolist() == pytest.approx([7.8246e-4, 9.8828e-4, 9.5155e-4, 8.8836e-4], rel=1e-3)


def test_detect_reproduces_a_format_1_noise_model():
    gradient = np.tile(np.arange(64, 192, 4, dtype=np.uint8), (32, 1))
    noisy, noise_mask = bp.noise.corrupt(gradient, 0.2, seed=0)
    detected_mask = bp.noise.detect(noisy, model=bp.load(FORMAT_1_DIRECTORY / "noise-run").float())
    assert detected_mask.sum() == 208
    assert (detected_mask != noise_mask).sum() == 6


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_train_resumes_a_format_1_noise_run_on_its_original_files(release, monkeypatch):
    """Both releases trained on every second file of 100. A new run takes all of them, with another checksum."""
    monkeypatch.setattr("bp_torch.noise.training.trainer.TRAINING_IMAGE_COUNT", 10)
    monkeypatch.setattr(
        "bp_torch.noise.training.trainer.NoiseTrainer.evaluate", lambda *_, **__: EvaluationResult({}, [])
    )
    image_directory = Path("images").resolve()
    image_directory.mkdir()
    for index in range(100):
        Image.linear_gradient("L").rotate(3 * index).resize((32, 32)).save(image_directory / f"{index:03}.png")
    checkpoint_path = Path(create_run_directory("noise-run/checkpoint.safetensors"), "checkpoint.safetensors")
    if release == "0.1.0":
        convert_noise_checkpoint_to_first_release(checkpoint_path, monkeypatch)
    history, metadata = load_checkpoint(checkpoint_path)
    for settings in (metadata["overrides"], metadata["settings"]):  # the checkpoint stores an absolute path
        settings["images"] = str(image_directory)
    save_checkpoint(history, checkpoint_path, metadata)

    assert bp.train(resume="run", epochs=2).history.errors == pytest.approx([0.968223, 0.638062], rel=1e-3)
    assert bp.train(resume="run", epochs=2).history.epochs == 2  # the new checkpoint keeps the loader version


def test_train_resumes_a_format_1_ensemble_run(monkeypatch):
    """The run has no AdamW candidates, whose state would take megabytes."""
    monkeypatch.setattr("bp_torch.tables.ensemble.trainer.CANDIDATE_CONFIGS", ())
    indices = np.arange(48)
    x, offsets = indices * 7 % 23, indices * 5 % 13
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(indices * 17 % 48 * 9, "D")
    columns = {"day": days, "x": np.where(indices % 9, x, -999), "serial": 1e9 + offsets / 4, "y": x + offsets / 2}
    shutil.copytree(FORMAT_1_DIRECTORY / "ensemble-run", "run")
    run = bp.train(pd.DataFrame(columns), resume="run", epochs=27)
    assert run.history.epochs == 27
    assert run.metrics["cv_rmse"] == pytest.approx(3.85660, rel=1e-3)
    assert run.metrics["test_rmse"] == pytest.approx(1.36749, rel=1e-3)


def test_train_and_save_resumes_a_format_1_rebuild_checkpoint():
    """The checkpoint is after step 2 of 4, and resumed.safetensors holds the weights after step 4."""
    shutil.copytree(FORMAT_1_DIRECTORY / "rebuild", "output")
    net = TextRecognizer(width=1, seed=1)  # the checkpoint must replace these weights

    def load_batches(steps):
        assert steps == range(2, 4)
        return map(generate_line_image, steps)

    migrate_rebuild_directory(Path("output"), ["recognizer"])
    path = Path("output/recognizer.safetensors")
    train_and_save(net, load_batches, lambda images: (net(images) - 1).square().mean(), 4, path)
    expected = bp.load("output/resumed.safetensors").state_dict()
    torch.testing.assert_close(bp.load(path).state_dict(), expected, rtol=2e-3, atol=1e-6)


def test_train_resumes_a_format_1_momentum_checkpoint():
    run = bp.train(resume=create_run_directory("checkpoint.safetensors"), epochs=100_000)
    assert run.history.stopped == "goal"


def test_train_resumes_a_format_1_adam_checkpoint():
    resumed_run = bp.train(resume=create_run_directory("adam-checkpoint.safetensors"), epochs=20)
    uninterrupted_run = bp.train("sine", optimizer="adam", epochs=20)
    assert resumed_run.history.errors == pytest.approx(uninterrupted_run.history.errors, rel=1e-3)


def test_study_resumes_a_format_1_directory_without_retraining(run_cli):
    shutil.copytree(FORMAT_1_DIRECTORY / "study", "study")
    network_paths = list(Path("study/networks").iterdir())
    status, _, _ = run_cli("study", "--resume", "study")
    assert status == 0
    assert list(Path("study/networks").iterdir()) == network_paths
    assert Path("study/summary.csv").exists()
