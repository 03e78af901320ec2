"""The file format of models and checkpoints: safetensors, with one JSON metadata entry that describes the tensors."""

import json
import zlib
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from bp_torch.errors import InputError, require
from bp_torch.io.atomic import open_atomic
from bp_torch.io.migrations import FileData, migrate_file

FORMAT_VERSION = 2
METADATA_KEY = "bp_torch"


def write_tensors(path: str | Path, tensors: dict[str, Tensor], kind: str, content: Any) -> None:
    """Write `tensors` and the JSON-serializable `content` atomically. `kind` is the file type, such as "model"."""
    tensors = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    header = {"format": FORMAT_VERSION, "kind": kind, "content": content, "crc32": _compute_checksum(tensors, content)}
    with open_atomic(path) as file:
        file.write(safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(header)}))


def read_tensors(path: str | Path, kind: str) -> tuple[dict[str, Tensor], Any]:
    """Return the tensors and content of a file in the current format, after validating its checksum and kind."""
    require(Path(path).is_file(), f"no {kind} found at {path}; pass a run directory or a .safetensors file")
    damaged_message = f"{path} is damaged or is not a bp_torch {kind}; restore it from a backup or train again"
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[METADATA_KEY])
            require(
                header["format"] <= FORMAT_VERSION,
                f"{path} has format version {header['format']}, expected at most {FORMAT_VERSION}; upgrade bp_torch",
            )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        require(header["crc32"] == _compute_checksum(tensors, header["content"]), damaged_message)
        require(header["format"] >= 1, damaged_message)
        data = migrate_file(FileData(tensors, header["kind"], header["content"]), header["format"])
    except InputError:
        raise
    except (safetensors.SafetensorError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise InputError(damaged_message) from None
    require(data.kind == kind, f"{path} is a {data.kind}, expected a {kind}; pass the run directory")
    return data.tensors, data.content


def _compute_checksum(tensors: dict[str, Tensor], content: Any) -> int:
    """Compute the CRC-32 of a file's data. safetensors detects a truncated file, but not a corrupted byte."""
    checksum = zlib.crc32(json.dumps(content).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{list(tensor.shape)}{tensor.dtype}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
