"""Build the classic toy tasks. Each builder takes the user's overrides, and its task is listed in `settings.py`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from bp_torch.io.schemas import NumericColumn, TableSchema
from bp_torch.nn.output_codes import create_class_codes
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.request import ResumeState
from bp_torch.runs.split import Split
from bp_torch.runs.supervised import SupervisedTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ONLINE_DEFAULTS = {"batch_size": 1, "schedule": "constant", "validation": 0.0}
LOGIC_DEFAULTS = {
    **ONLINE_DEFAULTS,
    "activation": "tanh",
    "output": "sigmoid",
    "code": "binary",  # a single output unit for the two classes
    "init": "unit",
    "error": "sum",
    "goal": 0.01,  # guarantees that every output is within 0.15 of its target
    "epochs": 100_000,
    "patience": 500,
    "restarts": 100,
}


def _build_numeric_schema(*names: str) -> TableSchema:
    """Describe the inputs as numeric table columns, so that `predict` can read them from any table."""
    return TableSchema(tuple(NumericColumn(name) for name in names), column_names=names)


class LogicTask(SupervisedTask):
    """A Boolean function of a few bits."""

    def plot_figures(self, predictor: Predictor) -> dict[str, "Figure"]:
        from bp_torch.classics.figures import plot_decision_regions, plot_weight_matrices  # imports matplotlib

        figures = {"weights": plot_weight_matrices(predictor.net)}
        if self.train.inputs.shape[1] == 2:
            figures["regions"] = plot_decision_regions(predictor, self.train)
        return figures | super().plot_figures(predictor)


class SineTask(SupervisedTask):
    """Regression of sin x over one period."""

    def plot_figures(self, predictor: Predictor) -> dict[str, "Figure"]:
        from bp_torch.classics.figures import plot_sine_fit  # imports matplotlib

        return {"curve": plot_sine_fit(predictor, self.train)}


def build_logic_task(
    name: str, bit_count: int, label_function: Callable[[Tensor], Tensor], overrides: Mapping[str, Any], **defaults: Any
) -> LogicTask:
    """Return a task whose training set and test set both contain all patterns of `bit_count` bits."""
    if overrides.get("hidden") == "prune":
        # Pruning starts from 100 units, which would saturate the output at the small networks' learning rates.
        defaults |= {"loss": "cross-entropy", "lr": 0.03}
    patterns = create_class_codes(2**bit_count, "binary")
    samples = Split(patterns, label_function(patterns).long())
    schema = _build_numeric_schema(*(f"x{number}" for number in range(1, bit_count + 1)))
    return LogicTask(
        name=name, train=samples, test=samples, schema=schema, defaults=LOGIC_DEFAULTS | defaults, classes=[0, 1]
    )


def _has_odd_parity(patterns: Tensor) -> Tensor:
    return patterns.sum(1) % 2


def _is_palindrome(patterns: Tensor) -> Tensor:
    return (patterns == patterns.flip(1)).all(1)


def build_xor_task(overrides: Mapping[str, Any]) -> SupervisedTask:
    return build_logic_task("xor", 2, _has_odd_parity, overrides, hidden=2, lr=0.3, momentum=0.8)


def build_parity_task(overrides: Mapping[str, Any]) -> SupervisedTask:
    return build_logic_task("parity", 4, _has_odd_parity, overrides, hidden=8, lr=0.1, momentum=0.8)


def build_symmetry_task(overrides: Mapping[str, Any]) -> SupervisedTask:
    """Return the task of detecting 6-bit palindromes (Rumelhart, Hinton and Williams 1986)."""
    return build_logic_task(
        "symmetry", 6, _is_palindrome, overrides, hidden=2, activation="sigmoid", init="small", lr=0.1
    )


def build_sine_task(overrides: Mapping[str, Any]) -> SupervisedTask:
    """Return the sine task, which trains on the even-indexed points of one period and tests on the others."""
    x = torch.linspace(-torch.pi, torch.pi, 129)[:, None]
    network_defaults = {"hidden": 10, "activation": "tanh", "init": "unit"}
    return SineTask(
        name="sine",
        train=Split(x[::2], x[::2].sin()),
        test=Split(x[1::2], x[1::2].sin()),
        schema=_build_numeric_schema("x"),
        defaults=ONLINE_DEFAULTS | network_defaults | {"lr": 0.01, "goal": 1e-5, "epochs": 50_000},
    )


TASK_BUILDERS = {
    "xor": build_xor_task,
    "parity": build_parity_task,
    "symmetry": build_symmetry_task,
    "sine": build_sine_task,
}


def load(data: str, overrides: Mapping[str, Any], resume_state: ResumeState | None) -> SupervisedTask:
    """Return the classic task named `data`."""
    return TASK_BUILDERS[data](overrides)
