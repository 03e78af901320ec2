"""Save and load a `History`, including everything that `fit(resume=...)` needs."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bp_torch.engines.base import State
from bp_torch.io.tensor_files import read_tensors, write_tensors
from bp_torch.training.history import History, Stage, ValidationResult
from bp_torch.training.progress import Progress

HISTORY_JSON_FIELDS = ("stopped", "engine", "restarts", "best_epoch", "seconds")
# The array fields of `Progress`, each of which is stored as a tensor of the same name.
PROGRESS_ARRAY_FIELDS = (
    "epochs",
    "stop_reason",
    "restart_count",
    "best_error",
    "best_epoch",
    "last_improvement_error",
    "last_improvement_epoch",
)


def save_checkpoint(history: History, path: str | Path, metadata: Any = None) -> None:
    """Write `history` and the JSON-serializable `metadata` to `path`."""
    tensors = {
        "errors": torch.from_numpy(np.array(history.errors, np.float64)),
        "validation": torch.from_numpy(np.array(history.validation, np.float64)),  # an accuracy of None becomes NaN
    }
    for name, values in history.curves.items():
        tensors[f"curves/{name}"] = torch.tensor(values, dtype=torch.float64)
    tensors |= add_prefix("resume_state/", history.resume_state or {})
    if progress := history.progress:
        for name in PROGRESS_ARRAY_FIELDS:
            tensors[name] = torch.from_numpy(getattr(progress, name))
        tensors |= add_prefix("state/", progress.state)
        if progress.best_epoch.any():
            tensors |= add_prefix("best/", progress.best_state)
    json_fields = {name: getattr(history, name) for name in HISTORY_JSON_FIELDS}
    content = {"history": json_fields, "stages": history.stages, "metadata": metadata}
    write_tensors(path, tensors, "checkpoint", content)


def load_checkpoint(path: str | Path) -> tuple[History, Any]:
    """Return the history and the metadata that `save_checkpoint` wrote to `path`."""
    tensors, content = read_tensors(path, "checkpoint")
    history = History(errors=tensors["errors"].tolist(), **content["history"])
    for epoch, error, accuracy in tensors["validation"].tolist():
        history.validation.append(ValidationResult(int(epoch), error, None if np.isnan(accuracy) else accuracy))
    history.curves = {name: values.tolist() for name, values in extract_by_prefix("curves/", tensors).items()}
    history.stages = [Stage(*stage) for stage in content["stages"]]
    history.resume_state = extract_by_prefix("resume_state/", tensors) or None
    if state := extract_by_prefix("state/", tensors):
        best_state = extract_by_prefix("best/", tensors) or state
        arrays = {name: tensors[name].numpy() for name in PROGRESS_ARRAY_FIELDS}
        history.progress = Progress(state, best_state, **arrays)
    return history, content["metadata"]


def add_prefix(prefix: str, state: State) -> dict[str, Tensor]:
    """Return `state` with `prefix` prepended to every key."""
    return {prefix + name: tensor for name, tensor in state.items()}


def extract_by_prefix(prefix: str, tensors: dict[str, Tensor]) -> State:
    """Return the entries of `tensors` whose keys start with `prefix`, with that prefix removed."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
