"""Check each engine against a manual calculation, finite differences, `torch.optim.SGD` and the textbook engine."""

import copy
import math

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import bp_torch as bp
from bp_torch.nn.activations import ELEMENTWISE_ACTIVATIONS

OPTIMIZED_ENGINES = ["autograd", "tensor", "numba"]
ENGINES = ["textbook", *OPTIMIZED_ENGINES]
ACTIVATION_NAMES = [
    f"{activation.name}:0.7" if activation.parameter_name else activation.name for activation in ELEMENTWISE_ACTIVATIONS
]
# `threshold` back-propagates a surrogate derivative.
DIFFERENTIABLE_ACTIVATION_NAMES = [name for name in ACTIVATION_NAMES if name != "threshold"]


def get_weights(net):
    return parameters_to_vector(net.parameters()).detach()


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-9)


def train_on_random_data(sizes, engine, device="cpu", mlp_options=None, **fit_options):
    """Train a seeded float64 MLP on 37 seeded samples, and return its weights and its epoch errors."""
    generator = torch.Generator().manual_seed(0)
    inputs = torch.rand(37, sizes[0], generator=generator)
    labels = torch.randint(sizes[-1], (37,), generator=generator)
    net = bp.MLP(sizes, seed=0, **mlp_options or {}).to(device, torch.float64)
    history = bp.fit(net, inputs, labels, engine=engine, **{"lr": 0.003, "momentum": 0.7, "epochs": 2} | fit_options)
    return get_weights(net).cpu(), torch.tensor(history.errors, dtype=torch.float64)


@pytest.mark.parametrize("engine", ENGINES)
def test_engine_matches_two_manually_computed_steps(engine):
    x, t, eta, alpha = 2.0, 1.0, 0.7, 0.2
    weights = [0.5, -0.2, -0.3, 0.1]
    net = bp.MLP([1, 1, 1]).double()
    vector_to_parameters(torch.tensor(weights, dtype=torch.float64), net.parameters())

    changes = [0.0] * 4
    expected_errors = []
    for _ in range(2):
        w1, b1, w2, b2 = weights
        y = 1 / (1 + math.exp(-(w1 * x + b1)))
        o = 1 / (1 + math.exp(-(w2 * y + b2)))
        output_delta = (t - o) * o * (1 - o)
        hidden_delta = y * (1 - y) * output_delta * w2
        negative_gradient = [hidden_delta * x, hidden_delta, output_delta * y, output_delta]
        changes = [eta * term + alpha * change for term, change in zip(negative_gradient, changes, strict=True)]
        weights = [weight + change for weight, change in zip(weights, changes, strict=True)]
        expected_errors.append((t - o) ** 2 / 2)

    history = bp.fit(net, [[x]], [t], lr=eta, momentum=alpha, epochs=2, engine=engine)
    assert history.engine == engine
    assert get_weights(net).tolist() == pytest.approx(weights, abs=1e-12)
    assert history.errors == pytest.approx(expected_errors, abs=1e-12)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("hidden_activation", "output_activation", "loss"),
    [(name, name, "squared") for name in DIFFERENTIABLE_ACTIVATION_NAMES]
    + [("tanh", "softmax", "squared")]
    + [("tanh", name, "cross-entropy") for name in ("softmax", "sigmoid:2", "linear")],
)
def test_engine_gradient_matches_finite_differences(engine, hidden_activation, output_activation, loss, blobs):
    inputs, labels = blobs
    x = inputs[:7] / 3
    t = torch.eye(3).double()[labels[:7]]
    net = bp.MLP([5, 4, 3, 3], hidden_activation, output_activation, init=0.6, seed=1).double()
    reference_net = copy.deepcopy(net)
    initial_weights = get_weights(net)

    def compute_error(perturbation):
        vector_to_parameters(initial_weights + perturbation, reference_net.parameters())
        o = reference_net(x)
        if loss == "squared":
            return ((t - o) ** 2).sum().item() / 2
        if output_activation.startswith("sigmoid"):
            return -(t * o.log() + (1 - t) * (1 - o).log()).sum().item()
        probabilities = o.softmax(1) if output_activation == "linear" else o
        return -(t * probabilities.log()).sum().item()

    step_size = 1e-4
    expected_gradient = []
    for perturbation in step_size * torch.eye(len(initial_weights)).double():  # the five-point central difference
        inner_difference = compute_error(perturbation) - compute_error(-perturbation)
        outer_difference = compute_error(2 * perturbation) - compute_error(-2 * perturbation)
        expected_gradient.append((8 * inner_difference - outer_difference) / (12 * step_size))

    history = bp.fit(net, x, t, lr=1, batch_size=None, reduction="sum", error="sum", loss=loss, epochs=1, engine=engine)
    actual_gradient = initial_weights - get_weights(net)
    assert actual_gradient.abs().max() > 1e-3
    assert_close(actual_gradient, torch.tensor(expected_gradient, dtype=torch.float64))
    assert history.errors == pytest.approx([compute_error(0)], abs=1e-9)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("activation", DIFFERENTIABLE_ACTIVATION_NAMES)
@pytest.mark.parametrize("batch_size", [1, 25])
def test_engine_matches_torch_sgd(engine, activation, batch_size, blobs):
    inputs, labels = blobs
    net = bp.MLP([5, 6, 3], activation, "softmax", seed=0).double()
    reference_net = copy.deepcopy(net)
    hyperparameters = {"lr": 0.02, "momentum": 0.6, "weight_decay": 0.01}
    optimizer = torch.optim.SGD(reference_net.parameters(), **hyperparameters)
    for indices in torch.arange(len(inputs)).split(batch_size):
        optimizer.zero_grad()
        nn.functional.cross_entropy(reference_net.logits(inputs[indices]), labels[indices]).backward()
        optimizer.step()
    bp.fit(net, inputs, labels, **hyperparameters, batch_size=batch_size, epochs=1, shuffle=False, engine=engine)
    assert_close(get_weights(net), get_weights(reference_net))


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([1, 2, 3, 15, 16, 17, 33]), min_size=2, max_size=4),  # around the SIMD width of 16
    st.fixed_dictionaries(
        {
            "activation": st.sampled_from(ACTIVATION_NAMES),
            "output": st.sampled_from([*ACTIVATION_NAMES, "softmax"]),
            "bias": st.booleans(),
        }
    ),
    st.fixed_dictionaries(
        {
            "batch_size": st.sampled_from([1, 2, 5, 36, None]),
            "reduction": st.sampled_from(["mean", "sum"]),
            "error": st.sampled_from(["mean", "sum", "max", "rms"]),
            "weight_decay": st.sampled_from([0, 0.1]),
            "l1": st.sampled_from([0, 0.01]),
            "class_weight": st.sampled_from([None, "balanced"]),
            "schedule": st.sampled_from([None, "cosine"]),
        }
    ),
)
def test_engines_match_textbook_on_boundary_layer_sizes(sizes, mlp_options, fit_options):
    assume(sizes[-1] > 1 or mlp_options["output"] != "softmax")
    fit_options = fit_options | {"loss": "squared" if sizes[-1] == 1 else None}
    expected = train_on_random_data(sizes, "textbook", mlp_options=mlp_options, **fit_options)
    for engine in OPTIMIZED_ENGINES:
        assert_close(train_on_random_data(sizes, engine, mlp_options=mlp_options, **fit_options), expected)


@pytest.mark.parametrize("engine", OPTIMIZED_ENGINES)
@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "gaussian", "softmax"])
def test_engine_matches_textbook_on_extreme_inputs(engine, activation):
    inputs = torch.tensor([[1e4], [-1e4], [90.0], [-90.0], [0.0]])  # float32 `exp` overflows above 88.7

    def fit_one_epoch(engine):
        net = bp.MLP([1, 2], output=activation, seed=0)
        return bp.fit(net, inputs, [0, 1, 0, 1, 0], lr=0, epochs=1, engine=engine)

    history = fit_one_epoch(engine)
    assert history.engine == engine
    assert math.isfinite(history.errors[0])
    assert history.errors == pytest.approx(fit_one_epoch("textbook").errors, rel=1e-5)


@pytest.mark.parametrize(
    ("engine", "dropout", "fit_options", "message"),
    [
        ("textbook", 0, {"optimizer": "adam"}, "the optimizer is adam, expected momentum"),
        ("textbook", 0.25, {}, "dropout=0.25, expected 0"),
        ("jacobian", 0, {}, "the optimizer is momentum, expected lm"),
        ("jacobian", 0, {"optimizer": "lm", "loss": "huber"}, "loss is Huber, expected the squared error"),
        ("autograd", 0, {"optimizer": "lm"}, "optimizer=lm needs the Jacobian"),
    ],
)
def test_engine_reports_unsupported_setting(engine, dropout, fit_options, message, blobs):
    with pytest.raises(bp.InputError, match=message):
        bp.fit(bp.MLP([5, 4, 3], dropout=dropout), *blobs, engine=engine, **fit_options)


@pytest.mark.gpu
@pytest.mark.filterwarnings("error")  # falling back to the `tensor` engine emits a warning
@pytest.mark.parametrize("engine", ["auto", "textbook", "tensor", "autograd"])
@pytest.mark.parametrize(("sizes", "batch_size"), [([64, 30, 10], 1), ([9, 8, 7, 3], 1), ([64, 30, 10], 16)])
def test_engine_on_cuda_matches_cpu(engine, sizes, batch_size):
    options = {"batch_size": batch_size, "schedule": "cosine", "weight_decay": 0.01, "epochs": 3}
    expected = train_on_random_data(sizes, "textbook", **options)
    assert_close(train_on_random_data(sizes, engine, device="cuda", **options), expected)


@pytest.mark.gpu
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("optimizer", ["adamw", "rprop"])
def test_engine_on_cuda_matches_cpu_with_adaptive_rules_and_dropout(optimizer):
    options = {
        "optimizer": optimizer,
        "momentum": 0.9,
        "batch_size": 16,
        "weight_decay": 0.01,
        "mlp_options": {"dropout": 0.2},
    }
    expected = train_on_random_data([9, 8, 3], "autograd", **options)
    assert_close(train_on_random_data([9, 8, 3], "auto", device="cuda", **options), expected)
