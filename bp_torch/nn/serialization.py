"""Save and load models. A file holds a state dict and a JSON description of the architecture; nothing is pickled."""

import inspect
from collections import OrderedDict
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bp_torch.errors import InputError, require
from bp_torch.io.tensor_files import read_tensors, write_tensors
from bp_torch.nn.activations import ACTIVATIONS
from bp_torch.nn.mlp import MLP

MODEL_FILENAME = "model.safetensors"


def _list_torch_layers() -> list[str]:
    """List the class names of the torch layers that store their constructor arguments as attributes."""
    namespaces = (nn.modules.activation, nn.modules.dropout, nn.modules.flatten, nn.modules.pooling, nn.modules.padding)
    class_names = [name for namespace in namespaces for name in namespace.__all__ if name != "MultiheadAttention"]
    for family in ("Conv", "ConvTranspose", "BatchNorm", "InstanceNorm"):
        class_names += [f"{family}1d", f"{family}2d", f"{family}3d"]
    class_names += ["GroupNorm", "LayerNorm", "RMSNorm", "LocalResponseNorm"]
    return [*class_names, "Linear", "Embedding", "Upsample", "Identity"]


# The type names that a file may contain, with the import path of each class. The keys are stored in files.
# A bp_torch class returns its constructor arguments from `config()`. It must support construction on the meta device,
# and keep all of its tensors in its state dict.
MODULE_REGISTRY = {
    "MLP": "bp_torch.nn.mlp:MLP",
    "Recurrent": "bp_torch.nn.recurrent:Recurrent",
    "Lateral": "bp_torch.nn.lateral:Lateral",
    "Encoding": "bp_torch.nn.encoding:Encoding",
    "FoldEnsemble": "bp_torch.nn.ensemble:FoldEnsemble",
    "Ensemble": "bp_torch.nn.ensemble:Ensemble",
    "Predictor": "bp_torch.nn.predictor:Predictor",
    "Detector": "bp_torch.noise.models.detector:Detector",
    "Restorer": "bp_torch.noise.models.restorer:Restorer",
    "ColorRestorer": "bp_torch.noise.models.color_restorer:ColorRestorer",
    "Refiner": "bp_torch.noise.models.refiner:Refiner",
    "ImpulseDenoiser": "bp_torch.noise.models.denoiser:ImpulseDenoiser",
    "NoiseRunModel": "bp_torch.noise.models.run_model:NoiseRunModel",
    "TextDetector": "bp_torch.characters.ocr.detector:TextDetector",
    "TextRecognizer": "bp_torch.characters.ocr.recognizer:TextRecognizer",
    "Reader": "bp_torch.characters.ocr.reader:Reader",
    "torch.Sequential": "torch.nn:Sequential",
    "torch.ModuleDict": "torch.nn:ModuleDict",
    **{cls.__name__: f"{cls.__module__}:{cls.__name__}" for cls in ACTIVATIONS.values()},
    **{f"torch.{name}": f"torch.nn:{name}" for name in _list_torch_layers()},
}


def save(model: nn.Module, path: str | Path) -> None:
    """Write a model to a safetensors file, atomically.

    Args:
        model: A bp_torch network or activation; a torch linear, convolution, normalization, activation, dropout,
            pooling, padding or flattening layer, `Embedding` or `Upsample`; or a `Sequential` or `ModuleDict` of those.
        path: The file to write. Missing parent directories are created.

    Raises:
        InputError: If the model contains a module of another type. Save its `state_dict()` instead.
    """
    description = _describe_module(model)
    untrained_names = [
        name for name, module in model.named_modules() if isinstance(module, MLP) and module.is_untrained()
    ]
    if untrained_names:
        description["untrained"] = untrained_names
    write_tensors(path, model.state_dict(), "model", description)


def load(path: str | Path) -> Any:
    """Load a model that `save` or `train` wrote.

    Args:
        path: A model file or a run directory.

    Returns:
        A module with the saved type and dtype, on the CPU and in evaluation mode.

    Raises:
        InputError: If the file is missing or damaged, its tensors do not match the architecture that it declares, or
            it requires a newer version of bp_torch.
    """
    if Path(path).is_dir():
        path = Path(path, MODEL_FILENAME)
    tensors, description = read_tensors(path, "model")
    try:
        model = _build_module(description)
        _validate_tensor_shapes(model, tensors)
        model.load_state_dict(tensors, assign=True)
        for name in description.get("untrained", []):
            network: Any = model.get_submodule(name)
            network.mark_untrained()
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from None
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        # The description is arbitrary JSON, which the constructors do not fully validate.
        raise InputError(
            f"cannot load {path}: its architecture is invalid ({error!r}); restore it from a backup or train again"
        ) from error
    return model.eval()


def _get_type_name(module: nn.Module) -> str:
    """Return the key of the module's class in `MODULE_REGISTRY`."""
    class_name = type(module).__name__
    for type_name, import_path in MODULE_REGISTRY.items():
        if import_path.endswith(f":{class_name}") and resolve_name(import_path) is type(module):
            return type_name
    raise InputError(f"save does not support modules of type {class_name}; save the model's state_dict() instead")


def _get_constructor_arguments(module: Any) -> dict[str, Any]:
    if hasattr(module, "config"):
        return module.config()
    parameter_names = inspect.signature(type(module)).parameters
    arguments = {name: getattr(module, name) for name in parameter_names if hasattr(module, name)}
    # The attribute `bias` holds the tensor. The argument is omitted where it has its default or no effect, because
    # the normalization layers of earlier torch releases do not take it.
    if "bias" in arguments and arguments.pop("bias") is None and module.weight is not None:
        arguments["bias"] = False
    return arguments


def _describe_module(module: nn.Module) -> dict[str, Any]:
    """Describe the architecture of `module` as JSON data.

    A container lists its children under "children". Any other module lists its constructor arguments: those that are
    modules under "modules", and the rest under "values".
    """
    type_name = _get_type_name(module)
    if isinstance(module, nn.Sequential | nn.ModuleDict):
        # `named_children` would skip a child that occurs twice.
        children = [[name, _describe_module(child)] for name, child in module._modules.items() if child is not None]
        return {"type": type_name, "children": children}

    values: dict[str, Any] = {}
    modules: dict[str, Any] = {}
    for name, argument in _get_constructor_arguments(module).items():
        if isinstance(argument, nn.Module):
            modules[name] = _describe_module(argument)
        elif isinstance(argument, list) and argument and isinstance(argument[0], nn.Module):
            modules[name] = [_describe_module(child) for child in argument]
        else:
            values[name] = argument
    description = {"type": type_name, "values": values, "modules": modules}
    if type_name.startswith("torch."):  # pruning, for example, replaces tensors without changing the class
        require(
            _get_tensor_shapes(_build_module(description)) == _get_tensor_shapes(module),
            f"save does not support a {type(module).__name__} whose tensors {_get_tensor_shapes(module)} differ from "
            "those that its constructor creates; save the model's state_dict() instead",
        )
    return description


def _get_tensor_shapes(module: nn.Module) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}


def _build_module(description: dict[str, Any]) -> nn.Module:
    """Build the described module on the meta device, so that the declared sizes allocate no memory."""
    type_name = description["type"]
    require(type_name in MODULE_REGISTRY, f"unknown module type {type_name!r}; upgrade bp_torch")
    module_class = resolve_name(MODULE_REGISTRY[type_name])
    if "children" in description:
        return module_class(OrderedDict((name, _build_module(child)) for name, child in description["children"]))

    arguments = dict(description["values"])
    if type_name.startswith("torch."):  # JSON stores their tuples as lists
        arguments = {name: tuple(value) if isinstance(value, list) else value for name, value in arguments.items()}
    for name, child in description["modules"].items():
        arguments[name] = list(map(_build_module, child)) if isinstance(child, list) else _build_module(child)
    # `save` never writes this argument, which would override the meta device.
    require("device" not in arguments, f"{type_name} has the unexpected argument device={arguments.get('device')!r}")
    with torch.device("meta"), _SkipInitialization():
        return module_class(**arguments)


class _SkipInitialization(TorchFunctionMode):
    """Makes the `torch.nn.init` functions no-ops. On the meta device they import SymPy, which takes half a second."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__module__", None) == "torch.nn.init":
            return None
        return function(*args, **(kwargs or {}))


def _validate_tensor_shapes(model: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Raise an `InputError` unless `tensors` has exactly the names and shapes of the model's state dict."""
    hint = "restore the file from a backup or train again"
    expected_shapes = _get_tensor_shapes(model)
    for name, expected_shape in expected_shapes.items():
        require(name in tensors, f"tensor {name} is missing, expected shape {expected_shape}; {hint}")
        actual_shape = tuple(tensors[name].shape)
        require(
            actual_shape == expected_shape, f"tensor {name} has shape {actual_shape}, expected {expected_shape}; {hint}"
        )
    for name in tensors:
        require(name in expected_shapes, f"tensor {name} is not part of the declared architecture; {hint}")
