"""Output codes: the target vector of each class, either "one-hot" or "binary"."""

import torch
from torch import Tensor


def get_code_width(class_count: int, code: str) -> int:
    """Return the number of outputs for m classes: m for a one-hot code, and ⌈log₂ m⌉ for a binary code."""
    return class_count if code == "one-hot" else max(1, (class_count - 1).bit_length())


def create_class_codes(class_count: int, code: str = "one-hot") -> Tensor:
    """Return the target vectors, of shape (classes, outputs). A binary code has its most significant bit first."""
    if code == "one-hot":
        return torch.eye(class_count)
    # Computed in Python: `load` calls this on the meta device, where tensor arithmetic first imports `torch._dynamo`.
    bit_indices = range(get_code_width(class_count, code))[::-1]
    codes = [[(class_index >> bit_index) & 1 for bit_index in bit_indices] for class_index in range(class_count)]
    return torch.tensor(codes, dtype=torch.float32)


def compute_code_similarity(outputs: Tensor, codes: Tensor) -> Tensor:
    """Compute −½·|output − code|², of shape (..., classes), up to a term that is equal for all classes."""
    return outputs @ codes.T - codes.square().sum(1) / 2


def decode_classes(outputs: Tensor, codes: Tensor) -> Tensor:
    """Return the index of the code nearest to each output vector. Ties resolve to the lowest index."""
    return compute_code_similarity(outputs, codes).argmax(-1)
