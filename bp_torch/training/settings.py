"""The settings of `fit`."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bp_torch.errors import require
from bp_torch.settings import SettingsGroup, create_integer_validator, setting, validate_fraction, validate_non_negative


def _parse_batch_size(text: str) -> int | None:
    try:
        return None if text == "full" else int(text)
    except ValueError:
        raise ArgumentTypeError(f"expected an integer or full, got {text!r}") from None


def _validate_batch_size(name: str, batch_size: int | None) -> None:
    if batch_size is not None:
        create_integer_validator(1)(name, batch_size)


def _parse_weight_decay(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise ArgumentTypeError(f"expected a number or auto, got {text!r}") from None


def _validate_weight_decay(name: str, weight_decay: float | str) -> None:
    if weight_decay != "auto":
        validate_non_negative(name, weight_decay)


@dataclass(frozen=True)
class FitSettings(SettingsGroup):
    """The settings of `fit`. The defaults suit the momentum rule; other update rules override some of them."""

    lr: float = setting(
        0.1, "the learning rate η", "RATE", parse=float, check=validate_non_negative, factor=True, resumable=True
    )
    momentum: float = setting(
        0.9, "the momentum α, or Adam's β₁", "ALPHA", parse=float, check=validate_fraction, factor=True, resumable=True
    )
    batch_size: int | None = setting(
        32,
        "the number of samples per update: 1 for online training, or full (None in Python) for all samples",
        "SAMPLES",
        parse=_parse_batch_size,
        check=_validate_batch_size,
        factor=True,
    )
    epochs: int = setting(
        100,
        "the maximum number of epochs, including those before a restart or a resume; per size when growing or pruning",
        "COUNT",
        parse=int,
        check=create_integer_validator(0),
        resumable=True,
    )
    goal: float = setting(
        0.0,
        "stop after the first epoch whose training error is below this value",
        "ERROR",
        parse=float,
        check=validate_non_negative,
        factor=True,
        resumable=True,
    )
    shuffle: bool = setting(
        True, "shuffle the samples in each epoch; the order depends only on the seed and the epoch", flag=False
    )
    interleave: bool = setting(False, "distribute the samples of each class evenly over the epoch", flag=False)
    seed: int = setting(0, "the random seed", "SEED", parse=int, check=create_integer_validator(0))
    reduction: str = setting("mean", "the reduction of the gradients over a batch", choices=("mean", "sum"))
    error: str = setting(
        "mean", "the reduction of the per-sample errors over an epoch", choices=("mean", "sum", "max", "rms")
    )
    loss: str | None = setting(
        None, "the loss function: squared, huber[:threshold] or cross-entropy, the default for a softmax output", "NAME"
    )
    code: str = setting("one-hot", "the encoding of the classes in the outputs", choices=("one-hot", "binary"))
    weight_decay: float | str = setting(
        0.0,
        "the L2 penalty: adds ½·λ·w² to the error; for lm, auto estimates λ by Bayesian regularization",
        "LAMBDA",
        parse=_parse_weight_decay,
        check=_validate_weight_decay,
        factor=True,
    )
    l1: float = setting(
        0.0, "the L1 penalty: adds λ·|w| to the error", "LAMBDA", parse=float, check=validate_non_negative, factor=True
    )
    schedule: str | Callable[[int], float] | None = setting(
        None,
        "the learning rate schedule: constant, cosine, linear, exponential or step; in Python also a function from "
        "the epoch to a factor",
        "NAME",
    )
    patience: int | None = setting(
        None,
        "early stopping: stop after this many epochs without a lower validation error or, without validation, "
        "a training error that is 1% lower; the best weights are restored unless the goal is reached",
        "EPOCHS",
        parse=int,
        check=create_integer_validator(1),
        resumable=True,
    )
    restarts: int = setting(
        0,
        "the maximum number of restarts from new random weights, each after patience is exceeded; patience then "
        "defaults to a twentieth of the epochs",
        "COUNT",
        parse=int,
        check=create_integer_validator(0),
        resumable=True,
    )
    every: int | None = setting(
        None,
        "the interval of validation and callbacks, in epochs; by default 1 or, without validation, a quarter of "
        "`patience`",
        check=create_integer_validator(1),
        flag=False,
    )
    distort: Callable[[Any, Any], Any] | None = setting(
        None,
        "data augmentation: a function `distort(inputs, generator)` that transforms the training inputs in each epoch",
        flag=False,
    )
    optimizer: Any = setting(
        "momentum",
        "the update rule: momentum, adam, adamw, rprop or lm (Levenberg-Marquardt); "
        "in Python also a torch optimizer instance, which replaces lr, momentum, weight_decay and l1",
        "RULE",
        factor=True,
    )
    engine: str = setting(
        "auto",
        "the training engine: numba, triton, fused, tensor, autograd, jacobian or textbook; auto selects the fastest "
        "that supports the network",
        "NAME",
        resumable=True,
    )
    graphs: bool = setting(True, "on a GPU, replay many batches at a time as a CUDA graph", parse=bool, resumable=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.weight_decay != "auto" or self.optimizer == "lm",
            f"weight_decay='auto' needs the lm optimizer, got optimizer={self.optimizer!r}; use lm, or pass a number",
        )

    @property
    def fixed_weight_decay(self) -> float:
        """`weight_decay` as a number. It is 0 for "auto", where the update rule estimates the penalty itself."""
        return 0.0 if self.weight_decay == "auto" else float(self.weight_decay)
