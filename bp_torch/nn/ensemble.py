"""Ensembles of networks trained by cross-validation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.io.migrations import migrate_pickled_class_name
from bp_torch.nn.encoding import Encoding
from bp_torch.nn.mlp import MLP

CPU_CHUNK_ROWS = 2048  # the activations of this many rows stay in the processor's cache
MIN_PROBABILITY = 1e-30  # keeps the logarithm finite


def apply_temperature(probabilities: Tensor, temperature: float) -> Tensor:
    """Apply temperature scaling (Guo et al. 2017), which keeps the class ranking.

    A temperature below 1 sharpens the distribution, and one above 1 flattens it.
    """
    return (probabilities.clamp(min=MIN_PROBABILITY).log() / temperature).softmax(-1)


class FoldEnsemble(nn.Module):
    """The mean of several networks, one per cross-validation fold, that share an input encoding.

    Args:
        encoding: The module that converts features to network inputs. Stored as `.encoding`.
        nets: The networks. Stored as `.nets`.
    """

    def __init__(self, encoding: Encoding, nets: Sequence[MLP]) -> None:
        super().__init__()
        self.encoding = encoding
        self.nets: Any = nn.ModuleList(nets)

    def forward(self, features: Tensor) -> Tensor:
        """Return the mean output, of shape (N, outputs), for `features` of shape (N, features)."""
        inputs = self.encoding(features)
        return torch.stack([net(inputs) for net in self.nets]).mean(0)

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments that `save` stores."""
        return {"encoding": self.encoding, "nets": list(self.nets)}


class Ensemble(nn.Module):
    """A weighted average of `FoldEnsemble` modules. A missing feature is passed as NaN.

    Args:
        committees: The members. Stored as `.committees`.
        shares: The weight of each member; the weights sum to 1. Stored as `.shares`.
        temperature: The temperature that calibrates the class probabilities, or None for regression.

    Attributes:
        sizes: The number of features and the number of outputs.
    """

    def __init__(self, committees: Sequence[FoldEnsemble], shares: Sequence[float], temperature: float | None) -> None:
        super().__init__()
        self.committees: Any = nn.ModuleList(committees)
        self.shares = list(shares)
        self.temperature = temperature
        self.sizes = [committees[0].encoding.features, committees[0].nets[0].sizes[-1]]

    def forward(self, features: Tensor) -> Tensor:
        """Return class probabilities or scaled targets, of shape (N, outputs), for `features` (N, features)."""
        is_eager = not (torch.compiler.is_compiling() or torch.jit.is_tracing())
        if is_eager and features.is_cpu and features.ndim == 2 and len(features) > CPU_CHUNK_ROWS:
            return torch.cat([self.forward(chunk) for chunk in features.split(CPU_CHUNK_ROWS)])
        weighted_outputs = [
            weight * member(features) for weight, member in zip(self.shares, self.committees, strict=True)
        ]
        outputs = torch.stack(weighted_outputs).sum(0)
        return outputs if self.temperature is None else apply_temperature(outputs, self.temperature)

    def select_fold(self, fold_index: int) -> "Ensemble":
        """Restrict each member to the network of one fold.

        Args:
            fold_index: The index of the fold, from 0.

        Returns:
            An ensemble that shares its parameters with this one.
        """
        members = [FoldEnsemble(member.encoding, [member.nets[fold_index]]) for member in self.committees]
        return Ensemble(members, self.shares, self.temperature)

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments that `save` stores."""
        return {"committees": list(self.committees), "shares": self.shares, "temperature": self.temperature}


def __getattr__(name: str) -> type[FoldEnsemble]:
    """Resolve the class name in estimators that an earlier release pickled."""
    if migrate_pickled_class_name(name) == FoldEnsemble.__name__:
        return FoldEnsemble
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
