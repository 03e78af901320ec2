import numpy as np
import torch

from bp_torch import noise
from bp_torch.noise.models.initial_estimate import build_training_estimate
from bp_torch.noise.models.pretrained import load_network


def test_build_training_estimate_matches_the_refiner_input_at_inference(color_photograph):
    noisy, _ = noise.corrupt(color_photograph, 0.3, "random")
    device = torch.device("cpu")
    refiner_inputs = []
    with load_network("color-refiner", device).register_forward_pre_hook(lambda _, args: refiner_inputs.extend(args)):
        noise.detect(noisy)

    batch = torch.from_numpy(np.stack([noisy, color_photograph])).permute(0, 3, 1, 2).contiguous() / 255
    training_estimate = build_training_estimate(batch, load_network("detector", device))
    for expected, actual in zip(refiner_inputs[0], training_estimate, strict=True):
        torch.testing.assert_close(actual[0], expected[0], rtol=0, atol=0.005)
