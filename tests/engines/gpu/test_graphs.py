"""Test `fit` with CUDA graphs, their reuse, and the fallbacks, on the simulated GPU of conftest.py."""

from functools import partial

import numpy as np
import pytest
import torch

import bp_torch as bp
from bp_torch.devices import resolve_device
from bp_torch.engines.base import EngineResult
from bp_torch.engines.gpu import graph
from bp_torch.engines.gpu.fused import FusedEngine
from bp_torch.engines.gpu.launching import get_dot_precision
from bp_torch.engines.gpu.online import TritonEngine
from bp_torch.engines.tensor import TensorEngine
from bp_torch.optim.muon import Muon
from bp_torch.optim.rules import RULES
from bp_torch.training.batch_loop import BatchLoop, BatchLoopConfig
from bp_torch.training.synthetic import generate_batches


def fit_on_device(device, blobs, activation="sigmoid", dropout=0.0, **options):
    net = bp.MLP([5, 4, 3], activation, "softmax", dropout=dropout, seed=0).double().to(resolve_device(device))
    history = bp.fit(net, *blobs, **{"epochs": 3} | options)
    return history, [*net.cpu().parameters(), torch.tensor(history.errors), torch.tensor(history.validation)]


def assert_fit_matches_cpu(blobs, **options):
    _, expected = fit_on_device("cpu", blobs, **options)
    history, actual = fit_on_device("cuda", blobs, **options)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-6)
    return history


@pytest.mark.parametrize("engine", ["textbook", "tensor", "autograd"])
def test_engine_matches_cpu(engine, gpu, blobs):
    options = {"validation": blobs, "patience": 2, "weight_decay": 0.1, "class_weight": "balanced", "interleave": True}
    history = assert_fit_matches_cpu(blobs, engine=engine, distort=bp.Distort(1, 5), schedule="cosine", **options)
    assert history.graphs == (engine == "tensor")


@pytest.mark.parametrize("optimizer", RULES)
def test_update_rule_matches_cpu(optimizer, gpu, blobs):
    options = {"dropout": 0.2, "l1": 0.01, "batch_size": 25} if RULES[optimizer].is_elementwise else {}
    assert_fit_matches_cpu(blobs, optimizer=optimizer, validation=blobs, sample_weight=torch.rand(60), **options)


def test_fit_reaches_goal_with_several_graphs_per_epoch(gpu, blobs):
    tripled_blobs = [torch.cat([tensor] * 3) for tensor in blobs]
    history = assert_fit_matches_cpu(tripled_blobs, batch_size=2, epochs=40, goal=0.7, lr=0.002)
    assert history.stopped == "goal"
    assert gpu["graphs"] == 2


def test_fit_reuses_graph_for_other_data_and_hyperparameters(gpu, blobs):
    inputs, labels = blobs
    assert_fit_matches_cpu(blobs, lr=0.1, dropout=0.2)
    history = assert_fit_matches_cpu((-inputs, labels), lr=0.03, momentum=0.5, seed=1, dropout=0.2)
    assert history.graphs
    assert gpu["graphs"] == 1


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "sigmoid:2"},
        {"dropout": 0.2},
        {"batch_size": 20},
        {"weight_decay": 0.1},
        {"l1": 0.01},
        {"loss": "squared"},
        {"reduction": "sum", "lr": 0.001},
        {"optimizer": "adam"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_fit_captures_new_graph_for_another_computation(options, gpu, blobs):
    assert_fit_matches_cpu(blobs)
    assert_fit_matches_cpu(blobs, **options)
    assert gpu["graphs"] == 2


def test_fit_in_a_callback_does_not_disturb_the_outer_fit(gpu, blobs):
    _, expected = fit_on_device("cpu", blobs)
    _, actual = fit_on_device("cuda", blobs, callbacks=[lambda net, history: fit_on_device("cuda", blobs, lr=1.0)])
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-6)
    assert gpu["graphs"] == 1


def test_get_dot_precision_follows_torch_setting():
    assert get_dot_precision() == "tf32x3"
    torch.set_float32_matmul_precision("high")
    try:
        assert get_dot_precision() == "tf32"
    finally:
        torch.set_float32_matmul_precision("highest")


def fail_during_capture(function, warm_up, device):
    warm_up()
    raise RuntimeError("operation not permitted when stream is capturing")


def fail_after_modifying_weights(function, warm_up, device):
    function()
    raise RuntimeError("operation not permitted when stream is capturing")


def capture_empty_graph(function, warm_up, device):
    warm_up()
    return lambda: None


@pytest.mark.parametrize("faulty_capture", [fail_after_modifying_weights, capture_empty_graph])
def test_fit_with_failed_graph_warns_once_and_matches_cpu(faulty_capture, gpu, monkeypatch, blobs):
    monkeypatch.setattr(graph, "capture_graph", faulty_capture)
    with pytest.warns(UserWarning, match="CUDA graph failed") as caught:
        histories = [assert_fit_matches_cpu(blobs, batch_size=size) for size in (7, 8)]
    assert len(caught) == 1
    assert not any(history.graphs for history in histories)


def run_batch_loop(device):
    """Train on batches of two shapes, so that graphs and eager steps alternate."""

    def generate_batch(rng):
        inputs = rng.random((rng.choice([4, 3], p=[0.7, 0.3]), 5))
        return inputs, inputs[:, :2].copy()

    net = bp.MLP([5, 4, 2], seed=0).double().to(resolve_device(device))
    config = BatchLoopConfig(
        load_batches=partial(generate_batches, generate_batch, seed=0),
        compute_loss=lambda batch: (net(batch[0]) - batch[1]).square().mean(),
        compute_learning_rate=lambda step: 0.05 / (step + 1),
        step_count=40,
        steps_per_epoch=10,
        use_graphs=True,
    )
    history = BatchLoop(net, Muon(net.parameters()), config).run()
    return history, [*net.cpu().parameters(), torch.tensor(history.errors)]


def test_batch_loop_with_graphs_matches_cpu(gpu):
    history, actual = run_batch_loop("cuda")
    torch.testing.assert_close(actual, run_batch_loop("cpu")[1])
    assert history.graphs
    assert gpu["graphs"] == 2


@pytest.mark.gpu
def test_batch_loop_on_cuda_matches_cpu():
    history, actual = run_batch_loop("cuda")
    torch.testing.assert_close(actual, run_batch_loop("cpu")[1], rtol=1e-5, atol=1e-6)
    assert history.graphs


def test_batch_loop_with_failed_graph_warns_once_and_matches_cpu(gpu, monkeypatch):
    monkeypatch.setattr(graph, "capture_graph", fail_during_capture)
    with pytest.warns(UserWarning, match="CUDA graph failed") as caught:
        history, actual = run_batch_loop("cuda")
    torch.testing.assert_close(actual, run_batch_loop("cpu")[1])
    assert len(caught) == 1
    assert not history.graphs


def raise_compiler_error(self, state, samples, plan):
    raise RuntimeError("Failed to find C compiler")


def return_unchanged_state(self, state, samples, plan):
    return EngineResult(state, np.ones_like(plan.allocate_errors()))


def run_without_weight_decay(self, state, samples, plan):
    reference = TensorEngine(bp.MLP(self.sizes), self.algorithm)
    return reference.run(state, samples, plan._replace(weight_decay=0 * plan.lr))


def run_without_first_layer_update(self, state, samples, plan):
    result = TensorEngine(bp.MLP(self.sizes), self.algorithm).run(state, samples, plan)
    self.split_layers(result.state["weights"])[0].W.copy_(self.split_layers(state["weights"])[0].W)
    return result


@pytest.mark.parametrize(
    "faulty_run",
    [raise_compiler_error, return_unchanged_state, run_without_weight_decay, run_without_first_layer_update],
)
@pytest.mark.parametrize("engine_class", [TritonEngine, FusedEngine])
def test_self_test_failure_warns_once_and_falls_back_to_tensor(engine_class, faulty_run, gpu, monkeypatch, blobs):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(engine_class, "run", faulty_run)
    options = {"batch_size": 1, "epochs": 1, "engine": engine_class.name}
    with pytest.warns(UserWarning, match="Triton kernel failed") as caught:
        engines = [bp.fit(bp.MLP([5, hidden_count, 3]), *blobs, **options).engine for hidden_count in (2, 3)]
    assert engines == ["tensor", "tensor"]
    assert len(caught) == 1
