"""The pretrained detector and denoiser as plain modules."""

import copy
import os
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio as psnr
from torch import nn

import bp_torch as bp
from bp_torch import noise
from bp_torch.noise.models import execution

SLOW_EXPORT_MARK = pytest.mark.skipif(
    not os.environ.get("BP_TORCH_SLOW_TESTS"), reason="the export takes over a minute; set BP_TORCH_SLOW_TESTS=1"
)


@pytest.fixture(scope="module", params=["noise-detector", "denoiser"])
def model(request):
    return bp.load_pretrained(request.param)


@pytest.fixture(scope="module")
def denoiser():
    return bp.load_pretrained("denoiser")


@pytest.fixture(scope="module")
def images(color_photograph):
    """A (3, 3, 23, 18) batch whose images take different branches: clean, salt and pepper, and random-valued."""
    clean = color_photograph[:23, :18].clip(20, 235)
    noisy = [clean, noise.corrupt(clean, 0.4)[0], noise.corrupt(clean, 0.3, "random")[0]]
    return torch.from_numpy(np.stack(noisy)).permute(0, 3, 1, 2) / 255


@pytest.mark.parametrize(("noise_model", "density"), [("fixed", 0.01), ("fixed", 0.6), ("random", 0.3)])
@pytest.mark.parametrize("channels", [slice(1), slice(3)], ids=["grayscale", "color"])
def test_denoiser_matches_denoise(noise_model, density, channels, denoiser, color_photograph):
    clean = color_photograph[:64, :64, channels]
    noisy, _ = noise.corrupt(clean, density, noise_model)
    denoised = (255 * denoiser(denoiser.transform(noisy))).round().byte().permute(1, 2, 0).numpy()
    assert psnr(clean, denoised) == pytest.approx(psnr(clean, noise.denoise(noisy)), abs=0.1)


def test_detector_outputs_probabilities_of_noise(photograph):
    detector = bp.load_pretrained("noise-detector")
    noisy, true_mask = noise.corrupt(photograph, 0.3)
    probabilities = detector(detector.transform(noisy)[None])[0, 0]
    assert ((probabilities >= 0.5).numpy() != true_mask).mean() < 0.001


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 3, 1, 1), (1, 2, 1, 7), (1, 3, 5, 2), (0, 3, 4, 4), (4, 3, 3)])
def test_forward_accepts_any_size(shape, model):
    outputs = model(torch.rand(shape, generator=torch.Generator().manual_seed(0)))
    assert outputs.shape == shape
    assert ((outputs >= 0) & (outputs <= 1)).all()


def test_denoiser_leaves_a_single_pixel_unchanged(denoiser):
    pixels = torch.tensor([[0, 0, 0], [1, 1, 1], [1, 0, 0.5], [0.4, 0.5, 0.6]]).view(4, 3, 1, 1)
    assert denoiser(pixels).equal(pixels)
    assert denoiser(pixels.view(1, 12, 1, 1)).equal(pixels.view(1, 12, 1, 1))


def test_forward_treats_images_and_non_color_channels_independently(model, images, monkeypatch):
    outputs = model(images[:, :2])
    torch.testing.assert_close(outputs[1:2, 1:], model(images[1:2, 1:2]), rtol=0, atol=1e-3)
    monkeypatch.setattr(execution, "MAX_CHUNK_VALUE_COUNT", 1)
    torch.testing.assert_close(model(images[:, :2]), outputs, rtol=0, atol=1e-3)


def test_forward_clamps_values_and_reads_nan_as_zero(model, images):
    invalid_images, valid_images = images[2:].clone(), images[2:].clone()
    invalid_images[0, 0, 0, :3] = torch.tensor([torch.nan, -0.2, torch.inf])
    valid_images[0, 0, 0, :3] = torch.tensor([0, 0, 1])
    assert model(invalid_images).equal(model(valid_images))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (torch.zeros(1, 1, 4, 4, dtype=torch.uint8), "dtype torch.uint8"),
        (torch.zeros(4, 4), r"shape \(4, 4\)"),
        (torch.zeros(1, 1, 0, 4), r"shape \(1, 1, 0, 4\)"),
        (np.zeros((1, 1, 4, 4)), "type ndarray"),
    ],
)
def test_forward_rejects_invalid_inputs(inputs, message, denoiser):
    with pytest.raises(bp.InputError, match=message):
        denoiser(inputs)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_gradients_are_finite_and_nonzero(channel_count, model, images):
    flat_image = torch.zeros_like(images[:1])  # its local contrast is 0, where a square root has no derivative
    flat_image[..., 5, 5] = 1
    inputs = torch.cat([images, flat_image])[:, :channel_count].requires_grad_()
    unused_prefixes = ("color_",) if channel_count == 1 else ("refiner", "restorer")
    parameters = [tensor for name, tensor in model.named_parameters() if not name.startswith(unused_prefixes)]
    for gradient in torch.autograd.grad(model(inputs).square().sum(), [inputs, *parameters]):
        assert gradient.isfinite().all()
        assert gradient.any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_autocast_does_not_change_the_output(dtype, model, images):
    inputs = images[2:].to(dtype)
    with torch.autocast("cpu"):
        outputs = nn.Sequential(model, nn.Identity())(inputs)
    assert outputs.equal(model(inputs.float()).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_forward_runs_with_weights_of_another_dtype(dtype, model, images):
    outputs = copy.deepcopy(model).to(dtype)(images[1:2].to(dtype))
    assert outputs.dtype == dtype
    assert (outputs - model(images[1:2])).abs().mean() < 0.005


def test_pickled_and_saved_copies_have_the_same_output(model, images):
    bp.save(model, "model.safetensors")
    expected = model(images[2:])
    assert bp.load("model.safetensors")(images[2:]).equal(expected)
    assert pickle.loads(pickle.dumps(model))(images[2:]).equal(expected)


def test_denoiser_compiles_to_a_single_graph(denoiser, images):
    images = images[:, :1]
    with torch.no_grad():
        outputs = torch.compile(denoiser, backend="eager", fullgraph=True)(images)
    torch.testing.assert_close(outputs, denoiser(images), rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["noise-detector", pytest.param("denoiser", marks=SLOW_EXPORT_MARK)])
def test_export_matches_onnx_runtime_at_other_sizes(name, images):
    model = bp.load_pretrained(name)
    bp.export(model, "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    pure_noise = torch.rand(1, 3, 20, 20, generator=torch.Generator().manual_seed(0)).round()  # no known value in range
    for inputs in (images, images[2:, :1, :7, :1], images[1:, :2], images[1:2, :, :1, :1], pure_noise):
        (outputs,) = session.run([model.output_name], {"images": inputs.numpy()})
        torch.testing.assert_close(torch.from_numpy(outputs), model(inputs), rtol=0, atol=5e-3)


def test_grayscale_denoiser_export_matches_onnx_runtime_at_other_sizes(images):
    denoiser = bp.load_pretrained("denoiser")
    denoiser.export_channel_count = 1
    bp.export(denoiser, "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    for inputs in (images[:, :1], images[2:, :1, :7, :1]):
        (outputs,) = session.run([denoiser.output_name], {"images": inputs.numpy()})
        torch.testing.assert_close(torch.from_numpy(outputs), denoiser(inputs), rtol=0, atol=5e-3)
