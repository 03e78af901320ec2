"""The first-use self-test: a Triton engine must match the `tensor` engine on this machine before it is used."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bp_torch.devices import disable_autocast
from bp_torch.engines.base import Algorithm, Plan, Samples
from bp_torch.engines.gpu.launching import get_dot_precision
from bp_torch.engines.stack import StackEngine
from bp_torch.engines.tensor import TensorEngine

# Relative to the change in training. A faulty kernel exceeds it, whereas rounding flips only a few of Rprop's signs.
CHANGE_TOLERANCE = 0.1
ROUNDING_TOLERANCE = 1e-6  # relative to the values themselves
SAMPLE_COUNT = 5

passed_cases: set[str] = set()
disabled_engines: set[type] = set()


@disable_autocast()
def run_self_test(engine_class: Any, net: nn.Module, algorithm: Algorithm, network_count: int) -> bool:
    """Return whether the engine works for this architecture. After one failure and one warning it stays disabled."""
    if engine_class in disabled_engines:
        return False
    engine, parameter = engine_class(net, algorithm), next(net.parameters())
    network_count = min(network_count, 2)  # kernels are compiled separately for one network and for several
    log_sizes = [(size - 1).bit_length() for size in engine.sizes]  # so that a growing network is not tested each time
    architecture = f"{log_sizes} {engine.activations} {engine.has_biases} {engine.dropout} {network_count}"
    case = f"{engine_class} {architecture} {algorithm} {parameter.device} {parameter.dtype} {get_dot_precision()}"
    if case not in passed_cases:
        try:
            _compare_engines(engine, TensorEngine(net, algorithm), network_count, parameter)
        except Exception as error:  # no Triton, no C compiler, an old driver and a wrong result share one fallback
            disable_engine(engine_class, "the Triton kernel", error, "the slower tensor engine is used")
            return False
        passed_cases.add(case)
    return True


def disable_engine(engine_class: type, component: str, error: Exception, fallback: str) -> None:
    """Disable the engine for the rest of the process, and warn that `component` failed."""
    disabled_engines.add(engine_class)
    first_line = str(error).strip().partition("\n")[0]
    cause = f"{type(error).__name__}: {first_line[:200]}"
    warnings.warn(f"{component} failed ({cause}); {fallback}", stacklevel=3)


def assert_close(name: str, actual: Tensor, expected: Tensor, initial: Tensor | float = 0.0) -> None:
    """Raise `ArithmeticError` unless both tensors changed alike from `initial`, wherever `expected` is finite."""

    def compute_norm(values: Tensor) -> Tensor:
        return torch.where(expected.isfinite(), values, 0).double().norm()

    error = compute_norm(actual - expected)
    tolerance = CHANGE_TOLERANCE * compute_norm(expected - initial) + ROUNDING_TOLERANCE * compute_norm(expected)
    if not error <= tolerance:
        raise ArithmeticError(f"{name} differ from the reference: error {error:.3g} exceeds tolerance {tolerance:.3g}")


def _compare_engines(engine: StackEngine, reference: TensorEngine, network_count: int, parameter: Tensor) -> None:
    """Train random networks for two short epochs, with and without weight decay; raise if the engines differ."""
    generator, sizes, batch_size = torch.Generator().manual_seed(0), engine.sizes, engine.algorithm.batch_size

    def draw_uniform(*shape: int) -> Tensor:
        return (torch.rand(shape, generator=generator, device="cpu") - 0.5).to(parameter)

    initial = engine.create_state_from_weights(draw_uniform(network_count, sum(engine.parameter_sizes)))
    for layer in engine.split_layers(initial["weights"]):
        layer.W.mul_(3 / layer.W.shape[2] ** 0.5)  # keeps the activations' scale from layer to layer
    samples = Samples(
        inputs=draw_uniform(SAMPLE_COUNT, sizes[0]),
        labels=torch.arange(SAMPLE_COUNT, device=parameter.device),
        targets=(5 * draw_uniform(SAMPLE_COUNT, sizes[-1])).softmax(1),
        weights=draw_uniform(SAMPLE_COUNT) + 1,
        has_classes=False,
    )
    orders = np.random.default_rng(0).integers(SAMPLE_COUNT, size=(network_count, 2, batch_size + 3), dtype=np.int32)
    lr = 0.2 / max(sizes) / (batch_size if engine.algorithm.sum_gradients else 1)
    plan = Plan.from_shared_settings(orders, np.array([1.0, 0.5]))
    factors = np.array([1, 0.5])[:network_count]  # the networks' hyperparameters differ
    plan = plan._replace(lr=lr * factors, momentum=0.5 * factors)
    for weight_decay in (0 * factors, factors):
        plan = plan._replace(weight_decay=weight_decay)
        actual, expected = engine.run(initial, samples, plan), reference.run(initial, samples, plan)
        assert_close("errors", torch.as_tensor(actual.errors), torch.as_tensor(expected.errors))
        assert_close("step counts", actual.state["step"], expected.state["step"])
        for name in ("weights", *engine.rule.State._fields):
            # W1, b1, W2… are compared separately, since the last layer's large changes would hide the others'.
            states = (actual.state, expected.state, initial)
            for tensors in zip(*(state[name].split(engine.parameter_sizes, dim=1) for state in states), strict=True):
                assert_close(name, *tensors)
