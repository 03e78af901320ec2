"""The same training in other libraries: float32, momentum 0.2, and sigmoid layers unless the workload differs.

Each builder takes a workload and its data, and returns a function that trains for a given number of epochs.
The timing excludes compilation, and includes shuffling only where the library does it itself.
"""

import ctypes
import ctypes.util
import tempfile
import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

LR = 0.05
MOMENTUM = 0.2
ADAM_LR = 0.001

# Enum values from fann_data.h.
FANN_TRAIN_INCREMENTAL = 0
FANN_SIGMOID = 3
FANN_ERRORFUNC_LINEAR = 0

TrainFunction = Callable[[int], object]


class Workload(NamedTuple):
    """A network and its training settings."""

    sizes: tuple[int, ...]
    batch_size: int
    activation: str = "sigmoid"
    output: str = "sigmoid"
    optimizer: str = "momentum"

    def __str__(self) -> str:
        layer_sizes = "-".join(map(str, self.sizes))
        activations = "" if self.activation == self.output == "sigmoid" else f" {self.activation}, {self.output}"
        batching = "online" if self.batch_size == 1 else f"batch {self.batch_size}"
        optimizer = "" if self.optimizer == "momentum" else f", {self.optimizer.title()}"
        return f"{layer_sizes}{activations}, {batching}{optimizer}"

    def generate_data(self, sample_count: int = 2048) -> tuple[np.ndarray, np.ndarray]:
        """Return dense random inputs, and one-hot targets or, for a linear output, random target values."""
        rng = np.random.default_rng(0)
        targets = np.eye(self.sizes[-1], dtype=np.float32)[rng.integers(self.sizes[-1], size=sample_count)]
        inputs = rng.random((sample_count, self.sizes[0]), np.float32)
        if self.output == "linear":
            targets = rng.random(targets.shape, np.float32)
        return inputs, targets


def build_torch_trainer(
    workload: Workload, inputs: np.ndarray, targets: np.ndarray, device: str = "cpu"
) -> TrainFunction:
    """Return a plain PyTorch training loop, with all batches already on `device`."""
    activation_classes = {"sigmoid": torch.nn.Sigmoid, "tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}
    modules = []
    for input_count, output_count in pairwise(workload.sizes):
        modules += [torch.nn.Linear(input_count, output_count), activation_classes[workload.activation]()]
    net = torch.nn.Sequential(*modules[:-1]).to(device)
    is_gpu = device != "cpu"
    optimizer: torch.optim.Optimizer = torch.optim.SGD(net.parameters(), LR, MOMENTUM, fused=is_gpu or None)
    if workload.optimizer == "adam":
        optimizer = torch.optim.Adam(net.parameters(), ADAM_LR, fused=True, capturable=is_gpu)
    input_batches = torch.from_numpy(inputs).to(device).split(workload.batch_size)
    target_batches = torch.from_numpy(targets).to(device).split(workload.batch_size)
    batches = list(zip(input_batches, target_batches, strict=True))

    def train(epochs: int) -> torch.Tensor:
        for batch_inputs, batch_targets in batches * epochs:
            optimizer.zero_grad()
            logits = net(batch_inputs)
            if workload.output == "softmax":
                loss = torch.nn.functional.cross_entropy(logits, batch_targets)
            else:
                outputs = logits if workload.output == "linear" else logits.sigmoid()
                loss = (outputs - batch_targets).square().sum() / (2 * len(batch_inputs))
            loss.backward()
            optimizer.step()
        return loss.detach()

    return train


def build_captured_torch_trainer(workload: Workload, inputs: np.ndarray, targets: np.ndarray) -> TrainFunction:
    """Return the same loop on a GPU, with a fused optimizer and each whole epoch replayed as one CUDA graph."""
    train_eagerly = build_torch_trainer(workload, inputs, targets, "cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        train_eagerly(1)  # warm-up
    with torch.cuda.graph(graph, stream=stream):
        train_eagerly(1)

    def train(epochs: int) -> object:
        for _ in range(epochs):
            graph.replay()
        torch.cuda.synchronize()
        return train_eagerly  # this reference keeps the tensors that the graph uses alive

    return train


def build_sklearn_trainer(workload: Workload, inputs: np.ndarray, targets: np.ndarray) -> TrainFunction:
    """Return a function that fits scikit-learn's MLP, without regularization or early stopping."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    if workload.output == "linear":
        estimator_class, targets = MLPRegressor, targets.squeeze()
    else:
        estimator_class, targets = MLPClassifier, targets.argmax(1)
    solver, lr = ("adam", ADAM_LR) if workload.optimizer == "adam" else ("sgd", LR)

    def train(epochs: int) -> None:
        estimator = estimator_class(
            hidden_layer_sizes=workload.sizes[1:-1],
            activation=workload.activation.replace("sigmoid", "logistic"),
            solver=solver,
            alpha=0,
            nesterovs_momentum=False,
            learning_rate_init=lr,
            momentum=MOMENTUM,
            batch_size=workload.batch_size,
            max_iter=epochs,
            n_iter_no_change=epochs,
        )
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(inputs, targets)

    return train


def build_jax_trainer(
    workload: Workload, inputs: np.ndarray, targets: np.ndarray, network_count: int | None = None
) -> TrainFunction:
    """Return a jitted loop of `lax.scan` over the batches, under `vmap` if `network_count` is given."""
    import jax
    import jax.numpy as jnp

    def compute_loss(weights: Any, x: Any, t: Any) -> Any:
        for w, b in weights[:-1]:
            x = getattr(jax.nn, workload.activation)(x @ w + b)
        w, b = weights[-1]
        v = x @ w + b
        if workload.output == "softmax":
            return -(t * jax.nn.log_softmax(v)).sum() / len(v)
        outputs = v if workload.output == "linear" else jax.nn.sigmoid(v)
        return ((outputs - t) ** 2).sum() / (2 * len(v))

    def run_momentum_step(state: Any, batch: Any) -> Any:
        weights, velocity = state
        loss, gradient = jax.value_and_grad(compute_loss)(weights, *batch)
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v - LR * g, velocity, gradient)
        return (jax.tree.map(jnp.add, weights, velocity), velocity), loss

    def run_adam_step(state: Any, batch: Any) -> Any:
        weights, exp_avg, exp_avg_sq, step_count = state
        loss, gradient = jax.value_and_grad(compute_loss)(weights, *batch)
        exp_avg = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, exp_avg, gradient)
        exp_avg_sq = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, exp_avg_sq, gradient)
        lr = ADAM_LR / (1 - 0.9 ** (step_count + 1))
        scale = 1 / (1 - 0.999 ** (step_count + 1))
        weights = jax.tree.map(lambda w, m, s: w - lr * m / (jnp.sqrt(scale * s) + 1e-8), weights, exp_avg, exp_avg_sq)
        return (weights, exp_avg, exp_avg_sq, step_count + 1), loss

    def run_epochs(weights: Any, batches: Any, epochs: Any) -> Any:
        zeros = jax.tree.map(jnp.zeros_like, weights)
        run_step, state = run_momentum_step, (weights, zeros)
        if workload.optimizer == "adam":
            run_step, state = run_adam_step, (weights, zeros, zeros, jnp.float32(0))
        return jax.lax.fori_loop(0, epochs, lambda _, state: jax.lax.scan(run_step, state, batches)[0], state)

    rng = np.random.default_rng(0)
    leading_shape = (network_count,) if network_count else ()
    weights = []
    for input_count, output_count in pairwise(workload.sizes):
        w = rng.normal(0, input_count**-0.5, (*leading_shape, input_count, output_count))
        weights.append((jnp.asarray(w, "float32"), jnp.zeros((*leading_shape, output_count))))
    batches = tuple(jnp.asarray(array).reshape(-1, workload.batch_size, array.shape[1]) for array in (inputs, targets))
    run_compiled = jax.jit(jax.vmap(run_epochs, (0, None, None)) if network_count else run_epochs)
    return lambda epochs: jax.block_until_ready(run_compiled(weights, batches, epochs))


def build_fann_trainer(workload: Workload, inputs: np.ndarray, targets: np.ndarray) -> TrainFunction | None:
    """Return a trainer that calls Debian's libfann2, or None if it is not installed or does not support `workload`.

    FANN has no mini-batches, softmax or ReLU.
    """
    library_path = ctypes.util.find_library("floatfann")
    if not library_path or workload != Workload(workload.sizes, batch_size=1):
        return None
    fann = ctypes.CDLL(library_path)
    fann.fann_create_standard_array.restype = ctypes.c_void_p
    fann.fann_read_train_from_file.restype = ctypes.c_void_p
    layer_sizes = (ctypes.c_uint * len(workload.sizes))(*workload.sizes)
    net = ctypes.c_void_p(fann.fann_create_standard_array(len(layer_sizes), layer_sizes))
    with tempfile.NamedTemporaryFile() as file:
        header = f"{len(inputs)} {inputs.shape[1]} {targets.shape[1]}"
        np.savetxt(file, np.hstack([inputs, targets]), "%g", header=header, comments="")
        file.flush()
        training_data = ctypes.c_void_p(fann.fann_read_train_from_file(file.name.encode()))
    fann.fann_set_training_algorithm(net, FANN_TRAIN_INCREMENTAL)
    fann.fann_set_activation_function_hidden(net, FANN_SIGMOID)
    fann.fann_set_activation_function_output(net, FANN_SIGMOID)
    fann.fann_set_train_error_function(net, FANN_ERRORFUNC_LINEAR)
    fann.fann_set_learning_rate(net, ctypes.c_float(LR))
    fann.fann_set_learning_momentum(net, ctypes.c_float(MOMENTUM))
    return lambda epochs: [fann.fann_train_epoch(net, training_data) for _ in range(epochs)]


def get_jax_backend() -> str:
    import jax

    return jax.default_backend()
