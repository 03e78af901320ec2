"""Tests of the pretrained text recognizer as a plain module, and of its transform."""

import copy
import json
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import bp_torch as bp

TEXTS = ["7", "-36.5", "0071 482"]


@pytest.fixture
def model():
    return bp.load_pretrained("text-recognizer")


@pytest.fixture(scope="module")
def batch(render_line):
    transform = bp.TextRecognizer(line_width=256).transform
    return torch.stack([transform(render_line(text)) for text in TEXTS])


def recognize_images(model, images):
    return model.decode(model(torch.stack([model.transform(image) for image in images])))


def test_recognizer_reads_one_batch_of_images_with_different_sizes_and_types(model, render_line):
    image = render_line("4096")
    tensor = v2.functional.pil_to_tensor(image)
    images = [
        render_line("4096", font_size=14, margin=0),
        render_line("4096", font_size=90, foreground="white", background="navy"),
        render_line("4096", margin=100),
        image.convert("L"),
        np.asarray(image),
        tensor,
        tensor[0],
        tensor[:1] / 255,
        (1 - tensor / 255).bfloat16(),
    ]
    assert recognize_images(model, images) == ["4096"] * len(images)


def test_recognizer_reads_groups_that_are_far_apart_and_a_blank_image(model, render_line):
    images = [render_line("12" + " " * 30 + "345"), Image.new("L", (90, 30), 255)]
    assert recognize_images(model, images) == ["12 345", ""]


def test_transform_keeps_symbols_that_the_detector_misses(model, render_line, monkeypatch):
    monkeypatch.setattr("bp_torch.characters.ocr.transform.detect_characters", lambda *_: [])
    images = [render_line("4096"), render_line("4096", foreground="white", background="black")]
    assert recognize_images(model, images) == ["4096", "4096"]


def test_padding_does_not_change_the_logits_of_the_text(model, render_line):
    padded_logits = model(model.transform(render_line("1250"))[None])
    model.transform.width = None
    logits = model(model.transform(render_line("1250"))[None])
    text_frame_count = logits.shape[1] - 24
    assert logits.shape[1] < padded_logits.shape[1]
    torch.testing.assert_close(logits[:, :text_frame_count], padded_logits[:, :text_frame_count], rtol=0, atol=1e-3)
    assert model.decode(logits) == model.decode(padded_logits) == ["1250"]


def test_transform_compresses_a_long_line_and_warns_if_it_is_far_too_long(model, render_line):
    text = "3141592653" * 6
    assert recognize_images(model, [render_line(text)]) == [text]
    model.transform.width = 64
    with pytest.warns(UserWarning, match="set transform.width"):
        assert model.transform(render_line("31415926")).shape == (1, 32, 64)


def test_transform_passes_labels_through_compose(model, render_line):
    transform = v2.Compose([v2.ToImage(), pickle.loads(pickle.dumps(model.transform))])
    image, label = transform(render_line("58"), torch.tensor([5, 8]))
    sample = transform({"text": "58", "image": render_line("58")})
    assert model.decode(model(torch.stack([image, sample["image"]]))) == ["58", "58"]
    assert label.tolist() == [5, 8]
    assert sample["text"] == "58"


def test_transform_runs_in_a_dataloader_worker(model, render_line):
    loader = DataLoader([render_line("58")], batch_size=None, collate_fn=model.transform, num_workers=1)
    assert model.decode(model(torch.stack(list(loader)))) == ["58"]


def test_recognizer_runs_in_sequential_under_autocast(model, render_line):
    with torch.autocast("cpu"):
        logits = torch.nn.Sequential(model, torch.nn.LogSoftmax(2))(model.transform(render_line("58"))[None, ..., :128])
    assert model.decode(logits) == ["58"]


def test_recognizer_compiles_as_one_graph(model, batch):
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert compiled.decode(compiled(batch)) == TEXTS


def test_ctc_loss_is_low_only_for_the_true_texts_and_reaches_every_parameter(model, batch):
    log_probabilities = model(batch).log_softmax(2).transpose(0, 1)
    frame_counts = torch.full((len(batch),), len(log_probabilities))

    def compute_loss(texts):
        targets, target_lengths = model.encode(texts)
        return torch.nn.CTCLoss()(log_probabilities, targets, frame_counts, target_lengths)

    assert compute_loss(TEXTS) < 0.1 < 1 < compute_loss(TEXTS[::-1])
    compute_loss(TEXTS[::-1]).backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


def test_extended_recognizer_round_trips_through_copy_and_save(model, batch):
    extended = model.extend_alphabet("B_7A")
    extended.transform.width = 320
    bp.save(extended, "model.safetensors")
    for restored in (copy.deepcopy(extended), pickle.loads(pickle.dumps(extended)), bp.load("model.safetensors")):
        assert restored.alphabet == model.alphabet + "AB_"
        assert restored.transform.width == 320
        assert restored.decode(restored(batch)) == TEXTS
    assert extended.encode(["_A"])[0].tolist() == [len(model.alphabet) + 2, len(model.alphabet)]


def test_onnx_export_matches_at_another_batch_size_and_width(model, batch):
    bp.export("text-recognizer", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    for images in (batch, batch[:1, ..., :77]):
        (logits,) = session.run(["logits"], {"images": images.numpy()})
        torch.testing.assert_close(torch.from_numpy(logits), model(images), rtol=0, atol=1e-3)
    assert json.loads(session.get_modelmeta().custom_metadata_map["alphabet"]) == list(model.alphabet)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model(torch.zeros(2, 3, 40, 99)), "apply model.transform"),
        (lambda model: model.decode(torch.zeros(8, 19)), r"expected \(N, frames, 19\)"),
        (lambda model: model.encode(["1A"]), "'A' is not in the alphabet"),
        (lambda model: model.encode("12"), "expected a list"),
        (lambda model: model.transform("line.png"), "got str"),
    ],
)
def test_recognizer_rejects_invalid_arguments(model, call, message):
    with pytest.raises(bp.InputError, match=message):
        call(model)
