"""Entry points of the characters application: loading a task, inference and evaluation."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bp_torch.characters.datasets.builtin import TASK_LOADERS
from bp_torch.errors import ErrorHandler, require
from bp_torch.io.schemas import CharacterFormat
from bp_torch.nn.predictor import Predictor
from bp_torch.pretrained import load_by_name_or_path
from bp_torch.runs.evaluation import Evaluation
from bp_torch.runs.finetuning import validate_base_model
from bp_torch.runs.request import ResumeState, get_loader_options
from bp_torch.runs.settings import UserDataSettings
from bp_torch.runs.task import Task

if TYPE_CHECKING:
    from pandas import DataFrame


def load(data: str | Path, overrides: Mapping[str, Any], resume_state: ResumeState | None) -> Task:
    """Return the task for `data`: the name of a built-in task, or the path of a user's alphabet or lines."""
    base_model = load_by_name_or_path(overrides["finetune"]) if overrides.get("finetune") else None
    if isinstance(data, str) and data == "numbers":
        from bp_torch.characters.ocr.training.trainer import load_numbers_task  # imports the image libraries

        return load_numbers_task(overrides, base_model)
    if base_model is not None and is_text_model(base_model):
        from bp_torch.characters.ocr.training.line_task import load_line_task  # imports the image libraries

        return load_line_task(data, overrides, base_model)
    if isinstance(data, str) and data in TASK_LOADERS:
        return TASK_LOADERS[data](overrides)
    from bp_torch.characters.datasets.alphabet import load_alphabet  # imports the image libraries

    options = get_loader_options(resume_state)
    settings = UserDataSettings.from_mapping(overrides)
    if base_model is not None:
        validate_base_model(base_model, CharacterFormat, overrides, expected="a model of characters or text lines")
    task = load_alphabet(Path(data), settings, options.detect_boxed_symbols, base_model)
    if resume_state and not options.verify_alphabet_checksum:
        task.adopt_checksum(resume_state)
    return task


def is_text_model(model: object) -> bool:
    """Return whether `model` is a text recognizer or a reader."""
    from bp_torch.characters.ocr.reader import Reader  # these import the image libraries
    from bp_torch.characters.ocr.recognizer import TextRecognizer

    return isinstance(model, Reader | TextRecognizer)


def predict(
    predictor: Predictor,
    data: Any,
    overrides: Mapping[str, Any],
    seen_directory: Path | None,
    on_error: ErrorHandler | None,
) -> "DataFrame":
    """Return a row of predictions for each character in `data`."""
    carry = overrides.get("carry")
    require(not carry, f"carry={carry!r} applies only to tables, but this model classifies characters; omit --carry")
    from bp_torch.characters.prediction import predict_characters  # imports the image libraries

    return predict_characters(predictor, data, seen_directory, on_error)


def evaluate(model: Any, data: Any, overrides: Mapping[str, Any]) -> Evaluation:
    """Score a model of single characters or of text lines."""
    is_path = isinstance(data, str | Path)
    require(is_path, f"data is a {type(data).__name__}, expected the path of a directory of labeled images")
    if is_text_model(model):
        from bp_torch.characters.ocr.training.evaluation import evaluate_lines

        load_errors: list[str] = []
        result = evaluate_lines(model, data, load_errors)
        return Evaluation.from_result(result, load_errors=load_errors)
    from bp_torch.characters.evaluation import evaluate_characters  # imports the image libraries

    return evaluate_characters(model, data, overrides)
