import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import bp_torch as bp
from bp_torch.io import tensor_files

MODEL_PATH = Path("model.safetensors")
MODELS = [
    bp.MLP([4, 5, 6, 2], ["gaussian:2", "lateral:2"], "sigmoid:3", bias=False).double(),
    bp.MLP([4, 2], output="threshold"),
    bp.MLP([4, 3, 2], "tanh", init="nguyen-widrow"),
    bp.Recurrent([4, 3, 2], feedback="elman", memory=0.25),
    bp.Predictor(bp.MLP([4, 3, 2]), ["a", "b", "c"], "binary", {"note": [1]}, per_sample=True, stage=bp.Lateral()),
    nn.Sequential(nn.Linear(4, 3), bp.PiecewiseLinear(2), bp.MLP([3, 2])),
    bp.MLP([4, 9, 2], nn.GELU("tanh"), dropout=0.5).eval(),
    bp.MLP([4, 3, 3, 2], nn.Sequential(nn.Linear(3, 3), nn.Tanh())),
    nn.Sequential(
        nn.Linear(4, 4),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Unflatten(1, (1, 2, 2)),
        nn.MaxPool2d((2, 1)),
        nn.Flatten(),
        nn.LeakyReLU(0.3),
        nn.Hardtanh(-2, 2),
        nn.Identity(),
        nn.Softmax(1),
    ).eval(),
]
# Each layer takes 4 channels, followed by this many dimensions of size 5.
TORCH_LAYERS = [
    (nn.Conv1d(4, 2, 3, padding="same", padding_mode="circular"), 1),
    (nn.Conv2d(4, 6, (3, 2), stride=2, padding=(1, 0), dilation=2, groups=2, bias=False), 2),
    (nn.Conv3d(4, 2, 2), 3),
    (nn.ConvTranspose1d(4, 2, 3, bias=False), 1),
    (nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, output_padding=1, groups=2), 2),
    (nn.ConvTranspose3d(4, 2, 2), 3),
    (nn.BatchNorm1d(4, eps=0.1, momentum=None), 0),
    (nn.BatchNorm2d(4, momentum=0.5, affine=False), 2),
    (nn.BatchNorm3d(4, track_running_stats=False), 3),
    (nn.InstanceNorm1d(4), 1),
    (nn.InstanceNorm2d(4, affine=True, track_running_stats=True), 2),
    (nn.InstanceNorm3d(4, affine=True), 3),
    (nn.GroupNorm(2, 4, eps=0.1), 2),
    (nn.LayerNorm((4, 5), bias=False), 1),
    (nn.LayerNorm(5, elementwise_affine=False), 1),
    (nn.RMSNorm(5, eps=0.1), 1),
    (nn.LocalResponseNorm(3, alpha=0.1, beta=0.5, k=2), 2),
    (nn.PReLU(4, init=0.1), 1),
    (nn.Embedding(10, 3, padding_idx=-1, scale_grad_by_freq=True), 0),
    (nn.Upsample(scale_factor=(2, 1.5), mode="bilinear", align_corners=True), 2),
]


def describe_module(type_name, modules=None, **values):
    return {"type": type_name, "values": values, "modules": modules or {}}


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_save_and_load_round_trip(model):
    bp.save(model, MODEL_PATH)
    rng_state = torch.get_rng_state()
    loaded = bp.load(MODEL_PATH)
    assert torch.equal(rng_state, torch.get_rng_state())

    x = torch.rand(3, 4).to(next(model.parameters()))
    assert type(loaded) is type(model)
    assert repr(loaded) == repr(model)
    assert torch.equal(loaded(x), model(x))
    assert all(parameter.requires_grad for parameter in loaded.parameters())

    bp.save(loaded, "resaved.safetensors")
    assert Path("resaved.safetensors").read_bytes() == MODEL_PATH.read_bytes()


def test_save_rejects_an_unsupported_module_without_writing():
    with pytest.raises(bp.InputError, match="LSTM"):
        bp.save(nn.Sequential(nn.Linear(2, 2), nn.LSTM(2, 2)), MODEL_PATH)
    assert not list(Path().iterdir())


def test_save_rejects_a_pruned_layer():
    with pytest.raises(bp.InputError, match="weight_mask"):
        bp.save(prune.l1_unstructured(nn.Conv1d(2, 2, 3), "weight", 0.5), MODEL_PATH)


@pytest.mark.parametrize(("layer", "dimension_count"), TORCH_LAYERS, ids=lambda value: type(value).__name__)
def test_torch_layer_round_trip_keeps_arguments_and_statistics(layer, dimension_count):
    x = torch.rand(3, 4, *[5] * dimension_count, generator=torch.Generator().manual_seed(0))
    if isinstance(layer, nn.Embedding):
        x = (10 * x).long()
    layer(x)  # updates the running statistics
    bp.save(layer, MODEL_PATH)
    loaded = bp.load(MODEL_PATH)
    assert repr(loaded) == repr(layer)
    torch.testing.assert_close(loaded.state_dict(), layer.state_dict(), rtol=0, atol=0)
    assert torch.equal(loaded(x), layer.eval()(x))
    assert torch.equal(loaded.train()(x), layer.train()(x))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[:-5],
        lambda content: content[:20],
        lambda content: b"",
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: content.replace(b"sigmoid", b"sigmoie").replace(b"Sigmoid", b"Sigmoie"),
    ],
    ids=["truncated-data", "truncated-header", "empty", "flipped-bit", "edited-metadata"],
)
def test_load_rejects_a_corrupted_file(corrupt):
    bp.save(bp.MLP([4, 2], init="unit"), MODEL_PATH)
    MODEL_PATH.write_bytes(corrupt(MODEL_PATH.read_bytes()))
    with pytest.raises(bp.InputError, match=r"model\.safetensors is damaged"):
        bp.load(MODEL_PATH)


def test_load_rejects_a_newer_format_version(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tensor_files, "FORMAT_VERSION", tensor_files.FORMAT_VERSION + 1)
        bp.save(bp.MLP([4, 2]), MODEL_PATH)
    with pytest.raises(bp.InputError, match="upgrade"):
        bp.load(MODEL_PATH)


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (describe_module("MLP", sizes=[15_000, 15_000]), r"has shape \(2, 4\), expected \(15000, 15000\)"),
        (describe_module("MLP", sizes=[4, 15_000, 15_000], init="nguyen-widrow"), r"expected \(15000, 4\)"),
        (describe_module("Recurrent", sizes=[15_000, 15_000]), "cell.layers.0.weight is missing"),
        (describe_module("Encoding", features=4, width=10**8), "feature_index is missing"),
        (describe_module("TextRecognizer", width=500), "is missing"),
        (describe_module("torch.Linear", in_features=15_000, out_features=15_000), "weight is missing"),
        (describe_module("torch.Conv2d", in_channels=5000, out_channels=5000, kernel_size=3), "weight is missing"),
        (describe_module("torch.BatchNorm2d", num_features=10**8, affine=False), "running_mean is missing"),
        (describe_module("torch.Embedding", num_embeddings=10**6, embedding_dim=99, padding_idx=0), "is missing"),
        (describe_module("torch.Linear", in_features=15_000, out_features=15_000, device="cpu"), "device='cpu'"),
    ],
)
def test_load_rejects_oversized_declared_shapes_without_allocating_them(description, message):
    tensor_files.write_tensors(MODEL_PATH, bp.MLP([4, 2]).state_dict(), "model", description)
    with (
        torch.profiler.profile(profile_memory=True, acc_events=True) as profile,
        pytest.raises(bp.InputError, match=f"cannot load model.safetensors: .*{message}"),
    ):
        bp.load(MODEL_PATH)
    assert max(event.cpu_memory_usage for event in profile.events()) < 10_000


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (describe_module("Transformer"), "unknown module type 'Transformer'; upgrade"),
        (describe_module("MLP", sizes=[4, 2], bias=False), "layers.0.bias is not part of the declared architecture"),
        (describe_module("MLP", sizes=[10**6, 10**6]), "over the limit"),
        (describe_module("MLP", sizes=4), "architecture is invalid"),
        (describe_module("MLP", sizes=[4, 2], depth=3), "architecture is invalid"),
        (describe_module("MLP", sizes=[4, 2]) | {"untrained": ["layers"]}, "architecture is invalid"),
        (describe_module("Encoding", features=4, width=-1), "architecture is invalid"),
        ({"type": "MLP"}, "architecture is invalid"),
        (None, "architecture is invalid"),
    ],
)
def test_load_rejects_an_invalid_architecture(description, message):
    tensor_files.write_tensors(MODEL_PATH, bp.MLP([4, 2]).state_dict(), "model", description)
    with pytest.raises(bp.InputError, match=f"cannot load model.safetensors: .*{message}"):
        bp.load(MODEL_PATH)


def test_load_does_not_import_the_slow_dependencies_of_meta_operations():
    predictor = bp.Predictor(bp.MLP([3, 3, 2], init="nguyen-widrow"), ["a", "b", "c"], "binary")
    bp.save(nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.Linear(4, 3), predictor), MODEL_PATH)
    code = f"import sys, bp_torch; bp_torch.load('{MODEL_PATH}'); print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"sympy", "torch._dynamo"}.isdisjoint(imported_modules)
