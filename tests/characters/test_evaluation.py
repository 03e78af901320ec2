"""Tests for `evaluate`, `--finetune` and `transform` with models of single characters."""

import json
import pickle
from pathlib import Path

import pandas as pd
import pytest
import torch
from torchvision import datasets
from torchvision.transforms import v2

import bp_torch as bp


@pytest.fixture
def write_alphabet(draw_character):
    def write_images(directory, names):
        for name in names:
            Path(directory, name).mkdir(parents=True)
            for index in range(5):
                draw_character(name, size=70 + 10 * index, pen=6 + index).save(Path(directory, name, f"{index}.png"))
        return directory

    return write_images


def test_evaluate_reproduces_test_score_of_builtin_task(digits_run):
    evaluation = bp.evaluate(digits_run, "digits")
    assert evaluation.metrics["test_accuracy"] == digits_run.metrics["test_accuracy"]


def test_evaluate_writes_results_and_counts_unreadable_image_as_wrong(digits_run, write_alphabet, run_cli):
    write_alphabet("images", "237")
    Path("images/2/0.png").rename("images/7/mislabeled.png")
    Path("images/3/0.png").write_bytes(b"damaged")
    status, stdout, stderr = run_cli("evaluate", digits_run.directory, "images", "--out", "result")
    assert status == 2
    assert "3/0.png" in stderr
    assert "(13 of 15)" in stdout
    assert json.loads(Path("result/metrics.json").read_text())["test_accuracy"] == 13 / 15
    assert pd.read_csv("result/misclassified.csv")["file"].tolist() == ["images/7/mislabeled.png"]
    assert {path.name for path in Path("result").glob("*.png")} == {"confusion.png", "misread.png"}
    assert "in use" in run_cli("evaluate", digits_run.directory, "images", "--out", "result")[2]


def test_train_counts_unreadable_test_image_as_wrong(write_alphabet):
    write_alphabet("images", "LV")
    write_alphabet("tests", "LV")
    Path("tests/L/0.png").write_bytes(b"damaged")
    assert bp.train("images", test="tests", epochs=30).metrics["test_accuracy"] == 0.9


def test_evaluate_rejects_unknown_class(digits_run, write_alphabet):
    with pytest.raises(bp.InputError, match="classes that are not in the model: L"):
        bp.evaluate(digits_run, write_alphabet("images", "7L"))


def test_finetune_keeps_weights_and_learns_new_classes(digits_run, write_alphabet):
    write_alphabet("images", "7LV")
    initial_model = bp.train("images", finetune=digits_run.directory, epochs=0).model
    base_layers = digits_run.model.net.layers
    torch.testing.assert_close(initial_model.net.layers[0].weight, base_layers[0].weight)
    torch.testing.assert_close(initial_model.net.layers[1].weight[0], base_layers[1].weight[7])
    bp.train("images", finetune=digits_run.directory, epochs=20, out="run")
    run = bp.train(resume="run", epochs=40)
    assert run.model.classes == ["7", "L", "V"]
    assert bp.evaluate("run", "images").metrics["test_accuracy"] == 1


def test_finetune_on_some_classes_keeps_all_of_them(digits_run, write_alphabet):
    run = bp.train(write_alphabet("images", "17"), finetune=digits_run.directory)
    assert run.model.classes == list(range(10))
    assert bp.evaluate(run, "digits").metrics["test_accuracy"] > 0.97


def test_finetune_rejects_conflicting_setting_and_model_of_another_kind(digits_run, write_alphabet):
    with pytest.raises(bp.InputError, match="--hidden conflicts"):
        bp.train(write_alphabet("images", "17"), finetune=digits_run.directory, hidden=5)
    Path("table.csv").write_text("a,b\n1,2\n")
    with pytest.raises(bp.InputError, match="another kind of data"):
        bp.train("table.csv", finetune=digits_run.directory)


def test_evaluate_scores_pretrained_recognizer_on_lines(draw_character):
    Path("lines").mkdir()
    draw_character("7").save("lines/seven.png")
    Path("lines/broken.png").write_bytes(b"damaged")
    Path("lines/truth.csv").write_text("file,text\nseven.png,7\nbroken.png,1\n")
    assert bp.evaluate("text-recognizer", "lines").metrics["test_accuracy"] == 0.5


def test_transform_prepares_images_in_compose_and_data_loader(digits_run, write_alphabet):
    model = bp.load(digits_run.directory)
    transform = pickle.loads(pickle.dumps(v2.Compose([v2.Resize(100), model.transform])))
    dataset = datasets.ImageFolder(write_alphabet("images", "237"), transform)
    features, labels = next(iter(torch.utils.data.DataLoader(dataset, batch_size=15)))
    assert model(features).argmax(1).tolist() == [int(dataset.classes[label]) for label in labels]

    image = dataset.loader("images/7/0.png")
    tensor_transform = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), model.transform])
    tensor_features, label = tensor_transform(image, torch.tensor(7))
    torch.testing.assert_close(tensor_features, model.transform(image))
    assert label == 7
