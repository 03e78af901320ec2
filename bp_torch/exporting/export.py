"""Select the export format by file suffix, and write the file without overwriting unrelated data."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bp_torch.errors import require
from bp_torch.exporting.c_program import generate_c_program, is_c_export
from bp_torch.exporting.onnx_model import get_predictor_export_spec, is_onnx_export, serialize_onnx_model
from bp_torch.io.atomic import open_atomic
from bp_torch.nn.ensemble import Ensemble
from bp_torch.nn.mlp import MLP
from bp_torch.nn.predictor import Predictor


def export_model(model: Any, path: Path) -> None:
    """Write a `Predictor`, or a module with the method `get_export_spec`, to `path`, which ends in .c or .onnx."""
    suffix = path.suffix.lower()
    require(suffix in (".c", ".onnx"), f"cannot export to {path}: the suffix is {path.suffix!r}, expected .c or .onnx")
    if isinstance(model, Predictor):
        require(
            isinstance(model.net, MLP | Ensemble),
            f"cannot export a model of type {type(model.net).__name__}: expected a feed-forward MLP or an ensemble",
        )
    else:
        type_name = type(model).__name__
        require(
            hasattr(model, "get_export_spec"),
            f"cannot export a {type_name}; expected a pretrained model, or a Predictor of characters or a table",
        )
        require(suffix == ".onnx", f"cannot export a {type_name} to {path}: the suffix is .c, expected .onnx")
    if suffix == ".c":
        _validate_overwrite(path, is_c_export)
        content = generate_c_program(model).encode()
    else:
        require(
            find_spec("onnxscript"), "exporting to ONNX requires the onnxscript package; run pip install onnxscript"
        )
        _validate_overwrite(path, is_onnx_export)
        spec = get_predictor_export_spec(model) if isinstance(model, Predictor) else model.get_export_spec()
        content = serialize_onnx_model(model, spec)
    with open_atomic(path) as file:
        file.write(content)


def _validate_overwrite(path: Path, is_export: Callable[[bytes], bool]) -> None:
    """Raise `InputError` if `path` exists, unless it is an earlier export or an empty file, such as a temporary one."""
    if not path.exists():
        return
    require(
        path.is_file() and (path.stat().st_size == 0 or is_export(path.read_bytes())),
        f"cannot overwrite {path}: it exists and is not an earlier export; choose another path or delete it",
    )
