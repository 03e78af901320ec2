import copy
import re

import pytest
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import bp_torch as bp
from bp_torch.api import trace_training


@pytest.fixture
def mazur_network():
    """The network of Matt Mazur's "A Step by Step Backpropagation Example" (2015)."""
    net = bp.MLP([2, 2, 2]).double()
    weights = [0.15, 0.20, 0.25, 0.30, 0.35, 0.35, 0.40, 0.45, 0.50, 0.55, 0.60, 0.60]
    vector_to_parameters(torch.tensor(weights, dtype=torch.float64), net.parameters())
    return net


def test_trace_matches_mazur_example(mazur_network):
    initial_weights = copy.deepcopy(mazur_network.state_dict())
    step = bp.trace(mazur_network, [0.05, 0.10], [0.01, 0.99], lr=0.5)
    assert step.v[0][0].item() == pytest.approx(0.3775)
    assert step.y[1].tolist() == pytest.approx([0.75136507, 0.772928465], abs=1e-8)
    assert step.errors.item() == pytest.approx(0.298371109, abs=1e-9)
    assert step.delta[1][0].item() == pytest.approx(-0.138498562, abs=1e-9)

    updated_weights = [weight + change for weight, change in zip(mazur_network.parameters(), step.changes, strict=True)]
    w1_to_w4, _, w5_to_w8, _ = updated_weights
    assert w1_to_w4.flatten().tolist() == pytest.approx([0.149780716, 0.19956143, 0.24975114, 0.29950229], abs=5e-9)
    assert w5_to_w8.flatten().tolist() == pytest.approx([0.35891648, 0.408666186, 0.511301270, 0.561370121], abs=5e-9)
    torch.testing.assert_close(mazur_network.state_dict(), initial_weights, rtol=0, atol=0)
    assert re.search(r"1 +1.10591 +0.751365 +-0.138499 +-0.0410835 +-0.0413338 +-0.0692493\n", str(step))


@pytest.mark.parametrize("bias", [True, False])
def test_trace_equals_first_step_of_fit(bias, blobs):
    net = bp.MLP([5, 4, 3], "tanh", "softmax", bias=bias, seed=0).double()
    step = bp.trace(net, *blobs, lr=0.3, weight_decay=0.1)
    bp.fit(net, *blobs, lr=0.3, weight_decay=0.1, batch_size=None, epochs=1)
    torch.testing.assert_close(step.weights, [parameter.detach() for parameter in net.parameters()])
    assert [delta.shape for delta in step.delta] == [(60, 4), (60, 3)]


def test_step_repr_truncates_large_layers():
    text = str(bp.trace(bp.MLP([784, 300, 10], seed=0), torch.rand(784), 3))
    lines = text.splitlines()
    assert len(lines) < 30
    assert max(map(len, lines)) < 120
    assert "Δw784" in text
    assert "…" in text


@pytest.mark.parametrize(("task", "step_count"), [("xor", 8), ("digits", 82)])
def test_trace_training_ends_at_same_weights_as_train(task, step_count):
    *_, last_step = trace_training(task, step_count, epochs=2)
    trained_net = bp.train(task, epochs=2).model.net
    torch.testing.assert_close(parameters_to_vector(last_step.weights), parameters_to_vector(trained_net.parameters()))


def test_trace_command_prints_steps_and_writes_no_file(run_cli, tmp_path):
    status, stdout, _ = run_cli("trace", "xor", "--steps", 2)
    assert status == 0
    assert stdout.count("Layer 2") == 2
    assert "Step 2: η = 0.3, α = 0.8" in stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", ["sequence", "noise", "xor --optimizer adam", "xor --steps 0"])
def test_trace_command_rejects_unsupported_arguments(arguments, run_cli):
    status, stdout, stderr = run_cli("trace", *arguments.split())
    assert status == 2
    assert stdout == ""
    assert stderr.count("\n") == 1
