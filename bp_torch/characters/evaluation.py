"""Implementation of `evaluate` for a model of single characters."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from bp_torch.characters.datasets.alphabet import load_samples
from bp_torch.characters.datasets.builtin import TASK_LOADERS
from bp_torch.characters.task import CharacterTask
from bp_torch.errors import require
from bp_torch.io.data_files import use_python_strings
from bp_torch.io.schemas import CharacterFormat
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.evaluation import Evaluation
from bp_torch.runs.inference import compute_prediction_columns
from bp_torch.runs.split import Split


@use_python_strings()
def evaluate_characters(predictor: Predictor, data: str | Path, overrides: Mapping[str, Any]) -> Evaluation:
    """Score `predictor` on a directory of classes, on text grids, or on the test set of a built-in task."""
    require(predictor.classes, "the model recalls a sequence, so it has no classes to evaluate; expected a classifier")
    classes = [str(label) for label in predictor.classes or ()]
    character_format = predictor.metadata.get_schema(CharacterFormat)
    load_errors: list[str] = []
    if isinstance(data, str) and data in TASK_LOADERS:
        test, source_columns = _load_builtin_test_set(data, overrides, character_format, classes), {}
    else:
        samples = load_samples(Path(data), character_format, load_errors)
        samples.validate_classes(classes, str(data), "the model")
        test, source_columns = samples.to_split(classes), {"file": [str(path) for path in samples.paths]}

    task = CharacterTask(
        name="evaluation",
        train=test,
        test=test,
        classes=predictor.classes,
        schema=character_format,
        defaults={},
        unreadable_test_count=len(load_errors),
    )
    result = task.evaluate(predictor)
    actual = np.array(predictor.classes)[test.targets.numpy()]
    table = pd.DataFrame(source_columns | {"actual": actual} | compute_prediction_columns(predictor, test.inputs))
    tables = {"held_out": table, "misclassified": table[table["actual"] != table["prediction"]]}
    result = result._replace(tables=tables, figures=task.plot_figures(predictor))
    return Evaluation.from_result(result, load_errors=load_errors)


def _load_builtin_test_set(
    name: str, overrides: Mapping[str, Any], character_format: CharacterFormat, classes: list[str]
) -> Split:
    """Return the test samples of a built-in task, with their labels as indices into `classes`."""
    task = TASK_LOADERS[name](overrides)
    task_classes = [str(label) for label in task.classes or ()]
    is_same_format = isinstance(task.schema, CharacterFormat) and (
        (task.schema.size, task.schema.peak) == (character_format.size, character_format.peak)
    )
    require(
        is_same_format and task_classes and set(task_classes) <= set(classes),
        f"the model was not trained on the image format and the classes of {name}; pass a directory of images",
    )
    inputs, targets = task.test or task.train
    return Split(inputs, torch.tensor([classes.index(label) for label in task_classes])[targets])
