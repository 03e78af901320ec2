"""Compare every command and update rule on the simulated GPU of conftest.py with the CPU."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import bp_torch as bp
from bp_torch import noise
from bp_torch.characters.ocr.synthetic.glyph_sources import GlyphSources, find_matplotlib_fonts
from bp_torch.characters.ocr.synthetic.samples import generate_detector_sample, load_background_images
from bp_torch.characters.ocr.training.losses import compute_detector_loss
from bp_torch.devices import resolve_device
from bp_torch.engines.gpu import graph
from bp_torch.noise import rebuild
from bp_torch.noise.training.trainer import NoiseTrainer
from bp_torch.runs.task import EvaluationResult
from bp_torch.training import orders
from bp_torch.training.batch_loop import move_batch

DATA_DIRECTORY = Path(__file__).parents[3] / "data"
DEVICES = ("cpu", "cuda")


def test_simulation_computes_values_and_counts_syncs(gpu):
    tensor = torch.ones(2).to(resolve_device("cuda"))
    assert (tensor + tensor).cpu().tolist() == [2, 2]
    assert gpu["syncs"] == 2


def test_simulation_rejects_what_a_gpu_rejects(gpu):
    tensor = torch.ones(2).to(resolve_device("cuda"))
    with pytest.raises(AssertionError, match="mixes devices"):
        tensor.addcmul_(torch.ones(2), torch.ones(2))
    with pytest.raises(AssertionError, match="cannot be captured"):
        graph.capture_graph(lambda: tensor.sum().item(), lambda: None, tensor.device)


@pytest.mark.parametrize(
    "arguments",
    [
        ["digits", "--epochs", 2],
        ["glyphs", "--epochs", 2, "--optimizer", "rprop"],
        ["xor", "--epochs", 2, "--hidden", "grow", "--goal", 0],
        ["parity", "--epochs", 5, "--hidden", "prune", "--goal", 0],
        ["sine", "--epochs", 3, "--optimizer", "lm", "--weight-decay", "auto"],
        ["sequence", "--epochs", 2],
        ["noise", "--epochs", 1],
        ["numbers", "--epochs", 1],
        [DATA_DIRECTORY / "teas.csv", "--epochs", 2],
    ],
    ids=lambda arguments: Path(arguments[0]).stem,
)
def test_train_command_matches_cpu(arguments, gpu, run_cli, monkeypatch):
    monkeypatch.setattr("bp_torch.noise.training.trainer.TRAINING_IMAGE_COUNT", 8)
    monkeypatch.setattr(NoiseTrainer, "evaluate", lambda self, with_figures: EvaluationResult({}, []))
    monkeypatch.setattr("bp_torch.runs.logging.run_logger.RunLogger.log_results", lambda *_: None)
    monkeypatch.setattr("bp_torch.studies.resizing.GROWTH_PATIENCE", 1)
    for device in DEVICES:
        exit_status, _, stderr = run_cli("train", *arguments, "--device", device, "--out", device)
        assert exit_status == 0, stderr
    expected, actual = (pd.read_csv(f"{device}/history.csv") for device in DEVICES)
    pd.testing.assert_frame_equal(actual, expected, rtol=0.01)
    metrics = json.loads(Path("cuda/metrics.json").read_bytes())
    assert metrics["device"] == "meta"
    if arguments[0] == "noise":
        assert metrics["graphs_ran"]


def forbid_cpu_shuffle(monkeypatch):
    monkeypatch.setattr(orders, "_compile_sequential_shuffle", lambda: pytest.fail("the shuffle ran on the CPU"))


def test_train_ensemble_matches_cpu(gpu, stone_table, monkeypatch):
    monkeypatch.setattr("bp_torch.tables.ensemble.task.DEFAULT_EPOCHS", 2)  # `epochs=` would select a single network
    expected = bp.train(stone_table, target="mass")
    forbid_cpu_shuffle(monkeypatch)
    actual = bp.train(stone_table, target="mass", device="cuda")
    assert actual.model.net.committees
    assert actual.metrics["test_rmse"] == pytest.approx(expected.metrics["test_rmse"], rel=0.01)
    assert actual.history.graphs


def test_train_resumes_on_another_device(gpu, run_cli):
    options = ["sine", "--schedule", "constant", "--goal", 0]
    assert run_cli("train", *options, "--epochs", 6, "--out", "uninterrupted")[0] == 0
    assert run_cli("train", *options, "--epochs", 2, "--out", "moved", "--device", "cuda")[0] == 0
    assert run_cli("train", "--resume", "moved", "--epochs", 4, "--device", "cpu")[0] == 0
    assert run_cli("train", "--resume", "moved", "--epochs", 6, "--device", "cuda")[0] == 0
    torch.testing.assert_close(bp.load("moved").state_dict(), bp.load("uninterrupted").state_dict())


def test_train_on_gpu_does_not_compile_with_numba(gpu, monkeypatch):
    forbid_cpu_shuffle(monkeypatch)
    assert bp.train("digits", epochs=2, device="cuda").history.epochs == 2


@pytest.mark.parametrize("data", ["xor", DATA_DIRECTORY / "teas.csv"])
@pytest.mark.parametrize("flag", ["--graphs", "--no-graphs"])
def test_train_metrics_report_whether_graphs_ran(data, flag, gpu, run_cli):
    assert run_cli("train", data, "--epochs", 1, "--device", "cuda", flag, "--out", "run")[0] == 0
    graphs_ran = json.loads(Path("run/metrics.json").read_bytes())["graphs_ran"]
    assert graphs_ran == (flag == "--graphs")
    assert graphs_ran == (gpu["graphs"] > 0)


def test_train_digits_has_bounded_host_overhead(gpu):
    def count_operations(**options):
        gpu.clear()
        graph.get_cached_workspace.cache_clear()
        bp.train("digits", device="cuda", **options)
        return gpu.copy()

    batch_count = 41  # in an epoch; halving the batch size adds as many again
    short_run, long_run = count_operations(epochs=2), count_operations(epochs=4)
    short_halved, long_halved = count_operations(epochs=2, batch_size=16), count_operations(epochs=4, batch_size=16)
    assert (long_run["syncs"] - short_run["syncs"]) / 2 <= 2
    assert long_run["graphs"] == 1
    assert long_run["kernels"] / batch_count <= 20
    launches_per_epoch = (long_run["launches"] - short_run["launches"]) / 2
    halved_launches_per_epoch = (long_halved["launches"] - short_halved["launches"]) / 2
    assert (halved_launches_per_epoch - launches_per_epoch) / batch_count <= 0.2


@pytest.mark.parametrize(
    "arguments", [["trace", "xor"], ["read", DATA_DIRECTORY / "numbers.jpg"]], ids=["trace", "read"]
)
def test_command_output_matches_cpu(arguments, gpu, run_cli):
    expected, actual = (run_cli(*arguments, "--device", device) for device in DEVICES)
    assert expected[0] == 0
    assert actual == expected


def test_denoise_command_matches_cpu(gpu, run_cli):
    for device in DEVICES:
        assert run_cli("denoise", DATA_DIRECTORY / "noisy.png", "--device", device, "--out", device)[0] == 0
    assert Path("cuda/noisy.png").read_bytes() == Path("cpu/noisy.png").read_bytes()


@pytest.mark.parametrize("channel_count", [1, 3])
def test_denoiser_module_matches_cpu_without_synchronizing(channel_count, gpu):
    device = resolve_device("cuda")
    images = torch.rand(2, channel_count, 9, 7, generator=torch.Generator().manual_seed(0))
    denoiser, device_images = bp.load_pretrained("denoiser").to(device), images.to(device)
    sync_count = gpu["syncs"]
    denoised = denoiser(device_images)
    assert gpu["syncs"] == sync_count
    torch.testing.assert_close(denoised.cpu(), bp.load_pretrained("denoiser")(images))


def test_study_command_matches_cpu(gpu, run_cli):
    arguments = ["study", "glyphs", "--hidden", 4, "--lr", 0.5, 1, "--seeds", 2, "--epochs", 2]
    for device in DEVICES:
        assert run_cli(*arguments, "--device", device, "--out", device)[0] == 0
    paths = sorted(Path("cpu").glob("*.csv"))
    assert paths
    for path in paths:
        pd.testing.assert_frame_equal(pd.read_csv(Path("cuda", path.name)), pd.read_csv(path), rtol=1e-3)


def test_study_with_augmentation_trains_its_seeds_together(gpu, blobs):
    options = {"hidden": 3, "lr": 0.1, "epochs": 2, "distort": bp.Distort(1, 5)}
    study = bp.study(*blobs, seeds=3, device="cuda", **options)
    assert gpu["graphs"] == 1
    for seed in range(3):
        (expected,) = bp.study(*blobs, seeds=[seed], **options).curves
        torch.testing.assert_close(study.curves[seed], expected)


@pytest.mark.parametrize("name", rebuild.TRAINING_CONFIGS)
def test_noise_loss_matches_cpu_in_a_graph(name, gpu, photograph):
    config, device = rebuild.TRAINING_CONFIGS[name], resolve_device("cuda")
    images = np.stack([photograph] * 3 if config.is_color else photograph)[None]
    batch = config.sample_batch(images, np.random.default_rng(0), 3)
    expected = rebuild.create_loss_function(config.create_network(), rebuild.WEIGHTS_DIRECTORY)(batch)

    compute_loss = rebuild.create_loss_function(config.create_network().to(device), rebuild.WEIGHTS_DIRECTORY)
    device_batch, losses = move_batch(batch, device), []
    graph.capture_graph(lambda: losses.append(compute_loss(device_batch)), lambda: None, device)()
    assert losses[0].item() == pytest.approx(expected.item())


def test_text_detector_loss_matches_cpu(gpu):
    sources = GlyphSources(None, find_matplotlib_fonts())
    samples = [generate_detector_sample(sources, load_background_images(), np.random.default_rng(0))]
    detectors = [bp.Reader.shipped().detector.to(resolve_device(device)) for device in DEVICES]
    expected, actual = (compute_detector_loss(detector, samples) for detector in detectors)
    assert actual.item() == pytest.approx(expected.item())


@pytest.mark.gpu
def test_denoise_on_cuda_matches_cpu(photograph):
    noisy = torch.from_numpy(noise.corrupt(photograph, 0.5)[0])
    denoised = noise.denoise(noisy.cuda())
    assert denoised.is_cuda
    assert (denoised.cpu().float() - noise.denoise(noisy)).abs().mean() < 0.1
