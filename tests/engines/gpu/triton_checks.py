"""Checks that test_triton.py runs in subprocesses, because Triton reads TRITON_INTERPRET when it is imported."""

import re
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from itertools import cycle
from unittest.mock import Mock, patch

import numpy as np
import torch

import bp_torch as bp
from bp_torch.engines import selection
from bp_torch.engines.base import REDUCTIONS, Algorithm, Plan, Samples
from bp_torch.engines.gpu import fused
from bp_torch.engines.gpu.fused import FusedEngine
from bp_torch.engines.gpu.online import TritonEngine
from bp_torch.nn.activations import ELEMENTWISE_ACTIVATIONS
from bp_torch.nn.losses import create_loss
from bp_torch.optim.rules import ELEMENTWISE_RULES, RULES

ACTIVATION_NAMES = [f"{each.name}:1.3" if each.parameter_name else each.name for each in ELEMENTWISE_ACTIVATIONS]
RULE_NAMES = [rule.name for rule in ELEMENTWISE_RULES]
SIZES = [[1, 1, 1], [5, 3, 2], [17, 9, 5], [3, 33, 4], [8, 16, 8], [2, 2, 1], [64, 30, 10]]
# Each case is the layer sizes, the hidden activation, the output activation and options for `fit`.
CASES = [(sizes, name, name, {}) for sizes, name in zip(cycle(SIZES), ACTIVATION_NAMES)] + [
    ([7, 5, 3], "relu", "softmax", {"error": "max", "class_weight": [1.0, 2.0, 0.5]}),
    ([7, 5, 3], "tanh", "softmax", {"loss": "squared", "error": "rms", "schedule": "cosine"}),
    ([7, 5, 3], "tanh", "sigmoid:2", {"loss": "cross-entropy", "error": "sum", "weight_decay": 0.01, "l1": 0.001}),
    ([7, 5, 3], "tanh", "linear", {"loss": "cross-entropy"}),
    ([7, 5, 3], "tanh", "linear", {"loss": "huber:0.3", "sample_weight": [1.0, 2, 0, 0.5, 1, 3]}),
]
FUSED_CASES = [
    *CASES,
    ([70, 35, 5, 3], "relu", "softmax", {"batch_size": 70, "reduction": "sum", "weight_decay": 0.1}),  # several tiles
    ([4, 2], "tanh", "tanh", {}),  # no hidden layer
    ([7, 9, 5, 3], ["tanh", "sigmoid"], "softmax", {"dropout": 0.3}),
    ([5, 130, 70, 3], "tanh", "softmax", {"dropout": 0.3}),  # the second layer is too large for the per-sample kernel
    ([3, 4, 5, 4, 3, 4, 2], "tanh", "linear", {}),  # more layers than one kernel takes
]


def create_samples(sizes, sample_count, seed):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.rand(sample_count, sizes[0], generator=generator)
    return inputs, torch.randint(max(sizes[-1], 2), (sample_count,), generator=generator)


def skip_self_test():
    """In the interpreter the self-test takes several times as long as a case, so only the first study runs it."""
    return patch.object(selection, "run_self_test", return_value=True)


def check_online_engine(device):
    """Compare `triton` with `textbook` on each case, and with `tensor` on a study."""
    for index, (sizes, hidden, output, options) in enumerate(CASES):
        x, t = create_samples(sizes, 6, seed=index)
        results = []
        for engine in ("triton", "textbook"):
            net = bp.MLP(sizes, hidden, output, bias=index % 4 != 3, init="small", seed=index).double().to(device)
            history = bp.fit(net, x, t, lr=0.05, batch_size=1, epochs=2, engine=engine, **options)
            assert history.engine == engine
            results.append([*net.parameters(), torch.tensor(history.errors, dtype=torch.float64)])
        torch.testing.assert_close(*results, rtol=0, atol=1e-9)

    # Several networks in one launch, which stop at different epochs.
    x, t = torch.eye(3, dtype=torch.float64, device=device), torch.arange(3)
    options = {"hidden": 3, "lr": [0.5, 4.0], "goal": [0.0, 0.37], "seeds": 2, "batch_size": 1, "epochs": 5}
    actual, expected = (bp.study(x, t, engine=engine, **options) for engine in ("triton", "tensor"))
    assert actual.table["epochs"].nunique() > 1
    torch.testing.assert_close(list(actual.curves), list(expected.curves), rtol=0, atol=1e-9)
    torch.testing.assert_close(*([net.state_dict() for net in study.networks] for study in (actual, expected)))


def check_fused_engine(device):
    """Compare `fused` with `tensor` on each case, cycling through the update rules, and on studies."""
    for index, (sizes, hidden, output, options) in enumerate(FUSED_CASES):
        x, t = create_samples(sizes, 75 if "batch_size" in options else 6, seed=index)
        options = {"batch_size": 4, "optimizer": RULE_NAMES[index % len(RULE_NAMES)]} | options
        network_options = {"bias": index % 4 != 3, "dropout": options.pop("dropout", 0.0), "init": "small"}
        results = []
        for engine in ("fused", "tensor"):
            net = bp.MLP(sizes, hidden, output, seed=index, **network_options).to(device)
            with nullcontext() if device == "cuda" else skip_self_test():
                history = bp.fit(net, x, t, lr=0.01, epochs=1, engine=engine, **options)
            assert history.engine == engine
            results.append([*net.parameters(), torch.tensor(history.errors)])
        torch.testing.assert_close(*results, rtol=1e-4, atol=2e-5, msg=lambda text, n=index: f"case {n}: {text}")

    x, t = torch.eye(3, device=device), torch.arange(3)
    for options in (
        {"hidden": 3, "lr": [0.5, 4.0], "goal": [0.0, 0.37], "epochs": 3},
        {"hidden": "130x70", "dropout": 0.3, "epochs": 2},  # launches all five kernels
    ):
        with skip_self_test() if "dropout" in options and device == "cpu" else nullcontext():
            studies = [bp.study(x, t, seeds=2, batch_size=2, engine=name, **options) for name in ("fused", "tensor")]
        torch.testing.assert_close(*(list(study.curves) for study in studies), rtol=0, atol=1e-5)


def compile_kernels(target, engine_class, net, loss="squared", rule="momentum", batch_size=1, decay=0.0, **options):
    """Return the kernels that one step of the engine launches, compiled for `target` and not run.

    `target` is an NVIDIA compute capability, such as 90, or the name of an AMD architecture.
    """
    import triton
    from triton.backends.compiler import GPUTarget

    is_amd = isinstance(target, str)
    gpu_target = GPUTarget("hip", target, 64) if is_amd else GPUTarget("cuda", target, 32)
    kernels, run = [], triton.JITFunction.run
    triton.runtime.driver.set_active(Mock(get_current_device=lambda: target, get_current_target=lambda: gpu_target))

    def compile_only(self, *arguments, warmup, **keywords):
        kernels.append(run(self, *arguments, warmup=True, **keywords | options))

    loss = create_loss(loss, net.layers[-1].activation)
    algorithm = Algorithm(loss, RULES[rule], batch_size, False, REDUCTIONS["rms" if decay else "mean"])
    x, t = (torch.zeros(batch_size, size, dtype=net.layers[0].weight.dtype) for size in (net.sizes[0], net.sizes[-1]))
    samples = Samples(x, torch.arange(batch_size), t, x[:, 0].clone(), has_classes=False)
    plan = Plan.from_shared_settings(np.zeros((1, 1, batch_size), np.int32), np.ones(1), weight_decay=decay)
    with (
        patch.object(triton.JITFunction, "run", compile_only),
        patch.object(fused, "supports_dependent_launch", lambda device: target == 90),
        patch.object(torch.version, "hip", "7.0" if is_amd else None),
    ):
        engine = engine_class(net, algorithm)
        engine.run(engine.create_state(net), samples, plan)
    return kernels


def count_spilled_bytes(kernel):
    import triton

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return int(re.search(r"STACK:(\d+)", usage)[1])


def may_fuse_products(kernel):
    """Return whether it has a multiply-add, or a product with no rounding mode, which the assembler may fuse."""
    return bool(re.search(r"\b(fma\.rn|mul)\.f32", kernel.asm["ptx"]))


def check_online_compilation():
    for capability in (80, 90):
        (kernel,) = compile_kernels(capability, TritonEngine, bp.MLP([64, 30, 10]))
        assert count_spilled_bytes(kernel) == 0
        assert not may_fuse_products(kernel)
    assert may_fuse_products(*compile_kernels(90, TritonEngine, bp.MLP([64, 30, 10]), enable_fp_fusion=True))

    for index, (_, hidden, output, options) in enumerate(CASES):  # the interpreter accepts code that may not compile
        net = bp.MLP([5, 3, 2], hidden, output, bias=index % 3 > 0).to(torch.float64 if index % 2 else torch.float32)
        loss = options.get("loss", "cross-entropy" if output == "softmax" else "squared")
        assert compile_kernels(90, TritonEngine, net, loss, decay=0.1 * (index > 7))


def check_fused_compilation():
    net = bp.MLP([784, 512, 10], "relu", "softmax")
    for rule in RULE_NAMES:
        kernels = compile_kernels(90, FusedEngine, net, "cross-entropy", rule, 64)
        assert len(kernels) == 3
        assert max(map(count_spilled_bytes, kernels)) <= 16
    assert len(compile_kernels(90, FusedEngine, bp.MLP([100, 128, 64, 1], dropout=0.2), batch_size=64)) == 3

    wide_net = bp.MLP([32, 256, 256, 10], dropout=0.2)
    for target in (80, 90, "gfx942"):
        assert len(compile_kernels(target, FusedEngine, wide_net, batch_size=32)) == 5


if __name__ == "__main__":
    check_name, *arguments = sys.argv[1:]
    globals()[check_name](*arguments)
