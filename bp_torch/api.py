"""The functions behind the commands. Each finds the application for its data or model, and delegates to it."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from bp_torch.applications import (
    CHARACTERS,
    EVALUATE_SETTINGS,
    NOISE,
    PREDICT_SETTINGS,
    SETTING_DECLARATIONS,
    TABLES,
    Application,
    find_application,
    is_builtin_task,
    validate_settings,
)
from bp_torch.devices import resolve_device, validate_dtype
from bp_torch.errors import ErrorHandler, InputError, require
from bp_torch.io.schemas import CharacterFormat, InputSchema, TableSchema
from bp_torch.nn.predictor import Predictor
from bp_torch.pretrained import load_by_name_or_path
from bp_torch.runs.directory import is_directory_available
from bp_torch.runs.evaluation import Evaluation, write_evaluation
from bp_torch.runs.request import ResumeState, RunRequest, open_request, to_absolute_path
from bp_torch.runs.run import Run, reject_inapplicable_settings, resolve_run_settings, run_task
from bp_torch.runs.study import StudyConfig, run_task_study
from bp_torch.runs.supervised import SupervisedTask
from bp_torch.runs.task import Task
from bp_torch.studies.results import Study
from bp_torch.training.trace import Step, trace_steps

if TYPE_CHECKING:
    from pandas import DataFrame

DEFAULT_DATA = "digits"


def train(
    data: Any = None,
    *,
    out: str | Path | None = None,
    resume: str | Path | None = None,
    verbose: bool = False,
    **settings: Any,
) -> Run:
    """Load a dataset, then train and evaluate a model on it, as `bp-torch train` does.

    Ctrl-C and divergence do not raise an exception: check `run.history.stopped`.

    Args:
        data: The name of a built-in task, a DataFrame, or the path of a table, of a text grid file or of a
            directory with one subdirectory of images per class. The default is `"digits"`, or with `resume` the
            data of that run.
        out: A new or empty directory for the model, the checkpoint, the metrics and the TensorBoard events.
            If it is `None`, nothing is written.
        resume: A run directory, to continue from its checkpoint. It cannot be combined with `out`.
        verbose: Whether to print progress to standard error.
        **settings: The flags of `bp-torch train` as keywords, such as `hidden=30` or `target="kind"`.

    Returns:
        The run, with the trained model, its history and its metrics.

    Raises:
        InputError: If a setting is invalid, the data cannot be loaded, `out` is not empty, or the run in
            `resume` cannot continue with this data and these settings.
    """
    if data is None and resume is None:
        data = DEFAULT_DATA
    settings = validate_settings(settings)
    if _is_noise_finetuning(data, settings):
        data, settings = "noise", {"images": data} | settings
    with open_request(RunRequest(data, settings, SETTING_DECLARATIONS, out), resume) as request:
        resolve_device(request.overrides.get("device", "cpu"))  # reject an invalid device before loading the data
        task = load_task(request.data, request.overrides, request.resume_state)
        if isinstance(task, SupervisedTask):
            task = task.select_training_task(request)  # a table chooses between an ensemble and a single network
        return run_task(task, request, _get_data_location(request.data), verbose)


def predict(
    model: Run | Predictor | str | Path,
    data: Any,
    *,
    seen: str | Path | None = None,
    on_error: ErrorHandler | None = None,
    **settings: Any,
) -> "DataFrame":
    """Run inference with a table or character model, as `bp-torch predict` does.

    Args:
        model: A `Run`, a `Predictor`, or the path of a run directory or a model file.
        data: For a table model: paths, a DataFrame or an array. For a character model: paths of files or
            directories, Pillow images or arrays. An array with one column per network input is treated as
            preprocessed samples.
        seen: A directory in which to save the preprocessed images that the network receives.
        on_error: A function that receives the exception of each unreadable file, after which the other files are
            still processed. If it is `None`, the exception is raised.
        **settings: `device`, and for tables also `carry`, `missing`, `sheet`, `header`, `date_order`, `decimal`
            and `encoding`.

    Returns:
        One row per sample. `prediction` is in the original labels or units, and classification adds
        `confidence`. A regression ensemble adds a 90% prediction interval, from `low` to `high`. For a table,
        `outside` names the inputs of a row that are far outside the training range.

    Raises:
        InputError: If the model is of another kind or its training failed, a setting is invalid, or the data
            cannot be read.
    """
    overrides = validate_settings(settings)
    predictor = _resolve_model(model)
    for name in overrides:
        require(
            name in PREDICT_SETTINGS, f"{name} is a setting of `train`; `predict` takes {', '.join(PREDICT_SETTINGS)}"
        )
    schema = _get_schema(predictor)
    if schema is None:
        raise InputError(
            f"model is a {type(predictor).__name__}, expected a Predictor trained on single characters or a table; "
            "use other models with `read` or `denoise --model`"
        )
    _validate_trained(predictor)
    if "device" in overrides:
        predictor = _copy_to_device(predictor, overrides["device"])
    application = TABLES if isinstance(schema, TableSchema) else CHARACTERS
    return application.module.predict(predictor, data, overrides, seen, on_error)


def evaluate(
    model: Run | nn.Module | str | Path, data: Any, *, out: str | Path | None = None, **settings: Any
) -> Evaluation:
    """Score a trained model on labeled data, as `bp-torch evaluate` does.

    Args:
        model: A `Run`, its model, the path of its directory or model file, or the name of a pretrained model.
        data: Data in the form that the model was trained on: a table with the target column, a directory with one
            subdirectory of images per class, a directory of line images with a CSV file of their texts, a directory of
            clean images for a noise detector, or the name of a built-in character task.
        out: A new or empty directory for `metrics.json`, the tables and the figures. If it is `None`, nothing is
            written.
        **settings: `device` and `data_dir`, and for tables also `missing`, `sheet`, `header`, `date_order`, `decimal`
            and `encoding`.

    Returns:
        The scores, the predictions and the figures.

    Raises:
        InputError: If the model is of another kind or its training failed, a setting is invalid, `out` is not empty,
            or the data cannot be read or has a class that the model lacks.
    """
    overrides = validate_settings(settings)
    for name in overrides:
        require(name in EVALUATE_SETTINGS, f"`evaluate` has no setting {name}; it takes {', '.join(EVALUATE_SETTINGS)}")
    require(
        out is None or is_directory_available(Path(out)), f"--out {out} is in use, expected a new or empty directory"
    )
    module = _resolve_model(model)
    application = _find_model_application(module)
    if application is None:
        raise InputError(f"model is a {type(module).__name__}, expected a pretrained model or one from `train`")
    if isinstance(module, Predictor):
        _validate_trained(module)
    if "device" in overrides:
        module = _copy_to_device(module, overrides["device"])
    evaluation = application.module.evaluate(module, data, overrides)
    evaluation.metrics = {"data": _get_data_location(data)} | evaluation.metrics
    if out is not None:
        write_evaluation(evaluation, Path(out))
    return evaluation


def read(
    data: Any,
    model: Run | nn.Module | str | Path | None = None,
    *,
    seen: str | Path | None = None,
    on_error: ErrorHandler | None = None,
    device: Any = None,
) -> "DataFrame":
    """Detect and recognize the lines of text in images, as `bp-torch read` does.

    Args:
        data: Paths of files or directories, Pillow images or arrays.
        model: A `Run`, its model, the path of its directory, or `"text-recognizer"`. A text recognizer, such as a
            fine-tuned one, is paired with the pretrained text detector. A model trained on an alphabet reads rows
            of separate characters. The default is the pretrained number reader.
        seen: A directory in which to save each image, annotated with its detected lines and their text.
        on_error: A function that receives the exception of each unreadable file, after which the other files are
            still processed. If it is `None`, the exception is raised.
        device: The inference device, such as `"cuda"`. The default is the model's device.

    Returns:
        One row per text line, with the columns `file`, `line`, `text` and `confidence`. `file` is empty for
        Pillow images and arrays.

    Raises:
        InputError: If the model is of another kind or its training failed, or an image cannot be read.
    """
    from bp_torch.characters.ocr.reader import Reader, create_reader, get_pretrained_reader  # slow imports
    from bp_torch.characters.ocr.recognizer import TextRecognizer
    from bp_torch.characters.reading import read_lines

    reader = get_pretrained_reader() if model is None else _resolve_model(model)
    if isinstance(reader, TextRecognizer):
        reader = create_reader(reader)
    if not isinstance(reader, Reader):
        is_character_classifier = isinstance(_get_schema(reader), CharacterFormat) and reader.classes
        require(
            is_character_classifier,
            f"model is a {type(reader).__name__} that cannot read text; "
            "expected a text recognizer, or a model trained on single characters or by `train numbers`",
        )
        _validate_trained(reader)
    if device is not None:
        reader = _copy_to_device(reader, device)
    return read_lines(reader, data, seen, on_error)


def export(model: Run | nn.Module | str | Path, file: str | Path) -> None:
    """Export a table or character model, including its scaling, as C99 or ONNX; or an image module as ONNX.

    Args:
        model: A `Run`, a `Predictor`, a fitted estimator, a pretrained or fine-tuned module, its name, or the path of
            a run directory or a model file.
        file: The output path. Its suffix, `.c` or `.onnx`, selects the format.

    Raises:
        InputError: If the model cannot be exported or its training failed, `file` has another suffix, or `file`
            exists and is not an earlier export.
    """
    from bp_torch.exporting.export import export_model  # imports pandas

    module = _resolve_model(model)
    if isinstance(module, Predictor):
        _validate_trained(module)
    export_model(module, Path(file))


def load_task(data: Any, overrides: Mapping[str, Any], resume_state: ResumeState | None = None) -> Task:
    """Load `data` with the application that it belongs to. A `SupervisedTask` is returned unchanged."""
    if isinstance(data, SupervisedTask):
        return data
    return find_application(data).module.load(data, overrides, resume_state)


def trace_training(data: Any, step_count: int, **settings: Any) -> Iterator[Step]:
    """Return the first `step_count` weight updates that `train` would make."""
    request = RunRequest(data, validate_settings(settings), SETTING_DECLARATIONS)
    task = _load_supervised_task(request, "trace")
    resolved_settings, _ = resolve_run_settings(task, request)
    trainer = task.create_trainer(resolved_settings, None)
    return islice(trace_steps(trainer.net, trainer.fit_settings, trainer.data), step_count)


def run_study(config: StudyConfig, output_directory: str, resume: str | None) -> tuple[Study, list[str]]:
    """Load the data of `config` and run its study. Return the study and its summary lines."""
    request = RunRequest(config.data, validate_settings(config.fixed_settings), SETTING_DECLARATIONS)
    task = _load_supervised_task(request, "study")
    location = _get_data_location(config.data) or ""
    config = replace(config, data=location, overrides=request.serialize_settings(config.overrides))
    return run_task_study(task, config, output_directory, resume)


def _load_supervised_task(request: RunRequest, command: str) -> SupervisedTask:
    require(not request.overrides.get("finetune"), f"`{command}` does not support --finetune; use `train`")
    task = load_task(request.data, request.overrides)
    if not isinstance(task, SupervisedTask):
        raise InputError(f"`{command}` does not support the task {task.name}; use `train {task.name}`")
    reject_inapplicable_settings(task, request)
    return task


def _get_data_location(data: Any) -> str | None:
    """Return the task name or the absolute path from which `data` can be reloaded, or None for in-memory data."""
    return data if is_builtin_task(data) else to_absolute_path(data)


def _resolve_model(model: Run | nn.Module | str | Path) -> Any:
    """Return the module of a run, a path, a pretrained name or a fitted estimator. A module is returned unchanged."""
    if isinstance(model, Run):
        return model.model
    if isinstance(model, str | PathLike):
        return load_by_name_or_path(model)
    return getattr(model, "predictor_", model)


def _copy_to_device[Module: nn.Module](model: Module, device_name: Any) -> Module:
    device = resolve_device(device_name)
    for tensor in model.state_dict().values():
        validate_dtype("model", tensor.dtype, device)
    return copy.deepcopy(model).to(device)


def _get_schema(model: nn.Module) -> InputSchema | None:
    """Return the input schema of a predictor that was trained on a table or on characters, and otherwise None."""
    return model.metadata.schema if isinstance(model, Predictor) else None


def _find_model_application(model: nn.Module) -> Application | None:
    """Return the application whose data `model` takes, or None for a user's own module."""
    if schema := _get_schema(model):
        return TABLES if isinstance(schema, TableSchema) else CHARACTERS
    python_modules = {type(module).__module__ for module in model.modules()}
    for application in (CHARACTERS, NOISE):
        if any(name.startswith(f"bp_torch.{application.package_name}.") for name in python_modules):
            return application
    return None


def _is_noise_finetuning(data: Any, settings: Mapping[str, Any]) -> bool:
    """Return whether `data` is a directory, and the `finetune` setting names a noise detector."""
    is_directory = isinstance(data, str | Path) and not is_builtin_task(data) and Path(data).is_dir()
    if not (is_directory and settings.get("finetune")):
        return False
    return _find_model_application(load_by_name_or_path(settings["finetune"])) is NOISE


def _validate_trained(predictor: Predictor) -> None:
    """Raise `InputError` if the run that produced `predictor` marked it as unusable."""
    reason = predictor.metadata.unusable_reason
    require(reason != "diverged", "the model is unusable because its training diverged; train again with a lower --lr")
    require(not reason, "the model is unusable because its training stopped too early; continue with train --resume")
