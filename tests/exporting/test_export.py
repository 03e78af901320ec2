import ctypes
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import bp_torch as bp
from bp_torch.nn.activations import ELEMENTWISE_ACTIVATIONS

requires_c_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
COMPILER_FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror"]
NAMES_WITH_SPECIAL_CHARACTERS = ['*/ "; int x; /*', "back\\slash??/", "two\nlines é 青"]
RELEASED_EXPORTS_DIRECTORY = Path(__file__).parents[1] / "released/exports"


def export_and_compile(model):
    """Export `model` to model.c in the working directory, and return it loaded as a shared library."""
    bp.export(model, "model.c")
    subprocess.run(["cc", *COMPILER_FLAGS, "-shared", "-fPIC", "model.c", "-o", "model.so", "-lm"], check=True)
    return ctypes.CDLL(str(Path("model.so").resolve()))


def assert_c_outputs_match(library, model, features):
    expected = model(features).detach().float()
    actual = torch.zeros_like(expected)
    for input_row, output_row in zip(features.contiguous(), actual, strict=True):
        library.bp_predict(ctypes.c_void_p(input_row.data_ptr()), ctypes.c_void_p(output_row.data_ptr()))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def read_c_strings(library, array_name, count):
    return [string.decode() for string in (ctypes.c_char_p * count).in_dll(library, array_name)]


def create_predictor(seed):
    return bp.Predictor(bp.MLP([3, 4, 2], seed=seed))


@pytest.fixture(scope="module", params=["classification", "regression"])
def ensemble(request):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(250, 2)), columns=["a", "b"]).assign(site=rng.choice(["x", "y"], 250))
    mass = 500 + 100 * np.sin(3 * frame.a) + 50 * (frame.b > 0) + 30 * (frame.site == "x")
    if request.param == "regression":
        frame["mass"] = mass
    else:
        frame["kind"] = np.where(mass > 540, "heavy", "light")
    frame.loc[::9, "a"] = np.nan
    return bp.train(frame).model


@pytest.fixture
def ensemble_features():
    """Raw features for `ensemble`, including missing and out-of-range values."""
    return torch.tensor([[0.3, -1, 1, 0], [torch.nan, 0.5, 0, 1], [40, torch.nan, 0, 0], [-0.7, 0.1, 0, 1]])


@requires_c_compiler
def test_c_export_matches_ensemble(ensemble, ensemble_features):
    assert_c_outputs_match(export_and_compile(ensemble), ensemble, ensemble_features)
    source = Path("model.c").read_text(encoding="utf-8")
    assert source.count("#include") == 1
    assert "alloc(" not in source


def test_onnx_export_matches_ensemble(ensemble, ensemble_features, run_cli):
    bp.save(ensemble, "model.safetensors")
    status, stdout, _ = run_cli("export", "model.safetensors", "model.onnx")
    assert status == 0
    assert stdout.startswith("Wrote model.onnx")

    session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
    (outputs,) = session.run(["outputs"], {"features": ensemble_features.numpy()})
    torch.testing.assert_close(torch.from_numpy(outputs), ensemble(ensemble_features).detach(), rtol=1e-4, atol=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["features"]) == ["a", "b", "site = x", "site = y"]
    assert str(Path(bp.__file__).parent).encode() not in Path("model.onnx").read_bytes()


@requires_c_compiler
@pytest.mark.parametrize(
    "activation", [*(activation.name for activation in ELEMENTWISE_ACTIVATIONS), "sigmoid:2", bp.Lateral(2, groups=2)]
)
def test_c_export_supports_activation(activation):
    model = bp.Predictor(bp.MLP([3, 6, 2], activation, "linear", init="unit", seed=0))
    features = torch.randn(20, 3, generator=torch.Generator().manual_seed(0))
    assert_c_outputs_match(export_and_compile(model), model, features)


@requires_c_compiler
@pytest.mark.parametrize("options", [{}, {"preset": "listing"}, {"code": "binary", "winners": 2}])
def test_c_export_matches_character_model(options):
    model = bp.train("glyphs", epochs=20, **options).model
    features = torch.rand(10, 64, generator=torch.Generator().manual_seed(0)).round()
    assert_c_outputs_match(export_and_compile(model), model, features)


@requires_c_compiler
def test_c_export_escapes_feature_names_and_labels(stone_table):
    stone_table = stone_table.rename(columns={"length": NAMES_WITH_SPECIAL_CHARACTERS[0]})
    model = bp.train(stone_table, hidden=4, weight_decay=0).model
    model.classes = NAMES_WITH_SPECIAL_CHARACTERS
    library = export_and_compile(model)
    assert_c_outputs_match(library, model, torch.tensor([[3.0, 1500]]))
    assert read_c_strings(library, "bp_output_names", 3) == NAMES_WITH_SPECIAL_CHARACTERS
    assert read_c_strings(library, "bp_feature_names", 2)[0] == NAMES_WITH_SPECIAL_CHARACTERS[0]


def test_export_rejects_unsupported_model_or_suffix_without_writing(stone_table, run_cli):
    bp.train(stone_table.assign(mass=stone_table.mass + 1.7e12), hidden=4, weight_decay=0, out="large")
    bp.train("sequence", epochs=2, out="recurrent")
    bp.train("xor", out="xor")
    for run_directory, output_name, expected_message in [
        ("large", "model.c", "a C float cannot represent column `mass`"),
        ("recurrent", "model.c", "feed-forward"),
        ("xor", "model.h", ".c or .onnx"),
    ]:
        status, _, stderr = run_cli("export", run_directory, output_name)
        assert status == 2
        assert expected_message in stderr
    assert list(Path().glob("model.*")) == []


@pytest.mark.parametrize("output_name", ["main.c", "main.onnx", "MAIN.ONNX"])
def test_export_does_not_overwrite_unrelated_file(output_name, run_cli):
    bp.save(create_predictor(seed=0), "model.safetensors")
    content = "int main(void) { return 0; }"
    Path(output_name).write_text(content)
    status, _, stderr = run_cli("export", "model.safetensors", output_name)
    assert status == 2
    assert f"cannot overwrite {output_name}" in stderr
    assert Path(output_name).read_text() == content


def test_export_does_not_overwrite_onnx_model_from_another_program():
    """The other model has the same producer and tensor names as an export."""
    module, example = torch.nn.Linear(3, 2).eval(), torch.zeros(1, 3)
    program = torch.onnx.export(module, (example,), input_names=["features"], output_names=["outputs"], verbose=False)
    content = program.model_proto.SerializeToString()
    Path("other.onnx").write_bytes(content)
    with pytest.raises(bp.InputError, match="not an earlier export"):
        bp.export(create_predictor(seed=0), "other.onnx")
    assert Path("other.onnx").read_bytes() == content


@pytest.mark.parametrize("output_name", ["model.c", "model.onnx"])
def test_export_does_not_overwrite_directory(output_name):
    Path(output_name).mkdir()
    with pytest.raises(bp.InputError, match="not an earlier export"):
        bp.export(create_predictor(seed=0), output_name)


@pytest.mark.parametrize("output_name", ["model.c", "model.onnx"])
def test_export_overwrites_released_and_current_exports(output_name):
    path = Path(shutil.copy(RELEASED_EXPORTS_DIRECTORY / output_name, output_name))
    for seed in range(2):
        previous_content = path.read_bytes()
        bp.export(create_predictor(seed), path)
        assert path.read_bytes() != previous_content


@pytest.mark.parametrize("output_name", ["model.c", "model.onnx"])
def test_export_overwrites_empty_file(output_name):
    path = Path(output_name)
    path.touch()
    bp.export(create_predictor(seed=0), path)
    assert path.stat().st_size > 0


@requires_c_compiler
def test_exports_apply_input_limit_and_nonnegative_targets():
    predictor = bp.Predictor(bp.MLP([3, 4, 2], output="linear"), input_limit=2, nonnegative_targets=[True, False])
    predictor.target_mean = -predictor.net(torch.zeros(3)).detach()
    features = 5 * torch.randn(50, 3, generator=torch.Generator().manual_seed(0))
    outputs = predictor(features).detach()
    assert outputs[:, 0].min() == 0
    assert outputs[:, 1].min() < 0
    torch.testing.assert_close(outputs, predictor(features.clamp(-2, 2)))
    assert_c_outputs_match(export_and_compile(predictor), predictor, features)
    bp.export(predictor, "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession("model.onnx")
    (onnx_outputs,) = session.run(None, {session.get_inputs()[0].name: features.numpy()})
    torch.testing.assert_close(torch.from_numpy(onnx_outputs), outputs)
