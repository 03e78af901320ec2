"""Run the text recognizer on the simulated device."""

import torch
from PIL import Image, ImageDraw
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import bp_torch as bp
from bp_torch.devices import resolve_device


class DeviceDtypeRecorder(TorchDispatchMode):
    """Records the dtype of every result that is not on the CPU."""

    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        self.dtypes.update(tensor.dtype for tensor in tensors if tensor.device.type != "cpu")
        return result


def test_recognizer_and_read_use_only_float32_on_the_device(gpu):
    image = Image.new("L", (100, 40), 255)
    ImageDraw.Draw(image).text((10, 5), "4096", 0, font_size=24)
    device = resolve_device("cuda")
    with DeviceDtypeRecorder() as recorder:
        model = bp.load_pretrained("text-recognizer").to(device)
        assert model.decode(model(model.transform(image)[None].to(device))) == ["4096"]
        assert bp.read(image, model)["text"].tolist() == ["4096"]
    assert recorder.dtypes == {torch.float32}
