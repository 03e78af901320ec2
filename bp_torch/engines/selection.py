"""Engine selection: the one that is named, or the fastest one that supports the network and the algorithm."""

from pkgutil import resolve_name

from torch import nn

from bp_torch.devices import is_cuda_like
from bp_torch.engines.base import Algorithm, Engine
from bp_torch.engines.gpu.fused import FusedEngine
from bp_torch.engines.gpu.graph import GraphEngine
from bp_torch.engines.gpu.online import TritonEngine
from bp_torch.engines.gpu.self_test import run_self_test
from bp_torch.engines.tensor import TensorEngine
from bp_torch.errors import InputError, require, validate_choice

# Fastest first. Each is imported on demand, because Numba is slow to load.
ENGINES = {
    "numba": "bp_torch.engines.cpu.engine:NumbaEngine",
    "triton": "bp_torch.engines.gpu.online:TritonEngine",
    "fused": "bp_torch.engines.gpu.fused:FusedEngine",
    "tensor": "bp_torch.engines.tensor:TensorEngine",
    "autograd": "bp_torch.engines.autograd:AutogradEngine",
    "jacobian": "bp_torch.engines.least_squares.engine:JacobianEngine",
    "textbook": "bp_torch.engines.textbook:TextbookEngine",
}


def select_engine_class(name: str, net: nn.Module, algorithm: Algorithm) -> type[Engine]:
    validate_choice("engine", name, ("auto", *ENGINES))
    if name == "auto":
        reasons = {}
        for candidate, path in ENGINES.items():
            reasons[candidate] = resolve_name(path).get_unsupported_reason(net, algorithm)
            if reasons[candidate] is None:
                return resolve_name(path)
        # `autograd` supports everything except Levenberg-Marquardt.
        raise InputError(
            f"lm cannot train this network, as {reasons['jacobian']}; change that, or use adam as the optimizer"
        )
    engine_class = resolve_name(ENGINES[name])
    reason = engine_class.get_unsupported_reason(net, algorithm)
    require(not reason, f"the {name} engine cannot train this network, as {reason}; leave the engine at auto")
    return engine_class


def create_engine(name: str, net: nn.Module, algorithm: Algorithm, network_count: int = 1) -> Engine:
    """Create the engine for `network_count` networks with the architecture of `net`, on its device."""
    engine_class = select_engine_class(name, net, algorithm)
    uses_triton = issubclass(engine_class, TritonEngine | FusedEngine)
    if uses_triton and not run_self_test(engine_class, net, algorithm, network_count):
        engine_class = TensorEngine
    engine = engine_class(net, algorithm)
    if isinstance(engine, TensorEngine) and algorithm.use_graphs and is_cuda_like(next(net.parameters()).device):
        return GraphEngine(net, engine)
    return engine
