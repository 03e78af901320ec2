import numpy as np
import pytest
import torch

import bp_torch as bp
from bp_torch.studies import group
from bp_torch.studies.group import compute_raggedness


@pytest.mark.parametrize(
    "overrides",
    [
        {"engine": "numba"},
        {"engine": "tensor"},
        {"optimizer": "adam"},
        {"distort": bp.Distort(1, 5)},
        {"patience": 2, "restarts": 1},
    ],
)
def test_study_row_equals_individual_fit(overrides, blobs):
    inputs, labels = blobs
    options = {"goal": 0.19, "epochs": 12, "batch_size": 16, "validation": blobs} | overrides
    error_tolerance = 1e-12 if overrides.get("engine") == "tensor" else 0
    study = bp.study(*blobs, hidden=[3, "4x2"], lr=[0.05, 0.4], seeds=2, activation="tanh", **options)
    assert len(study.table) == 8
    assert study.table["epochs"].nunique() > 1

    for row, curve, net in zip(study.table.itertuples(), study.curves, study.networks, strict=True):
        reference_net = bp.MLP(net.sizes, "tanh", seed=row.seed).double()
        history = bp.fit(reference_net, *blobs, lr=row.lr, seed=row.seed, **options)
        assert row.stopped == history.stopped
        assert row.epochs == history.epochs
        assert row.restarts == history.restarts
        assert curve.tolist() == pytest.approx(history.errors, abs=error_tolerance, rel=0)
        torch.testing.assert_close(net.state_dict(), reference_net.state_dict(), rtol=0, atol=1e-12)
        assert row.accuracy == (reference_net(inputs).argmax(1) == labels).double().mean().item()


@pytest.mark.parametrize("engine", ["numba", "tensor"])
def test_study_isolates_diverging_networks(engine, blobs):
    options = {"activation": "linear", "output": "linear", "hidden": 3, "seeds": 3, "epochs": 20, "engine": engine}
    study = bp.study(*blobs, lr=[1e3, 0.01], **options)
    stable_study = bp.study(*blobs, lr=0.01, **options)
    assert study.summary["diverged"].tolist() == [3, 0]
    torch.testing.assert_close(study.curves[3:], stable_study.curves[:])
    assert all(parameter.isfinite().all() for parameter in study.networks[0].parameters())


def test_study_with_base_varies_one_factor_at_a_time(blobs):
    study = bp.study(*blobs, hidden=[2, 4, 8], batch_size=[1, None], base={"hidden": 4}, seeds=[5], epochs=1)
    expected_rows = [[4, 1, 5], [2, 1, 5], [8, 1, 5], [4, "full", 5]]
    assert study.table[["hidden", "batch_size", "seed"]].values.tolist() == expected_rows


def test_study_summary_reports_epoch_quartiles_of_converged_seeds(blobs):
    study = bp.study(*blobs, goal=[0.25, 1e-9], seeds=5, epochs=60)
    epochs_to_goal = study.table["epochs"][:5]
    assert study.summary["converged"].tolist() == [5, 0]
    assert study.summary.loc[0, ["epochs_q1", "epochs_median", "epochs_q3"]].tolist() == sorted(epochs_to_goal)[1:4]
    assert np.isnan(study.summary.loc[1, "epochs_median"])


@pytest.mark.parametrize(("curve", "expected"), [([4.0, 2, 1], 0), ([1.0, 2, 1], 0.5)])
def test_compute_raggedness_returns_upward_fraction(curve, expected):
    assert compute_raggedness(np.array(curve)) == expected


def test_study_resumed_in_smaller_groups_equals_uninterrupted_study(blobs, monkeypatch):
    def interrupt_study(study):
        raise KeyboardInterrupt

    options = {"hidden": [2, 3], "lr": [0.1, 0.2], "seeds": 2, "epochs": 5, "test": blobs}
    interrupted_study = bp.study(*blobs, folder="results", callbacks=[interrupt_study], **options)
    assert interrupted_study.interrupted
    assert len(interrupted_study.table) == 4

    row_counts = []
    callbacks = [lambda study: row_counts.append(len(study.table))]
    resumed_study = bp.study(*blobs, folder="results", memory=1, callbacks=callbacks, **options)
    assert row_counts == [5, 6, 7, 8]

    monkeypatch.setattr(group, "SECONDS_BETWEEN_SHARDS", 0)
    reference_study = bp.study(*blobs, **options)
    assert resumed_study.table.equals(reference_study.table)
    torch.testing.assert_close(list(resumed_study.curves), list(reference_study.curves), rtol=0, atol=0)


def test_study_rejects_directory_of_different_study(blobs):
    inputs, labels = blobs
    options = {"hidden": 2, "seeds": 1, "epochs": 1, "folder": "results"}
    bp.study(inputs, labels, **options)
    with pytest.raises(bp.InputError, match="different data or settings"):
        bp.study(inputs + 1, labels, **options)


@pytest.mark.parametrize(
    "options",
    [{"lr": []}, {"momentum": [0.5, 1.5]}, {"rate": 1}, {"seeds": 0}, {"lr": np.arange(2000.0), "seeds": 1000}],
)
def test_study_rejects_invalid_grid(options, blobs):
    with pytest.raises(bp.InputError):
        bp.study(*blobs, **options)


def test_study_applies_automatic_weight_decay_only_to_lm(blobs):
    study = bp.study(*blobs, hidden=2, optimizer=["momentum", "lm"], weight_decay="auto", seeds=1, epochs=2)
    assert study.table["effective_weights"].isna().tolist() == [True, False]


@pytest.mark.parametrize("init", ["auto", "small", "normal", "nguyen-widrow", 0.5])
@pytest.mark.parametrize("bias", [True, False])
def test_study_initializes_each_network_as_mlp_does(init, bias, blobs):
    study = bp.study(*blobs, hidden="20x4", activation="relu", init=init, bias=bias, seeds=[9, 2, 5], epochs=0)
    for seed, net in zip([9, 2, 5], study.networks, strict=True):
        expected = bp.MLP([5, 20, 4, 3], "relu", init=init, bias=bias, seed=seed).double()
        assert all(map(torch.equal, net.parameters(), expected.parameters()))


def test_study_rejects_negative_seed(blobs):
    with pytest.raises(bp.InputError, match="seeds must be 0 or more, got -1"):
        bp.study(*blobs, seeds=[0, -1, 2])
