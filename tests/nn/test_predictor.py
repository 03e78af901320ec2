from pathlib import Path

import pytest
import torch

import bp_torch as bp

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released/1"


def test_predictor_scales_each_sample_by_a_range_that_includes_zero():
    predictor = bp.Predictor(bp.MLP([3, 1]), per_sample=True)
    x = torch.tensor([[1.0, 2, 4], [-2, 0, 2], [0, 0, 0]])
    assert predictor.scale_inputs(x).tolist() == [[0.25, 0.5, 1], [0, 0.5, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    "source",
    [{}, {"note": [1]}, {"columns": ["a", "b"]}, {"form": "square"}, {"intervals": 3, "unusable_reason": "none"}],
)
def test_predictor_keeps_a_source_without_a_schema_unchanged(source):
    bp.save(bp.Predictor(bp.MLP([2, 1]), source=source), "model.safetensors")
    predictor = bp.load("model.safetensors")
    assert predictor.source == source
    assert predictor.metadata.schema is None


@pytest.mark.parametrize("filename", ["ensemble-run", "alphabet.safetensors", "sequence.safetensors"])
def test_predictor_accepts_the_source_of_another_predictor(filename):
    trained = bp.load(RELEASED_DIRECTORY / filename)
    assert bp.Predictor(trained.net, source=trained.source).metadata == trained.metadata


def test_predictor_source_assignment_keeps_the_schema_and_saves_user_data():
    predictor = bp.load(RELEASED_DIRECTORY / "table.safetensors")
    schema = predictor.metadata.schema
    predictor.source |= {"note": "calibrated"}
    bp.save(predictor, "model.safetensors")
    loaded = bp.load("model.safetensors")
    assert loaded.source["note"] == "calibrated"
    assert loaded.metadata.schema == schema
