"""Control of precision, branching and batch size that is valid both in eager mode and in a traced graph."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

# On a CPU, larger chunks are slower for each image, because their activations do not fit in the cache.
MAX_CHUNK_VALUE_COUNT = 2**16


def is_tracing() -> bool:
    """Return whether the operations are being recorded as a graph, which must not depend on a tensor's values."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def run_layers(layers: nn.Module, inputs: Tensor) -> Tensor:
    """Run `layers` in the dtype of their weights, and return the result in the dtype of `inputs`."""
    weight_dtype = next(layers.parameters()).dtype
    return layers(inputs.to(weight_dtype)).to(inputs.dtype)


def select_branch[Result](condition: Tensor, if_true: Callable[[], Result], if_false: Callable[[], Result]) -> Result:
    """Select between the tensors of two functions with `torch.where`.

    In eager mode, a function that no element selects is skipped, unless reading `condition` would synchronize the host.
    """
    if condition.device.type == "cpu" and not is_tracing():
        if condition.all():
            return if_true()
        if not condition.any():
            return if_false()
    return tree_map(lambda first, second: torch.where(condition, first, second), if_true(), if_false())


def map_chunks(function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Apply `function`, which treats each of the (N, C, H, W) `images` independently, in chunks if that is faster."""
    if images.device.type != "cpu" or is_tracing():
        return function(images)
    chunk_size = max(1, MAX_CHUNK_VALUE_COUNT // images.shape[1:].numel())
    return torch.cat([function(chunk) for chunk in images.split(chunk_size)])


def split_channels(images: Tensor) -> Tensor:
    """Reshape (N, C, H, W) to (N × C, 1, H, W)."""
    return images.flatten(0, 1).unsqueeze(1)
