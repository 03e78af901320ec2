"""Test each elementwise update rule on each CPU engine that supports it."""

import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import bp_torch as bp
from bp_torch.optim.rules import ELEMENTWISE_RULES


def assert_weights_close(actual_net, expected_net, tolerance=1e-9):
    torch.testing.assert_close(actual_net.state_dict(), expected_net.state_dict(), rtol=0, atol=tolerance)


def create_regression_data(sample_count=150):
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(sample_count, 5, generator=generator).double()
    targets = torch.randn(sample_count, 3, generator=generator).double()
    return inputs, targets


@pytest.mark.parametrize("engine", ["numba", "tensor", "autograd"])
@pytest.mark.parametrize("batch_size", [1, 32, 150])
@pytest.mark.parametrize(
    ("rule_name", "optimizer_class", "options"),
    [
        ("adam", torch.optim.Adam, {}),
        ("adam", torch.optim.Adam, {"weight_decay": 0.1}),
        ("adamw", torch.optim.AdamW, {"weight_decay": 0.1}),
        ("rprop", torch.optim.Rprop, {}),
    ],
)
def test_rule_matches_the_torch_optimizer(engine, batch_size, rule_name, optimizer_class, options):
    inputs, targets = create_regression_data()
    epochs = 1 if batch_size == 1 else 10
    net = bp.MLP([5, 17, 3], "tanh", "linear", seed=0).double()

    reference_net = copy.deepcopy(net)
    optimizer = optimizer_class(reference_net.parameters(), lr=0.01, **options)
    for batch_indices in torch.arange(len(inputs)).split(batch_size) * epochs:
        residuals = targets[batch_indices] - reference_net(inputs[batch_indices])
        optimizer.zero_grad()
        (0.5 * residuals.square().sum(1).mean()).backward()
        optimizer.step()

    settings = {"lr": 0.01, "batch_size": batch_size, "epochs": epochs, "every": 3, "shuffle": False}
    history = bp.fit(net, inputs, targets, optimizer=rule_name, engine=engine, **settings, **options)
    assert history.engine == engine
    assert_weights_close(net, reference_net)


@given(
    rule_name=st.sampled_from([rule.name for rule in ELEMENTWISE_RULES]),
    hidden_sizes=st.lists(st.sampled_from([1, 3, 16, 17, 40]), min_size=1, max_size=2),
    network_options=st.fixed_dictionaries({"dropout": st.sampled_from([0, 0.3]), "bias": st.booleans()}),
    fit_options=st.fixed_dictionaries(
        {
            "batch_size": st.sampled_from([1, 7, 70]),
            "loss": st.sampled_from(["squared", "huber:0.5"]),
            "l1": st.sampled_from([0, 0.01]),
            "schedule": st.sampled_from([None, "cosine"]),
            "seed": st.sampled_from([0, 2**62]),
        }
    ),
)
def test_rule_matches_across_engines_with_dropout_and_sample_weights(
    rule_name, hidden_sizes, network_options, fit_options
):
    inputs, targets = create_regression_data(75)
    settings = {"optimizer": rule_name, "lr": 0.003, "epochs": 2, "sample_weight": inputs[:, 0].abs(), **fit_options}

    def train_network(engine):
        net = bp.MLP([5, *hidden_sizes, 3], "sigmoid", "linear", seed=0, **network_options).double()
        bp.fit(net, inputs, targets, engine=engine, **settings)
        return net

    reference_net = train_network("autograd")
    assert_weights_close(train_network("tensor"), reference_net)
    assert_weights_close(train_network("numba"), reference_net)


@pytest.mark.parametrize(("rule_name", "batch_size"), [("momentum", 1), ("momentum", 100), ("adam", 100)])
def test_rule_with_dropout_is_independent_of_the_thread_count(rule_name, batch_size, monkeypatch):
    inputs, targets = create_regression_data()
    settings = {"optimizer": rule_name, "lr": 1e-4, "batch_size": batch_size, "epochs": 2}

    def train_network(engine, thread_count):
        monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
        net = bp.MLP([400, 90, 3], "tanh", "linear", dropout=0.2, seed=0).double()
        bp.fit(net, inputs.repeat(1, 80), targets, engine=engine, **settings)
        return net

    single_threaded_net = train_network("numba", 1)
    assert_weights_close(single_threaded_net, train_network("tensor", 1))
    assert_weights_close(single_threaded_net, train_network("numba", 3), tolerance=0)


def test_study_applies_the_defaults_of_each_rule():
    inputs, targets = create_regression_data()
    factors = {"optimizer": ["momentum", "rprop", "lm"], "momentum": [0, 0.5]}
    study = bp.study(inputs, targets, hidden=4, output="linear", seeds=2, epochs=3, **factors)
    assert study.summary["optimizer"].tolist() == ["momentum", "rprop", "lm", "momentum"]
    assert study.summary["lr"].tolist()[:2] == [0.1, 0.01]

    for row, study_net in zip(study.table.itertuples(), study.networks, strict=True):
        if row.optimizer == "momentum":
            options = {"momentum": row.momentum}
        else:
            assert math.isnan(row.momentum)
            options = {}
        reference_net = bp.MLP([5, 4, 3], output="linear", seed=row.seed).double()
        bp.fit(reference_net, inputs, targets, optimizer=row.optimizer, seed=row.seed, epochs=3, **options)
        assert_weights_close(study_net, reference_net, tolerance=0)


def test_study_command_reports_each_rule(run_cli):
    status, stdout, _ = run_cli(
        "study", "sine", "--optimizer", "adam", "lm", "--seeds", 2, "--epochs", 50, "--out", "study"
    )
    assert status == 0
    assert "adam" in stdout
    assert "lm" in stdout
