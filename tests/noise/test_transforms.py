import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import bp_torch as bp
from bp_torch import noise
from bp_torch.noise.transforms import to_float_images


@pytest.fixture
def noisy(photograph):
    return noise.corrupt(photograph[:24, :32], 0.2)[0]


def test_denoise_in_compose_passes_a_label_and_keeps_the_image_type(noisy):
    image, label = v2.Compose([v2.ToImage(), noise.denoise])(Image.fromarray(noisy), 7)
    assert type(image) is tv_tensors.Image
    assert np.array_equal(image[0], noise.denoise(noisy))
    assert label == 7


@pytest.mark.parametrize("image_type", [tv_tensors.Image, torch.as_tensor])
def test_denoise_changes_only_the_image_of_a_nested_sample(image_type, noisy):
    targets = {
        "mask": tv_tensors.Mask(noisy),
        "boxes": tv_tensors.BoundingBoxes([[0, 0, 5, 5]], format="XYXY", canvas_size=(24, 32)),
        "labels": torch.tensor([3]),
        "name": "coin",
    }
    sample = v2.Compose([noise.denoise])({"targets": targets, "inputs": (image_type(noisy[None]), torch.eye(2))})
    assert np.array_equal(sample["inputs"][0][0], noise.denoise(noisy))
    assert sample["inputs"][1].equal(torch.eye(2))
    assert all(sample["targets"][name] is target for name, target in targets.items())


def test_denoise_takes_a_second_string_as_the_method(noisy):
    expected = noise.denoise(noisy, method="bdnd")
    assert np.array_equal(noise.denoise(noisy.tolist(), "bdnd"), expected)
    assert np.array_equal(noise.denoise(noisy, 7, method="bdnd")[0], expected)
    with pytest.raises(bp.InputError, match="median"):
        noise.denoise(noisy, "median")


@pytest.mark.parametrize(
    ("mode", "channel_count"), [("L", 1), ("LA", 1), ("I;16", 1), ("F", 1), ("P", 3), ("RGBA", 3), ("CMYK", 3)]
)
def test_to_float_images_converts_each_pillow_mode(mode, channel_count, noisy):
    image = Image.fromarray(257 * noisy.astype(np.uint16)) if mode == "I;16" else Image.fromarray(noisy).convert(mode)
    torch.testing.assert_close(to_float_images(image), torch.from_numpy(noisy).expand(channel_count, -1, -1) / 255)


def test_to_float_images_scales_integers_but_not_dark_floats(noisy):
    pixels = torch.from_numpy(noisy)
    torch.testing.assert_close(to_float_images(pixels), pixels[None] / 255)
    torch.testing.assert_close(to_float_images(pixels.double() / 25500), pixels[None] / 25500)


def test_transform_is_picklable_and_passes_labels_through_compose(noisy):
    pipeline = v2.Compose([v2.ToImage(), bp.load_pretrained("noise-detector").transform])
    image, label = pickle.loads(pickle.dumps(pipeline))(Image.fromarray(noisy), "coin")
    assert type(image) is tv_tensors.Image
    torch.testing.assert_close(image, torch.from_numpy(noisy)[None] / 255)
    assert label == "coin"
