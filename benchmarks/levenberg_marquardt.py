"""Compare Levenberg-Marquardt with other implementations, in float64: python benchmarks/levenberg_marquardt.py"""

import copy
import time
from collections.abc import Callable

import numpy as np
import torch
import torch_levenberg_marquardt as tlm
from measure import measure_seconds, print_header, print_row
from scipy.optimize import least_squares
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import bp_torch as bp

# Each workload is the layer sizes and a sample count.
WORKLOADS = [((1, 10, 1), 200), ((2, 20, 1), 500), ((4, 10, 3), 1000), ((8, 20, 1), 2000), ((8, 40, 1), 5000)]
TIMED_ITERATIONS = 40
CURVE_FIT_ITERATIONS = 300
# Each entry is the lower and upper bound of x, and the function.
TARGET_FUNCTIONS: dict[str, tuple[float, float, Callable[[Tensor], Tensor]]] = {
    "exp(−0.3x)·sin 2x": (0, 10, lambda x: (-0.3 * x).exp() * (2 * x).sin()),
    "sin x / x": (-8, 8, lambda x: (x / np.pi).sinc()),
    "1 / (1 + 25x²)": (-1, 1, lambda x: 1 / (1 + 25 * x**2)),
    "x³ − x": (-2, 2, lambda x: x**3 - x),
    "sin 3x": (-np.pi, np.pi, lambda x: (3 * x).sin()),
    "sin 12x²": (0, 1, lambda x: (12 * x**2).sin()),
}
SEEDS = range(9)


def measure_bp_torch_iteration(net: bp.MLP, x: Tensor, t: Tensor) -> float:
    """Return the seconds of a whole `fit` call divided by its iteration count."""
    net = copy.deepcopy(net)
    start_time = time.perf_counter()
    history = bp.fit(net, x, t, optimizer="lm", epochs=TIMED_ITERATIONS)
    return (time.perf_counter() - start_time) / history.epochs


def measure_baseline_iteration(net: bp.MLP, x: Tensor, t: Tensor, solver: str) -> float:
    """Return the mean seconds per iteration of `torch-levenberg-marquardt`, from the weights of `net`."""
    input_count, hidden_count, output_count = net.sizes
    model = nn.Sequential(nn.Linear(input_count, hidden_count), nn.Tanh(), nn.Linear(hidden_count, output_count))
    vector_to_parameters(parameters_to_vector(net.parameters()).detach(), model.double().parameters())
    module = tlm.training.LevenbergMarquardtModule(model, tlm.loss.MSELoss(), solve_method=solver)
    return sum(measure_seconds(module.training_step, x, t) for _ in range(TIMED_ITERATIONS)) / TIMED_ITERATIONS


def benchmark_iterations() -> None:
    baseline_columns = ["Baseline with QR, ms", "Speedup", "With Cholesky, ms", "Speedup"]
    print_header("Network", "Weights", "Samples", "bp_torch, ms", *baseline_columns)
    for sizes, sample_count in WORKLOADS:
        generator = torch.Generator().manual_seed(0)
        x = 2 * torch.rand(sample_count, sizes[0], generator=generator).double() - 1
        t = (3 * x @ torch.randn(sizes[0], sizes[-1], generator=generator).double()).sin() * x[:, :1]
        net = bp.MLP(sizes, "tanh", "linear", init="nguyen-widrow", seed=0).double()
        timings = []
        for _ in range(4):
            bp_torch_seconds = measure_bp_torch_iteration(net, x, t)
            baseline_seconds = [measure_baseline_iteration(net, x, t, solver) for solver in ("qr", "cholesky")]
            timings.append([bp_torch_seconds, *baseline_seconds])
        bp_torch_ms, qr_ms, cholesky_ms = 1e3 * np.min(timings, axis=0)
        weight_count = sum(parameter.numel() for parameter in net.parameters())
        baseline_cells = [qr_ms, f"{qr_ms / bp_torch_ms:.1f}×", cholesky_ms, f"{cholesky_ms / bp_torch_ms:.1f}×"]
        print_row(["-".join(map(str, sizes)), weight_count, sample_count, bp_torch_ms, *baseline_cells])


def fit_with_scipy(initial_weights: np.ndarray, x: np.ndarray, t: np.ndarray, method: str) -> float:
    """Fit a 1-H-1 tanh network with an analytic Jacobian, and return its RMSE."""

    def compute_residuals(weights: np.ndarray) -> np.ndarray:
        w1, b1, w2 = weights[:-1].reshape(3, -1)
        return np.tanh(x * w1 + b1) @ w2 + weights[-1] - t

    def compute_jacobian(weights: np.ndarray) -> np.ndarray:
        w1, b1, w2 = weights[:-1].reshape(3, -1)
        y = np.tanh(x * w1 + b1)
        delta = (1 - y * y) * w2
        return np.hstack([delta * x, delta, y, np.ones_like(x)])

    limits = {"max_nfev": CURVE_FIT_ITERATIONS, "ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}
    result = least_squares(compute_residuals, initial_weights, compute_jacobian, method=method, **limits)
    return float(np.sqrt(np.mean(result.fun**2)))


def benchmark_curve_fits() -> None:
    print_header("Curve", "RMSE", "ms", "SciPy `lm`: RMSE", "ms", "SciPy `trf`: RMSE", "ms")
    for name, (low, high, function) in TARGET_FUNCTIONS.items():
        x = torch.linspace(low, high, 200, dtype=torch.float64)[:, None]
        t = function(x)
        results = []
        for seed in SEEDS:
            net = bp.MLP([1, 12, 1], "tanh", "linear", seed=seed).double()
            initial_weights = bp.fit(net, x, t, optimizer="lm", epochs=0).progress.state["weights"][0].numpy()
            start_time = time.perf_counter()
            history = bp.fit(net, x, t, optimizer="lm", epochs=CURVE_FIT_ITERATIONS)
            cells = [(2 * history.error) ** 0.5, 1e3 * (time.perf_counter() - start_time)]
            for method in ("lm", "trf"):
                start_time = time.perf_counter()
                rmse = fit_with_scipy(initial_weights, x.numpy(), t.numpy()[:, 0], method)
                cells += [rmse, 1e3 * (time.perf_counter() - start_time)]
            results.append(cells)
        print_row([f"{name}, {low:.3g} to {high:.3g}", *np.median(results, axis=0).tolist()])


if __name__ == "__main__":
    benchmark_iterations()
    benchmark_curve_fits()
