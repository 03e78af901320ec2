from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio as psnr

import bp_torch as bp
from bp_torch import noise
from bp_torch.noise import application
from bp_torch.noise.training.trainer import NoiseTrainer
from bp_torch.runs.task import EvaluationResult


def test_train_noise_resumes_and_its_model_denoises(photograph, run_cli):
    Path("images").mkdir()
    Image.fromarray(photograph).save("images/a.png")
    status, _, _ = run_cli("train", "noise", "--images", "images", "--epochs", 1, "--out", "run")
    assert status == 0
    status, stdout, _ = run_cli("train", "--resume", "run", "--epochs", 2)
    assert status == 0
    assert "after 2 epochs" in stdout
    assert Path("run/repairs.png").exists()

    noisy, _ = noise.corrupt(photograph[:45, :61], 0.1)
    Image.fromarray(noisy).save("a.png")
    for method in ("learned", "ensemble"):
        status, _, _ = run_cli("denoise", "a.png", "--out", method, "--model", "run", "--method", method)
        assert status == 0
        assert np.array_equal(imagecodecs.imread(f"{method}/a.png"), noise.denoise(noisy, method, model="run"))


@pytest.mark.parametrize(("file_count", "expected_count"), [(99, 96), (100, 97), (101, 97), (250, 97), (8, 6)])
def test_load_trains_on_up_to_100_files_except_the_test_images(file_count, expected_count):
    Path("images").mkdir()
    for index in range(file_count):
        Image.new("L", (32, 32), index).save(f"images/{index:03}.png")  # the intensity identifies the file

    task = application.load("noise", {"images": "images"}, None)

    file_indices = [int(photo[0, 0]) for photo in task.training_photos]
    assert len(file_indices) == expected_count
    assert len(set(file_indices)) == expected_count
    assert max(file_indices) >= 0.75 * file_count  # the selection spans the directory


def test_finetuned_run_resumes_without_its_source_and_denoises(photograph, run_cli, monkeypatch):
    monkeypatch.setattr("bp_torch.noise.training.trainer.TRAINING_IMAGE_COUNT", 10)
    monkeypatch.setattr(NoiseTrainer, "evaluate", lambda *_, **__: EvaluationResult({}, []))
    monkeypatch.setattr("bp_torch.runs.logging.run_logger.RunLogger.log_results", lambda *_: None)
    Path("images").mkdir()
    Image.fromarray(photograph).save("images/a.png")
    pretrained = bp.load_pretrained("noise-detector")
    bp.save(pretrained, "source.safetensors")
    arguments = ["--images", "images", "--finetune", "source.safetensors", "--epochs", 1, "--out", "run"]
    assert run_cli("train", "noise", *arguments)[0] == 0
    Path("source.safetensors").unlink()
    assert bp.train(resume="run", epochs=2).history.stopped == "epochs"

    clean = photograph[:48, :48]
    noisy, _ = noise.corrupt(clean, 0.3, "random")
    model = bp.load("run")
    images = model.transform(noisy)[None]
    assert 0 < (model(images) - pretrained(images)).abs().mean() < 0.02
    # Without the refiner, the result would be about 2 dB worse.
    assert psnr(clean, noise.denoise(noisy, model="run")) > psnr(clean, noise.denoise(noisy)) - 0.3


def test_finetune_rejects_a_model_without_a_detector():
    bp.save(bp.MLP([2, 1]), "mlp.safetensors")
    with pytest.raises(bp.InputError, match="is a MLP, which has no noise detector"):
        bp.train("noise", finetune="mlp.safetensors")


def test_evaluate_and_finetune_take_a_directory_of_clean_images(photograph, monkeypatch):
    Path("clean").mkdir()
    Image.fromarray(photograph).save("clean/coins.png")
    metrics = bp.evaluate("noise-detector", "clean").metrics
    assert metrics["wrong_learned"] < metrics["wrong_bdnd"]
    monkeypatch.setattr("bp_torch.api.run_task", lambda task, *arguments: task)  # another test runs the training
    task = bp.train("clean", finetune="noise-detector")
    assert task.initial_detector is not None
    np.testing.assert_array_equal(task.training_photos[0], photograph)
