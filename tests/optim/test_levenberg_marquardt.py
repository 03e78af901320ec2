import copy
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.utils import parameters_to_vector

import bp_torch as bp
from bp_torch.engines.least_squares import problem as least_squares
from bp_torch.optim.levenberg_marquardt import LevenbergMarquardt
from bp_torch.training.checkpoint import load_checkpoint, save_checkpoint

INPUTS = torch.linspace(0, 10, 100, dtype=torch.float64)[:, None]
TARGETS = (-0.3 * INPUTS).exp() * (2 * INPUTS).sin()  # a damped sine


def build_network(hidden_size=12, seed=0, **options):
    return bp.MLP([1, hidden_size, 1], "tanh", "linear", seed=seed, **options).double()


def flatten_weights(net):
    return parameters_to_vector(net.parameters()).detach()


def compute_rmse(outputs, targets):
    return (outputs - targets).square().mean().sqrt().item()


def create_noisy_targets(noise_std):
    return TARGETS + noise_std * torch.randn(TARGETS.shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def curve_csv():
    pd.DataFrame({"x": INPUTS[:, 0], "y": 300 * TARGETS[:, 0]}).to_csv("curve.csv", index=False)
    return "curve.csv"


@pytest.mark.parametrize("chunk_elements", [1, 1 << 20])
@pytest.mark.parametrize(
    ("sizes", "output", "bias"),
    [([5, 3], "linear", True), ([5, 9, 4, 3], "softmax", True), ([5, 4, 3], "sigmoid:2", False)],
)
def test_lm_step_solves_the_normal_equations_of_the_autograd_jacobian(
    sizes, output, bias, chunk_elements, blobs, monkeypatch
):
    monkeypatch.setattr(least_squares, "CPU_CHUNK_ELEMENTS", chunk_elements)
    monkeypatch.setattr(least_squares, "MIN_CHUNK_RESIDUALS", 21)
    mu = 5  # large enough that the first step is accepted
    monkeypatch.setattr(LevenbergMarquardt.State.__new__, "__defaults__", (mu, 0, 0))
    inputs, labels = blobs
    targets = torch.eye(3).double()[labels]
    sample_weight = inputs[:, 0].abs()
    net = bp.MLP(sizes, "tanh", output, bias=bias, init="small", seed=0).double()

    def compute_weighted_outputs(parameters):
        return (sample_weight.sqrt()[:, None] * torch.func.functional_call(net, parameters, inputs)).flatten()

    parameters = dict(net.named_parameters())
    jacobian_blocks = torch.func.jacrev(compute_weighted_outputs)(parameters).values()
    jacobian = torch.cat([block.flatten(1) for block in jacobian_blocks], 1)
    residuals = (sample_weight.sqrt()[:, None] * targets).flatten() - compute_weighted_outputs(parameters)
    initial_weights = flatten_weights(net)
    decay = 0.02 * len(inputs)
    matrix = jacobian.T @ jacobian + (decay + mu) * torch.eye(len(initial_weights)).double()
    expected_weights = initial_weights + torch.linalg.solve(matrix, jacobian.T @ residuals - decay * initial_weights)

    history = bp.fit(net, inputs, labels, optimizer="lm", epochs=1, weight_decay=0.02, sample_weight=sample_weight)
    torch.testing.assert_close(flatten_weights(net), expected_weights.detach(), rtol=0, atol=1e-9)
    sample_errors = sample_weight * (targets - net(inputs)).square().sum(1) / 2
    assert history.error == pytest.approx(sample_errors.mean().item())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_lm_fits_a_smooth_curve_with_the_default_init(dtype):
    net = build_network().to(dtype)
    history = bp.fit(net, INPUTS, TARGETS, optimizer="lm", epochs=300)
    assert compute_rmse(net(INPUTS.to(dtype)), TARGETS) < 1e-4
    assert (np.diff(history.errors) < 0).all()
    assert len(history.curves["mu"]) == history.epochs


def test_lm_result_is_unchanged_if_the_untrained_network_was_saved_or_copied():
    net = build_network()
    bp.save(net, "untrained.safetensors")
    state_dict_net = build_network(seed=1)
    state_dict_net.load_state_dict(net.state_dict())
    copied_nets = [bp.load("untrained.safetensors"), state_dict_net, copy.deepcopy(net)]

    expected_errors = bp.fit(net, INPUTS, TARGETS, optimizer="lm", epochs=20).errors
    for copied_net in copied_nets:
        assert bp.fit(copied_net, INPUTS, TARGETS, optimizer="lm", epochs=20).errors == expected_errors


@pytest.mark.parametrize("weight_decay", [0, "auto"])
@pytest.mark.parametrize(
    ("input_scale", "input_offset", "target_scale", "target_offset"),
    [(1e3, 0, 1e-4, 0), (1, 2e3, 1e3, 0), (1e-4, 0, 1e4, 1e5)],
)
def test_lm_is_invariant_to_affine_scaling_of_the_data(
    input_scale, input_offset, target_scale, target_offset, weight_decay
):
    options = {"optimizer": "lm", "epochs": 30, "weight_decay": weight_decay}
    reference_net = build_network()
    reference_history = bp.fit(reference_net, INPUTS, TARGETS, **options)

    scaled_inputs = INPUTS * input_scale + input_offset
    scaled_targets = TARGETS * target_scale + target_offset
    net = build_network()
    history = bp.fit(net, scaled_inputs, scaled_targets, **options)

    outputs = net(scaled_inputs)
    torch.testing.assert_close((outputs - target_offset) / target_scale, reference_net(INPUTS), rtol=0, atol=1e-6)
    assert history.error == pytest.approx(reference_history.error * target_scale**2, rel=1e-3)
    assert history.error == pytest.approx((outputs - scaled_targets).square().mean().item() / 2, rel=1e-6)


@pytest.mark.parametrize("bias", [True, False])
def test_lm_finds_the_least_squares_solution_for_differently_scaled_columns(bias, blobs):
    features, _ = blobs
    inputs = torch.cat([features * torch.logspace(-3, 3, 5) + 2, torch.full((60, 1), 7.0)], 1)
    targets = features[:, :2].square() * torch.tensor([1, 1e3])
    net = bp.MLP([6, 2], output="linear", bias=bias).double()
    history = bp.fit(net, inputs, targets, optimizer="lm")
    expected_outputs = inputs @ torch.linalg.lstsq(inputs, targets, driver="gelsd").solution
    torch.testing.assert_close(net(inputs), expected_outputs, rtol=1e-3, atol=1e-3)
    assert history.error == pytest.approx((targets - expected_outputs).square().sum(1).mean().item() / 2)


def test_lm_treats_nguyen_widrow_init_like_the_default_init():
    net, reference_net = build_network(init="nguyen-widrow"), build_network()
    bp.fit(net, 100 * INPUTS, TARGETS, optimizer="lm", epochs=3)
    bp.fit(reference_net, 100 * INPUTS, TARGETS, optimizer="lm", epochs=3)
    torch.testing.assert_close(flatten_weights(net), flatten_weights(reference_net))


def test_lm_initialization_ignores_samples_with_zero_weight():
    outlier = INPUTS[:1] + 1e6
    inputs, targets = torch.cat([100 * INPUTS, outlier]), torch.cat([TARGETS, outlier])
    net, reference_net = build_network(), build_network()
    bp.fit(net, inputs, targets, optimizer="lm", epochs=3, sample_weight=[[1.0]] * 100 + [[0.0]])
    bp.fit(reference_net, inputs[:-1], targets[:-1], optimizer="lm", epochs=3)
    torch.testing.assert_close(flatten_weights(net), flatten_weights(reference_net))


def test_lm_with_zero_epochs_leaves_the_weights_unchanged():
    net = build_network()
    bp.fit(net, INPUTS, TARGETS, optimizer="lm", epochs=0)
    assert torch.equal(flatten_weights(net), flatten_weights(build_network()))


def test_lm_does_not_reinitialize_explicit_trained_or_edited_weights():
    explicit_init_net, trained_net, edited_net = build_network(init="glorot"), build_network(), build_network()
    bp.fit(trained_net, INPUTS, TARGETS, epochs=1, lr=0.001)
    edited_net.layers[0].bias.data[3] = 1
    for net in (explicit_init_net, trained_net, edited_net):
        history = bp.fit(net, INPUTS, TARGETS, optimizer="lm", epochs=0)
        assert torch.equal(history.progress.state["weights"][0], flatten_weights(net))


def test_lm_stops_at_a_minimum():
    history = bp.fit(bp.MLP([1, 1], output="linear", seed=0).double(), INPUTS, TARGETS, optimizer="lm")
    design_matrix = torch.cat([INPUTS, torch.ones_like(INPUTS)], 1)
    coefficients = torch.linalg.lstsq(design_matrix, TARGETS).solution
    minimum_error = (TARGETS - design_matrix @ coefficients).square().mean().item() / 2
    assert history.stopped == "patience"
    assert history.epochs < 6
    assert history.error == pytest.approx(minimum_error, rel=1e-9)


def test_lm_stops_at_the_goal():
    history = bp.fit(build_network(), INPUTS, TARGETS, optimizer="lm", goal=1e-3, error="max")
    assert history.stopped == "goal"
    assert history.errors[-1] < 1e-3 <= history.errors[-2]


def test_lm_supports_early_stopping():
    targets = create_noisy_targets(0.3)
    validation = (INPUTS[1::2], targets[1::2])
    history = bp.fit(build_network(30), INPUTS[::2], targets[::2], optimizer="lm", validation=validation, patience=5)
    assert history.stopped == "patience"
    assert history.best_epoch == history.epochs - 5


def test_lm_restarts_at_a_local_minimum():
    options = {"optimizer": "lm", "epochs": 5000, "goal": 1e-9, "restarts": 2, "patience": 999}
    history = bp.fit(build_network(1), INPUTS, TARGETS, **options)
    assert history.stopped == "patience"
    assert history.restarts == 2
    assert history.error == pytest.approx(min(history.errors))


@pytest.mark.parametrize("weight_decay", [0, "auto"])
def test_lm_resume_matches_an_uninterrupted_run(weight_decay):
    options = {"optimizer": "lm", "weight_decay": weight_decay}
    reference_net = build_network().float()
    reference_history = bp.fit(reference_net, INPUTS, TARGETS, epochs=20, **options)

    save_checkpoint(bp.fit(build_network().float(), INPUTS, TARGETS, epochs=7, **options), "checkpoint")
    net = build_network().float()
    history = bp.fit(net, INPUTS, TARGETS, epochs=20, resume=load_checkpoint("checkpoint")[0], **options)
    assert history.errors == reference_history.errors
    assert history.curves == reference_history.curves
    assert torch.equal(flatten_weights(net), flatten_weights(reference_net))


@pytest.mark.parametrize(("initial_decay", "resumed_decay"), [(0, "auto"), ("auto", 0)])
def test_lm_resume_rejects_switching_bayesian_regularization(initial_decay, resumed_decay):
    net = build_network()
    history = bp.fit(net, INPUTS, TARGETS, optimizer="lm", epochs=2, weight_decay=initial_decay)
    with pytest.raises(bp.InputError, match="to or from auto"):
        bp.fit(net, INPUTS, TARGETS, optimizer="lm", epochs=4, weight_decay=resumed_decay, resume=history)


def test_bayesian_regularization_prevents_overfitting():
    noisy_targets = create_noisy_targets(0.1)
    unregularized_net = build_network(25)
    assert bp.fit(unregularized_net, INPUTS, noisy_targets, optimizer="lm").effective_weights is None
    assert compute_rmse(unregularized_net(INPUTS), TARGETS) > 0.055

    net = build_network(25)
    history = bp.fit(net, INPUTS, noisy_targets, optimizer="lm", weight_decay="auto", epochs=300)
    assert compute_rmse(net(INPUTS), TARGETS) < 0.055
    assert 8 < history.effective_weights < 25


def test_bayesian_regularization_keeps_effective_weights_below_the_sample_count():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(30, 8, generator=generator)
    targets = inputs[:, :1].sin() + inputs[:, 1:2] + 0.3 * torch.randn(30, 1, generator=generator)
    net = bp.MLP([8, 20, 1], "tanh", "linear", seed=0)
    history = bp.fit(net, inputs, targets, optimizer="lm", weight_decay="auto", epochs=100)
    assert max(history.curves["effective_weights"]) < 30
    assert 5 < history.effective_weights < 24.1
    assert compute_rmse(net(inputs), targets) > 0.03


def test_bayesian_regularization_fits_xor():
    inputs = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    targets = torch.tensor([[0.0], [1], [1], [0]])
    net = bp.MLP([2, 4, 1], "tanh", seed=0)
    history = bp.fit(net, inputs, targets, optimizer="lm", weight_decay="auto")
    assert (net(inputs) - targets).abs().max() < 0.1
    assert 3 < history.effective_weights < 4


def test_lm_largest_allocation_is_independent_of_the_sample_count():
    def measure_largest_allocation(sample_count):
        inputs = torch.rand(sample_count, 8)
        net = bp.MLP([8, 20, 1], output="linear")
        with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
            bp.fit(net, inputs, inputs[:, 0], optimizer="lm", epochs=1)
        return max(event.cpu_memory_usage for event in profile.events())

    assert measure_largest_allocation(100_000) == measure_largest_allocation(20_000)


@pytest.mark.parametrize(
    ("net", "options", "message"),
    [
        (bp.MLP([5, 2000, 3]), {}, "18,003 weights, over the limit of 5,000; change that, or use adam"),
        (bp.MLP([5, 4, 3], dropout=0.1), {}, "dropout"),
        (bp.MLP([5, 3]), {"loss": "cross-entropy"}, "squared"),
        (torch.nn.Linear(5, 3), {}, "not a plain MLP"),
        (bp.MLP([5, 4, 3], torch.nn.Tanh()), {}, 'such as "tanh"'),
        (bp.MLP([5, 3]), {"class_weight": [0, 0, 0]}, "not all zero"),
        (bp.MLP([5, 3]), {"class_weight": [1, 1, np.inf]}, "finite"),
        (bp.MLP([5, 3]), {"batch_size": 8}, "no batch_size"),
        (bp.MLP([5, 3]), {"optimizer": "adam", "weight_decay": "auto"}, "needs the lm optimizer"),
    ],
)
def test_lm_rejects_unsupported_networks_and_settings(net, options, message, blobs):
    with pytest.raises(bp.InputError, match=message):
        bp.fit(net, *blobs, **{"optimizer": "lm"} | options)


@pytest.mark.parametrize(("output_count", "message"), [(1, "always gives 1"), (2, "sum to 1")])
def test_lm_rejects_targets_that_a_softmax_cannot_produce(output_count, message):
    net = bp.MLP([1, output_count], output="softmax")
    with pytest.raises(bp.InputError, match=message):
        bp.fit(net, INPUTS, TARGETS.abs().repeat(1, output_count), optimizer="lm")


def test_train_command_rejects_lm_for_a_recurrent_network(run_cli):
    status, _, stderr = run_cli("train", "sequence", "--optimizer", "lm")
    assert status != 0
    assert "--feedback none" in stderr


def test_study_command_applies_lm_defaults_alongside_other_rules(run_cli, curve_csv):
    arguments = ("study", curve_csv, "--seeds", 1, "--epochs", 20, "--optimizer", "lm")
    status, _, _ = run_cli(*arguments, "--out", "lm_only")
    assert status == 0
    status, stdout, _ = run_cli(*arguments, "adam", "--dropout", 0, 0.1, "--lr", 0.01, 0.1, "--out", "combined")
    assert status == 0

    lm_summary, combined_summary = pd.read_csv("lm_only/summary.csv"), pd.read_csv("combined/summary.csv")
    assert combined_summary["optimizer"].tolist().count("lm") == 1
    assert len(combined_summary) == 5
    columns = ["hidden", "activation", "weight_decay", "held_out_rmse"]
    assert combined_summary.loc[0, columns].tolist() == lm_summary.loc[0, columns].tolist()
    assert sorted(stdout.splitlines()[-7].split()[:3]) == ["-", "-", "lm"]


def test_train_command_runs_and_resumes_lm(run_cli, curve_csv):
    status, stdout, _ = run_cli("train", curve_csv, "--optimizer", "lm", "--epochs", 100, "--out", "run")
    assert status == 0
    assert "Effective number of weights" in stdout

    status, _, _ = run_cli("train", "--resume", "run", "--epochs", 200)
    assert status == 0
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["test_rmse"] < 0.3
    assert metrics["effective_weights"] > 10
    assert pd.read_csv("run/history.csv")["mu"].gt(0).all()


@pytest.mark.gpu
def test_lm_on_cuda_matches_the_cpu():
    options = {"optimizer": "lm", "weight_decay": "auto", "epochs": 10}
    cpu_history = bp.fit(build_network(), INPUTS, TARGETS, **options)
    cuda_history = bp.fit(build_network().cuda(), INPUTS, TARGETS, **options)
    assert cuda_history.errors == pytest.approx(cpu_history.errors, rel=1e-6)
