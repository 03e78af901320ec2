"""Training by `fit`: stopping, resuming, losses, weights, schedules and arbitrary modules."""

import _thread
import inspect
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from torch import nn

import bp_torch as bp
from bp_torch.training import augmentation, loop
from bp_torch.training.checkpoint import load_checkpoint, save_checkpoint

parametrize_engines = pytest.mark.parametrize("engine", ["textbook", "autograd", "tensor", "numba"])

XOR_INPUTS = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]])
XOR_LABELS = torch.tensor([0, 1, 1, 0])
RESTART_OPTIONS = {"batch_size": 1, "lr": 0.3, "goal": 1e-3, "epochs": 20_000, "patience": 200, "restarts": 3}


def create_network(output="sigmoid", **options):
    return bp.MLP([5, 6, 3], "tanh", output, seed=0, **options)


def assert_equal_weights(actual_net, expected_net):
    torch.testing.assert_close(actual_net.state_dict(), expected_net.state_dict(), rtol=0, atol=0)


@parametrize_engines
def test_fit_applies_each_error_reduction(engine, blobs):
    inputs, labels = blobs
    net = create_network().double()
    sample_errors = ((torch.eye(3)[labels] - net(inputs)) ** 2).sum(1).detach() / 2
    expected_errors = {
        "mean": sample_errors.mean(),
        "sum": sample_errors.sum(),
        "max": sample_errors.max(),
        "rms": (sample_errors**2).mean().sqrt(),
    }
    for reduction, expected in expected_errors.items():
        history = bp.fit(net, *blobs, lr=0, epochs=1, error=reduction, engine=engine, validation=blobs)
        assert history.error == pytest.approx(expected.item())
        assert history.validation[0].error == pytest.approx(expected.item())


@parametrize_engines
def test_fit_stops_at_first_epoch_below_goal(engine, blobs):
    net, reference_net = create_network(), create_network()
    history = bp.fit(net, *blobs, goal=0.2, epochs=1000, engine=engine)
    assert history.stopped == "goal"
    assert history.errors[-1] < 0.2
    assert min(history.errors[:-1]) >= 0.2
    assert bp.fit(reference_net, *blobs, epochs=history.epochs, engine=engine).stopped == "epochs"
    assert_equal_weights(net, reference_net)


@parametrize_engines
def test_fit_early_stopping_restores_best_weights(engine, blobs):
    inputs, labels = blobs
    training_set, validation_set = (inputs[:12], labels[:12]), (inputs[12:], labels[12:])
    net, reference_net = create_network("softmax"), create_network("softmax")
    history = bp.fit(net, *training_set, validation=validation_set, patience=5, epochs=500, engine=engine)
    best_result = min(history.validation, key=lambda result: result.error)
    assert history.stopped == "patience"
    assert history.best_epoch == best_result.epoch
    assert history.epochs == best_result.epoch + 5

    bp.fit(reference_net, *training_set, epochs=best_result.epoch, engine=engine)
    assert_equal_weights(net, reference_net)
    predictions = net(inputs[12:].float()).argmax(1)
    assert best_result.accuracy == (predictions == labels[12:]).double().mean().item()


@parametrize_engines
@pytest.mark.parametrize("lr", [3, 1e30])
def test_fit_keeps_last_finite_weights_after_divergence(engine, lr, blobs):
    net, reference_net = (bp.MLP([5, 6, 3], "linear", "linear", seed=0) for _ in range(2))
    history = bp.fit(net, *blobs, lr=lr, batch_size=None, engine=engine)
    assert history.stopped == "diverged"
    assert np.isfinite(history.errors).all()
    assert all(parameter.isfinite().all() for parameter in net.parameters())
    bp.fit(reference_net, *blobs, lr=lr, batch_size=None, epochs=history.epochs, engine=engine)
    assert_equal_weights(net, reference_net)


@pytest.mark.parametrize(
    "options",
    [
        {"engine": "numba"},
        {"engine": "tensor"},
        {"engine": "autograd"},
        {"engine": "textbook"},
        {"optimizer": "adam", "lr": 0.01},
        {"optimizer": "rprop"},
        {"distort": bp.Distort(1, 5)},
        {"patience": 2, "restarts": 9, "lr": 1e-4},
    ],
)
def test_fit_resumed_from_checkpoint_equals_uninterrupted_run(options, blobs):
    def interrupt_at_epoch_5(net, history):
        if history.epochs == 5 and not history.stopped:
            raise KeyboardInterrupt

    options = options | {"epochs": 12, "schedule": "cosine"}
    reference_net = create_network()
    reference_history = bp.fit(reference_net, *blobs, **options)
    interrupted_history = bp.fit(create_network(), *blobs, callbacks=[interrupt_at_epoch_5], **options)
    assert interrupted_history.stopped == "interrupted"
    assert interrupted_history.epochs == 5

    save_checkpoint(interrupted_history, "checkpoint")
    resumed_net = create_network(init="unit")  # different weights, which the checkpoint must overwrite
    resumed_net.init = "auto"  # restarts must use the same initialization as the reference
    resumed_history = bp.fit(resumed_net, *blobs, resume=load_checkpoint("checkpoint")[0], **options)
    assert resumed_history.errors == reference_history.errors
    assert_equal_weights(resumed_net, reference_net)


@pytest.mark.parametrize("sizes", [[5, 6, 3], [5, 3000, 3]])
def test_fit_handles_keyboard_interrupt_during_kernel_call(sizes, blobs):
    net, reference_net = bp.MLP(sizes, seed=0), bp.MLP(sizes, seed=0)
    bp.fit(bp.MLP([5, 3]), *blobs, epochs=1)  # compile the kernel before the timer starts
    threading.Timer(0.2, _thread.interrupt_main).start()
    history = bp.fit(net, *blobs, epochs=10**9, lr=0.001)
    assert history.stopped == "interrupted"
    bp.fit(reference_net, *blobs, epochs=history.epochs, lr=0.001)
    assert_equal_weights(net, reference_net)


def test_fit_with_chunked_identity_augmentation_equals_fit_without(blobs, monkeypatch):
    chunk_sizes = []

    def record_chunk_size(inputs, generator):
        chunk_sizes.append(len(inputs))
        return inputs

    monkeypatch.setattr(augmentation, "MAX_CHUNK_ELEMENTS", 80)
    net, reference_net = create_network().double(), create_network().double()
    options = {"epochs": 2, "batch_size": 8, "error": "rms"}
    history = bp.fit(net, *blobs, distort=record_chunk_size, **options)
    assert chunk_sizes == [16, 16, 16, 12] * 2
    assert history.errors == pytest.approx(bp.fit(reference_net, *blobs, **options).errors)
    assert_equal_weights(net, reference_net)


def test_fit_memory_does_not_grow_with_epochs():
    inputs, labels = torch.zeros(100_000, 1), torch.arange(100_000) % 2
    bp.fit(bp.MLP([1, 2]), inputs, labels, epochs=1)
    tracemalloc.start()
    bp.fit(bp.MLP([1, 2]), inputs, labels, epochs=200)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2 * 4 * loop.MAX_ORDER_LENGTH  # the int32 orders of all epochs would take 80 MB


def test_fit_stops_after_last_restart_when_goal_is_unreachable():
    history = bp.fit(bp.MLP([2, 1], seed=0), XOR_INPUTS, XOR_LABELS, **RESTART_OPTIONS)
    assert history.stopped == "patience"
    assert history.restarts == 3


def test_fit_restart_recovers_from_symmetric_weights():
    net = bp.MLP([2, 4, 1], "tanh", seed=0)
    for parameter in net.parameters():
        nn.init.zeros_(parameter)  # gradient descent cannot break this symmetry
    history = bp.fit(net, XOR_INPUTS, XOR_LABELS, **RESTART_OPTIONS)
    assert history.stopped == "goal"
    assert history.restarts >= 1


def test_fit_applies_delta_rule_to_zero_weights():
    net = bp.MLP([2, 1], output="linear", init="zeros", bias=False)
    bp.fit(net, [[1.0, 2.0]], [3.0], lr=0.5, momentum=0, epochs=1)
    assert net.layers[0].weight.tolist() == [[1.5, 3.0]]  # η·e·x


def test_fit_trains_threshold_neuron():
    net = bp.MLP([2, 1], output="threshold", seed=0)
    assert bp.fit(net, XOR_INPUTS, [0, 0, 0, 1], goal=1e-9, batch_size=1).stopped == "goal"


def test_fit_trains_on_binary_codes(blobs):
    history = bp.fit(bp.MLP([5, 8, 2], "tanh", seed=0), *blobs, code="binary", validation=blobs)
    assert history.validation[-1].accuracy > 0.85


def test_fit_schedule_scales_learning_rate_of_optimizer_instance():
    net = nn.Linear(1, 1, bias=False)
    optimizer = torch.optim.SGD(net.parameters(), 0.5)
    learning_rates = []
    optimizer.register_step_pre_hook(lambda *_: learning_rates.append(optimizer.param_groups[0]["lr"]))
    for schedule in ("cosine", "linear", "step", "exponential", lambda epoch: 1 / (1 + epoch)):
        bp.fit(net, [[1.0]], [1.0], optimizer=optimizer, epochs=2, schedule=schedule)
    assert learning_rates == pytest.approx([0.5, 0.25, 0.5, 0.25, 0.5, 0.05, 0.5, 0.05, 0.5, 0.25])
    assert optimizer.param_groups[0]["lr"] == 0.5


@pytest.mark.parametrize("engine", ["numba", "tensor", "autograd"])
def test_fit_schedule_scales_rprop_steps(engine):
    net = bp.MLP([1, 1], output="linear", init="zeros", bias=False).double()
    bp.fit(net, [[1.0]], [9.0], optimizer="rprop", lr=1, epochs=2, schedule="linear", engine=engine)
    assert net.layers[0].weight.item() == pytest.approx(1 + 0.5 * 1.2)


def test_fit_supports_torch_scheduler_in_callback(blobs):
    net, reference_net = create_network().double(), create_network().double()
    optimizer = bp.Momentum(net.parameters(), lr=0.5)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    bp.fit(net, *blobs, optimizer=optimizer, epochs=4, callbacks=[lambda *_: scheduler.step()])
    bp.fit(reference_net, *blobs, lr=0.5, epochs=4, schedule=lambda epoch: 0.5**epoch)
    torch.testing.assert_close(net.state_dict(), reference_net.state_dict())


class InputScalingMLP(bp.MLP):
    def forward(self, x):
        return super().forward(2 * x)


def test_fit_selects_autograd_for_networks_that_numba_does_not_support(blobs):
    frozen_net = create_network()
    frozen_net.layers[0].requires_grad_(False)
    frozen_weight = frozen_net.layers[0].weight.clone()
    hook_calls = []
    hooked_net = create_network("softmax")
    hooked_net.register_forward_hook(lambda *_: hook_calls.append(1))
    subclass_net = InputScalingMLP([5, 3], output="softmax")

    for net in (frozen_net, hooked_net, subclass_net, bp.MLP([5, 4, 3], nn.GELU()), create_network().bfloat16()):
        assert bp.fit(net, *blobs, epochs=1).engine == "autograd"
        with pytest.raises(bp.InputError, match="numba engine cannot"):
            bp.fit(net, *blobs, engine="numba")
    assert len(hook_calls) >= 2
    assert torch.equal(frozen_net.layers[0].weight, frozen_weight)


@pytest.mark.parametrize("optimizer_class", [torch.optim.LBFGS, torch.optim.AdamW, bp.Momentum])
def test_fit_trains_torch_module_with_optimizer_instance(optimizer_class, blobs):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(5, 3), nn.Softmax(1)).eval()
    optimizer = optimizer_class(net.parameters(), lr=0.05)
    with torch.no_grad():
        history = bp.fit(net, *blobs, optimizer=optimizer, epochs=15, batch_size=None)
    assert history.errors[-1] < 0.8 * history.errors[0]
    assert not net.training


def test_fit_invalidates_pending_backward_pass(blobs):
    net = create_network()
    output = net(blobs[0].float()).sum()
    bp.fit(net, *blobs, epochs=1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        output.backward()


def test_fit_accepts_strided_read_only_inputs_and_does_not_broadcast_targets(blobs):
    inputs = blobs[0]
    targets = inputs.sum(1)
    negative_stride_inputs = inputs.numpy()[:, ::-1].copy()[:, ::-1]
    negative_stride_inputs.flags.writeable = False
    net, reference_net = (bp.MLP([5, 1], output="linear", seed=0) for _ in range(2))
    bp.fit(net, negative_stride_inputs, targets.tolist(), lr=0.01, engine="autograd", epochs=3)
    bp.fit(reference_net, inputs, targets[:, None], lr=0.01, engine="autograd", epochs=3)
    assert_equal_weights(net, reference_net)


class LogitNetwork(nn.Module):
    """Returns logits, although its activation is the last submodule that it registers."""

    def __init__(self):
        super().__init__()
        self.hidden_layer = nn.Linear(5, 4)
        self.output_layer = nn.Linear(4, 3)
        self.hidden_activation = nn.Sigmoid()

    def forward(self, x):
        return self.output_layer(self.hidden_activation(self.hidden_layer(x)))


def test_fit_computes_cross_entropy_from_logits(blobs):
    inputs, labels = blobs
    net = LogitNetwork().double()
    expected_loss = nn.functional.cross_entropy(net(inputs), labels).item()
    assert bp.fit(net, *blobs, loss="cross-entropy", batch_size=None, epochs=1).error == pytest.approx(expected_loss)


@parametrize_engines
def test_fit_huber_loss_matches_torch(engine, blobs):
    inputs = blobs[0]
    targets = inputs[:, :3] ** 2
    net = create_network("linear").double()
    expected_loss = nn.functional.huber_loss(net(inputs), targets, reduction="none", delta=0.7).sum(1).mean()
    gradients = torch.autograd.grad(expected_loss, net.parameters())
    expected_weights = [weight - 0.1 * gradient for weight, gradient in zip(net.parameters(), gradients, strict=True)]
    history = bp.fit(net, inputs, targets, loss="huber:0.7", lr=0.1, batch_size=None, epochs=1, engine=engine)
    assert history.error == pytest.approx(expected_loss.item())
    torch.testing.assert_close(list(net.parameters()), expected_weights)


def test_fit_seed_determines_random_numbers_of_modules(blobs):
    def compute_errors(seed, epoch_limits=(6,)):
        net = nn.Sequential(bp.MLP([5, 8], seed=0), nn.Dropout(0.5), bp.MLP([8, 3], seed=1))
        history = None
        for epochs in epoch_limits:
            torch.rand(epochs)  # advancing the global generator must not affect training
            rng_state = torch.get_rng_state()
            history = bp.fit(net, *blobs, epochs=epochs, seed=seed, shuffle=False, resume=history)
            assert torch.equal(torch.get_rng_state(), rng_state)
        return history.errors

    expected_errors = compute_errors(seed=0)
    assert compute_errors(seed=0) == expected_errors
    assert compute_errors(seed=0, epoch_limits=(2, 6)) == expected_errors
    assert compute_errors(seed=1) != expected_errors


def test_fit_lists_settings_in_signature_and_docstring():
    assert inspect.signature(bp.fit).parameters["momentum"].default == 0.9
    assert "lr: The learning rate" in bp.fit.__doc__


@parametrize_engines
def test_fit_sample_weight_equals_sample_repetition(engine, blobs):
    inputs, labels = blobs
    weights = [0] * 10 + [1] * 40 + [2] * 10
    repeated_rows = torch.cat([torch.arange(10, 60), torch.arange(50, 60)])
    repeated_set = inputs[repeated_rows], labels[repeated_rows]
    options = {"batch_size": None, "reduction": "sum", "error": "sum", "lr": 0.01, "epochs": 3, "engine": engine}
    net, reference_net = create_network().double(), create_network().double()
    history = bp.fit(net, inputs, labels, sample_weight=weights, validation=(inputs, labels, weights), **options)
    reference_history = bp.fit(reference_net, *repeated_set, validation=repeated_set, **options)
    torch.testing.assert_close(net.state_dict(), reference_net.state_dict())
    assert history.errors == pytest.approx(reference_history.errors)
    assert history.validation[-1].error == pytest.approx(reference_history.validation[-1].error)


def test_fit_class_weight_equals_sample_weight(blobs):
    class_weights = torch.tensor([0.5, 1, 3])
    net, reference_net = create_network(), create_network()
    bp.fit(net, *blobs, class_weight=class_weights, epochs=2)
    bp.fit(reference_net, *blobs, sample_weight=class_weights[blobs[1]], epochs=2)
    assert_equal_weights(net, reference_net)


@pytest.mark.parametrize("engine", ["autograd", "tensor", "numba"])
def test_fit_dropout_resumes_exactly_and_is_disabled_after_training(engine, blobs):
    inputs, labels = blobs
    net, resumed_net, other_seed_net = (create_network(dropout=0.5) for _ in range(3))
    options = {"engine": engine, "shuffle": False, "validation": blobs}
    history = bp.fit(net, *blobs, epochs=6, **options)
    partial_history = bp.fit(resumed_net, *blobs, epochs=2, **options)
    bp.fit(resumed_net, *blobs, epochs=6, resume=partial_history, **options)
    assert_equal_weights(resumed_net, net)
    assert bp.fit(other_seed_net, *blobs, epochs=6, seed=1, **options).errors != history.errors

    inference_error = (torch.eye(3)[labels] - net(inputs.float())).square().sum(1).mean().item() / 2
    assert history.validation[-1].error == pytest.approx(inference_error)


class FunctionalDropout(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x, 0.5, self.training)


@pytest.mark.parametrize(
    "create_modules",
    [
        pytest.param(lambda: [create_network(dropout=0.5)], id="nested_mlp"),
        pytest.param(lambda: [nn.Dropout(0.5), create_network()], id="torch_dropout"),
        pytest.param(lambda: [FunctionalDropout(), create_network()], id="functional_dropout"),
        pytest.param(lambda: [nn.BatchNorm1d(5), create_network()], id="batch_norm"),
    ],
)
def test_fit_leaves_mode_dependent_modules_in_evaluation_mode(create_modules, blobs):
    inputs = blobs[0].float()
    net = nn.Sequential(*create_modules())
    bp.fit(net, *blobs, epochs=2)
    assert not any(module.training for module in net.modules())
    torch.testing.assert_close(net(inputs[:10]), net(inputs)[:10])


def test_fit_trains_in_training_mode_and_runs_callbacks_in_evaluation_mode(blobs):
    net = nn.Sequential(create_network(dropout=0.5))
    step_modes, callback_modes = [], []

    def record_step_mode(module, inputs):
        if torch.is_grad_enabled():
            step_modes.append(module.training)

    net.register_forward_pre_hook(record_step_mode)
    bp.fit(net, *blobs, epochs=3, batch_size=None, callbacks=[lambda net, _: callback_modes.append(net.training)])
    assert step_modes == [True] * 3
    assert callback_modes == [False] * 3
