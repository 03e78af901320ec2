"""Cases of `io/migrations.py` that the files in `tests/released/` do not cover."""

import copy
import pickle
from pathlib import Path

import pytest
import torch

import bp_torch as bp
from bp_torch.io import migrations, tensor_files
from bp_torch.io.migrations import FileData, migrate_file

WEIGHT = torch.zeros(1)


def describe_module(type_name, **values):
    return {"type": type_name, "values": values, "modules": {}}


def test_migrations_cover_every_earlier_format():
    assert len(migrations.MIGRATIONS) == tensor_files.FORMAT_VERSION - 1


def test_pretrained_weights_have_the_current_format(monkeypatch):
    monkeypatch.setattr(migrations, "MIGRATIONS", [lambda data: pytest.fail("the file needs a migration")])
    paths = list(Path(bp.__file__).parent.rglob("*.safetensors"))
    assert len(paths) == 8
    for path in paths:
        bp.load(path)


def test_migrate_file_renames_tensors_only_within_the_affected_module_types():
    children = [["first", describe_module("torch.Linear")], ["shrink", describe_module("ColourRestorer")]]
    tensors = {"first.weight": WEIGHT, "shrink.net.1.shrink.0.weight": WEIGHT}
    migrated = migrate_file(FileData(tensors, "model", {"type": "torch.ModuleDict", "parts": children}), 1)
    assert list(migrated.tensors) == ["first.weight", "shrink.net.1.downsample.0.weight"]
    assert migrated.content["children"][1] == ["shrink", describe_module("ColorRestorer")]


def test_migrate_file_keeps_the_user_data_of_a_predictor():
    description = describe_module("Predictor", source={"columns": ["a"], "header": 1, "steps": 3})
    assert migrate_file(FileData({}, "model", description), 1).content == description


def test_migrate_file_drops_the_momentum_of_an_rprop_run():
    metadata = {"data": "xor", "given": {"optimizer": "rprop", "momentum": 0.5}}
    migrated = migrate_file(FileData({}, "checkpoint", {"history": {"engine": "autograd"}, "notes": metadata}), 1)
    assert migrated.content["metadata"]["overrides"] == {"optimizer": "rprop", "engine": "autograd"}


@pytest.mark.parametrize(
    ("format_version", "description"),
    [(1, None), (1, {"type": "MLP"}), (1, {"type": "torch.Sequential", "parts": [1]}), (0, describe_module("ReLU"))],
)
def test_load_rejects_an_invalid_file_of_an_earlier_format(format_version, description, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tensor_files, "FORMAT_VERSION", format_version)
        tensor_files.write_tensors("model.safetensors", {"weight": WEIGHT}, "model", description)
    with pytest.raises(bp.InputError, match="is damaged"):
        bp.load("model.safetensors")


def test_migrate_rebuild_directory_renames_only_selected_checkpoints_and_overwrites_none():
    for stem in ("finder", "line-reader", "colour-refiner", "color-refiner"):
        Path(f"{stem}.checkpoint").write_text(stem)
    migrations.migrate_rebuild_directory(Path(), ["detector", "color-refiner"])
    assert {path.stem: path.read_text() for path in Path().iterdir()} == {
        "detector": "finder",
        "line-reader": "line-reader",
        "colour-refiner": "colour-refiner",
        "color-refiner": "color-refiner",
    }


def test_unpickling_converts_the_attributes_of_a_single_network_classifier(stone_table):
    """`deepcopy` calls `__setstate__` as `pickle` does, here with the attributes of release 0.2.0."""
    inputs = stone_table[["length"]]
    classifier = bp.Classifier(hidden=3, epochs=2, random_state=0).fit(inputs, stone_table["kind"])
    expected = classifier.predict_proba(inputs)
    vars(classifier)["_learnt_classes"] = vars(classifier).pop("_trained_class_indices")
    del classifier.predictor_.metadata
    vars(classifier.predictor_)["source"] = {"columns": [{"name": "length", "float64": False}], "header": True}
    assert copy.deepcopy(classifier).predict_proba(inputs).tolist() == expected.tolist()


def test_unpickling_and_load_state_dict_convert_a_format_1_ensemble():
    predictor = bp.load(Path(__file__).parents[1] / "released/1/ensemble-of-classes.safetensors")
    features = torch.rand(5, predictor.net.sizes[0], generator=torch.Generator().manual_seed(0))
    expected = predictor(features)
    old_predictor = copy.deepcopy(predictor)
    for member in old_predictor.net.committees:
        buffers = member.encoding._buffers
        for old_name, new_name in {
            "source": "feature_index",
            "centre": "center",
            "if_missing": "missing_value",
        }.items():
            buffers[old_name] = buffers.pop(new_name)
    old_pickle = pickle.dumps(old_predictor, protocol=2).replace(b"\nFoldEnsemble\n", b"\nCommittee\n")
    assert b"Committee" in old_pickle
    assert torch.equal(pickle.loads(old_pickle)(features), expected)

    predictor.net.committees[0].encoding.center.zero_()
    predictor.load_state_dict(old_predictor.state_dict())
    assert torch.equal(predictor(features), expected)
