"""A simulated GPU. Its tensors claim the `meta` device but hold real values, and its graphs record and replay."""

from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from bp_torch import devices
from bp_torch.engines.gpu import graph, self_test

aten, DEVICE, CPU = torch.ops.aten, torch.device("meta"), torch.device("cpu")
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
OPS_WITH_CPU_INDICES = (
    aten.index.Tensor,
    aten.index_put_.default,
    aten._index_put_impl_.default,
    aten.index_put.default,
)


class SimulatedTensor(torch.Tensor):
    is_meta = False
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        with torch.inference_mode(values.is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        tensor.cpu_values = values
        return tensor

    def __repr__(self):
        return f"SimulatedTensor({self.cpu_values})"

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy.__dict__ = self.__dict__ | {"cpu_values": copy.cpu_values}
        return copy

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise AssertionError(f"{func} ran on a thread that does not see the simulated device")


class SimulatedDeviceMode(TorchDispatchMode):
    """Rejects the operations that CUDA rejects, and counts "launches", "syncs" and the "kernels" in graphs."""

    def __init__(self, has_float64=True):
        super().__init__()
        self.counts, self.recording = Counter(), None
        self.has_float64 = has_float64

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func.namespace == "aten" and func.has_kernel_for_dispatch_key(COMPOSITE):  # not decomposed in inference mode
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        tensors = [tensor for tensor in tree_leaves((args, kwargs)) if isinstance(tensor, torch.Tensor)]
        from_device = any(isinstance(tensor, SimulatedTensor) for tensor in tensors)
        to_device = kwargs["device"] == DEVICE if kwargs.get("device") else from_device
        if not (from_device or to_device):
            return func(*args, **kwargs)

        mixes_devices = any(not isinstance(tensor, SimulatedTensor) and tensor.ndim for tensor in tensors)
        is_transfer = func is aten._to_copy.default and from_device != to_device
        if mixes_devices and from_device:
            is_transfer = func is aten.copy_.default or (
                func in OPS_WITH_CPU_INDICES and isinstance(args[0], SimulatedTensor)
            )
            assert is_transfer or "ctc_loss" in func.__name__, f"{func} mixes devices"
        is_masked = func in OPS_WITH_CPU_INDICES and any(i is not None and i.dtype == torch.bool for i in args[1])
        reads_values = is_masked or func in (aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default)
        assert self.recording is None or not (reads_values or is_transfer), f"{func} cannot be captured"
        self.counts["syncs"] += reads_values or (is_transfer and not kwargs.get("non_blocking"))

        if kwargs.get("device"):
            kwargs["device"] = CPU
        cpu_args, cpu_kwargs = tree_map_only(SimulatedTensor, lambda tensor: tensor.cpu_values, (args, kwargs))
        result = func(*cpu_args, **cpu_kwargs)
        if not self.has_float64:
            self.reject_float64(func, result, from_device, to_device)
        is_kernel = not (func.is_view or "empty" in func.__name__ or func is aten._unsafe_view.default)
        if self.recording is None:
            self.counts["launches"] += is_kernel
        elif is_kernel:
            self.recording.append((func, cpu_args, cpu_kwargs, result))
        if func._schema.is_mutable and not isinstance(args[0], list):
            return return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, SimulatedTensor, result))
        return tree_map_only(torch.Tensor, SimulatedTensor, result) if to_device else result

    @staticmethod
    def reject_float64(func, result, from_device, to_device):
        """Raise as MPS does. A conversion to float64 is rejected even as part of a copy to the CPU."""
        is_copy_from_device = func is aten._to_copy.default and from_device
        dtypes = [tensor.dtype for tensor in tree_leaves(result) if isinstance(tensor, torch.Tensor)]
        if (to_device or is_copy_from_device) and torch.float64 in dtypes:
            raise TypeError(f"{func}: the MPS framework doesn't support float64")

    def capture_graph(self, function, warm_up, device):
        """Record the operations. Unlike a real capture this also runs them, so it rolls their writes back."""
        warm_up()
        self.recording = operations = []
        with _RollbackMode():
            try:
                function()
            finally:
                self.recording = None
        self.counts["kernels"] += len(operations)
        self.counts["graphs"] += 1

        def replay():
            self.counts["launches"] += 1
            with torch.no_grad():
                for func, args, kwargs, result in operations:
                    for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                        old.copy_(new)

        return replay


class _RollbackMode(TorchDispatchMode):
    """Restores on exit the tensors that were modified in place."""

    def __init__(self):
        super().__init__()
        self.snapshots = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func._schema.is_mutable:
            self.snapshots.append((args[0].cpu_values, args[0].cpu_values.clone()))
        return func(*args, **kwargs or {})

    def __exit__(self, *error):
        super().__exit__(*error)
        for tensor, values in reversed(self.snapshots):
            tensor.copy_(values)


class _TensorFactoryMode(TorchFunctionMode):
    """Handles the functions that create a `meta` tensor without an operation that the dispatcher intercepts."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.new_tensor and isinstance(args[0], SimulatedTensor):
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(DEVICE)
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": None}).to(DEVICE)
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], SimulatedTensor):
            index = torch.tensor(args[1]) if isinstance(args[1], list) else args[1]
            values = [torch.tensor(v, dtype=args[0].dtype) if isinstance(v, int | float) else v for v in args[2:]]
            return func(args[0], index, *values)
        return func(*args, **kwargs)


def patch_device_resolution(monkeypatch, device_name):
    """Make `device_name`, "cuda" or "mps", the only available accelerator, and resolve it to the simulated device."""
    cuda = SimpleNamespace(
        is_available=lambda: device_name == "cuda",
        current_device=lambda: 0,
        device_count=lambda: 1,
        get_arch_list=lambda: ["sm_90"],
        get_device_properties=lambda index: SimpleNamespace(major=9, minor=0),
    )
    overrides = {
        "cuda": cuda,
        "backends": SimpleNamespace(mps=SimpleNamespace(is_available=lambda: device_name == "mps")),
        "version": SimpleNamespace(hip=None),
        "device": lambda kind, index=None: DEVICE if kind == device_name else CPU,
    }
    monkeypatch.setattr(devices, "torch", SimpleNamespace(**vars(torch) | overrides))
    monkeypatch.setattr(devices, "str", lambda name: device_name if name == DEVICE else str(name), raising=False)


@pytest.fixture
def gpu(monkeypatch):
    """Makes "cuda" resolve to the simulated device, and yields its counters."""
    patch_device_resolution(monkeypatch, "cuda")
    monkeypatch.setattr(self_test, "passed_cases", set())
    self_test.disabled_engines.clear()
    graph.get_cached_workspace.cache_clear()
    with _TensorFactoryMode(), SimulatedDeviceMode() as simulation:
        monkeypatch.setattr(graph, "capture_graph", simulation.capture_graph)
        yield simulation.counts
    self_test.disabled_engines.clear()
    graph.get_cached_workspace.cache_clear()


@pytest.fixture
def mps(monkeypatch):
    """Makes "mps" resolve to a simulated device that has neither float64 nor graphs, and yields its counters."""
    patch_device_resolution(monkeypatch, "mps")
    monkeypatch.setattr(devices, "MPS_TYPE", DEVICE.type)
    monkeypatch.setattr(graph, "capture_graph", lambda *_, **__: pytest.fail("a CUDA graph was captured on MPS"))
    with _TensorFactoryMode(), SimulatedDeviceMode(has_float64=False) as simulation:
        yield simulation.counts
