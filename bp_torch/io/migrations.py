"""Convert the files of earlier releases to the current format. No other module knows an older format.

Releases 0.1.0 and 0.2.0 wrote format 1. Format 2 renames the entries in the tables below, and has one checkpoint
layout for all kinds of training. `tests/released/` holds files that each release wrote.

To change a stored name, raise `FORMAT_VERSION` in `tensor_files.py` and add a function to `MIGRATIONS`. Those functions
take only JSON data and tensors, so that later changes to the classes do not affect them.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bp_torch.io.predictor_metadata import PredictorMetadata

type Tensors = dict[str, Tensor]


class FileData(NamedTuple):
    """The arguments of `write_tensors`."""

    tensors: Tensors
    kind: str
    content: Any


class LoaderOptions(NamedTuple):
    """How data is loaded. A resumed run uses the options that it started with, so that it gets the same samples."""

    clean_tables: bool = True  # handle missing-value codes, outliers, dates, groups and time order
    detect_boxed_symbols: bool = True  # if False, the frame around a character is always removed
    verify_alphabet_checksum: bool = True  # False if the run's image preprocessing cannot be reproduced exactly
    # For `train noise`: take every nth file instead of evenly spaced ones, and train on none of every fourth.
    select_images_by_stride: bool = False
    # Detect among all encodings, and take no shared affix for a unit. Read a workbook's cells as text, unmerged, and
    # its hidden sheets too. Split ARFF rows only at commas, and ignore their weights and date formats. Drop rows
    # with outliers, and select columns and infer types by the rules in `tables/legacy/`.
    legacy_table_parsing: bool = False
    # Train an ensemble with unbounded encodings and only the squared error, and do not refit it to all rows.
    legacy_ensemble: bool = False


# By `RunMetadata.loader_version`.
LOADER_OPTIONS = {
    1: LoaderOptions(  # release 0.1.0
        clean_tables=False,
        detect_boxed_symbols=False,
        verify_alphabet_checksum=False,
        select_images_by_stride=True,
        legacy_table_parsing=True,
        legacy_ensemble=True,
    ),
    2: LoaderOptions(select_images_by_stride=True, legacy_table_parsing=True, legacy_ensemble=True),  # release 0.2.0
    3: LoaderOptions(),
}

# Each of the following tables maps a name of format 1 to its name in format 2.

MODULE_TYPES = {
    "Committee": "FoldEnsemble",
    "ColourRestorer": "ColorRestorer",
    "Finder": "TextDetector",
    "LineReader": "TextRecognizer",
}
UNET_ATTRIBUTES = {"shrink": "downsample", "enlarge": "upsample"}
# By module type: the names of constructor arguments, and the components of the tensor names within such a module.
MODULE_ATTRIBUTES = {
    "Encoding": {"source": "feature_index", "centre": "center", "if_missing": "missing_value"},
    "Detector": {"first": "first_stage", "second": "second_stage", **UNET_ATTRIBUTES},
    "Restorer": UNET_ATTRIBUTES,
    "ColorRestorer": UNET_ATTRIBUTES,
    "Refiner": UNET_ATTRIBUTES,
    "TextDetector": UNET_ATTRIBUTES,
    "TextRecognizer": {"shapes": "backbone", "columns": "column_projection"},
    "Reader": {"finder": "detector", "line_reader": "recognizer"},
}
# A checkpoint does not store the type of its convolutional network. These two cover the attributes of all of them.
CONVOLUTIONAL_ATTRIBUTES = MODULE_ATTRIBUTES["Detector"] | MODULE_ATTRIBUTES["TextRecognizer"]

TABLE_SOURCE_KEYS = {
    "layout": "column_names",
    "header": "has_header",
    "missing": "missing_specs",
    "blank_columns": "blank_column_indices",
    "usual_ranges": "central_ranges",
    "unusable": "unusable_reason",
}
COLUMN_KEYS = {"float64": "needs_float64", "missing": "missing_codes"}
INTERVAL_KEYS = {"below": "lower_margins", "above": "upper_margins"}
CHARACTER_SOURCE_KEYS = {"steps": "recall_step_count", "unusable": "unusable_reason"}
CHARACTER_FORMAT_KEYS = {
    "height": "box_height",
    "width": "box_width",
    "stroke": "stroke_width",
    "by_mass": "center_by_mass",
    "fill": "stretch_fraction",
    "upright": "deslant_fraction",
    "boxed": "has_boxed_symbols",
    "parted": "has_disjoint_strokes",
    "max_crowding": "max_multi_character_score",
}

CHECKPOINT_KEYS = {"notes": "metadata"}
CHECKPOINT_TENSORS = {
    "stopped": "stop_reason",
    "restarts": "restart_count",
    "mark": "last_improvement_error",
    "mark_epoch": "last_improvement_epoch",
    "kept": "resume_state",  # a prefix
}
RUN_METADATA_KEYS = {
    "given": "overrides",
    "held_out": "eval_split_name",
    "measures": "diagnostics",
    "resumes": "resume_count",
    "edition": "loader_version",
}
REBUILD_CHECKPOINT_FILENAMES = {
    "colour-restorer.checkpoint": "color-restorer.checkpoint",
    "colour-refiner.checkpoint": "color-refiner.checkpoint",
    "finder.checkpoint": "detector.checkpoint",
    "line-reader.checkpoint": "recognizer.checkpoint",
}
STUDY_SHARD_KEYS = {"identity": "fingerprint"}
CLASSIFIER_ATTRIBUTES = {"_learnt_classes": "_trained_class_indices"}

FORMAT_1_MAX_CATEGORIES = 64  # per column; the rarer categories were omitted
NOISE_STEPS_PER_EPOCH = 10  # in release 0.1.0
NAMED_VELOCITY_PREFIX = "velocity_by_name."  # a state key that `migrate_optimizer_state` has yet to convert


def migrate_file(data: FileData, format_version: int) -> FileData:
    """Convert the data of a file that has `format_version` to the current format."""
    for migrate in MIGRATIONS[format_version - 1 :]:
        data = migrate(data)
    return data


def migrate_optimizer_state(state: Tensors, parameter_names: Sequence[str]) -> Tensors:
    """Convert the velocities that format 1 stored by parameter name to the optimizer's keys, which hold an index."""
    new_keys = {
        NAMED_VELOCITY_PREFIX + name: f"optimizer.{index}.velocity" for index, name in enumerate(parameter_names)
    }
    return _rename_keys(state, new_keys)


def migrate_rebuild_directory(directory: Path, network_names: Sequence[str]) -> None:
    """Rename the checkpoints of these networks that a rebuild script of release 0.2.0 left in `directory`."""
    for old_filename, new_filename in REBUILD_CHECKPOINT_FILENAMES.items():
        old_path, new_path = directory / old_filename, directory / new_filename
        if new_path.stem in network_names and old_path.exists() and not new_path.exists():
            old_path.rename(new_path)


def migrate_pickled_predictor(attributes: dict[str, Any]) -> dict[str, Any]:
    """Convert the attributes of a pickled `Predictor`. Before format 2, its metadata was the dictionary `source`."""
    if "source" not in attributes:
        return attributes
    attributes = attributes | {"input_limit": None, "nonnegative_targets": None}
    attributes["metadata"] = PredictorMetadata.from_dict(_migrate_predictor_source(attributes.pop("source")))
    return attributes


def migrate_pickled_classifier(attributes: dict[str, Any]) -> dict[str, Any]:
    """Convert the attributes of a pickled `Classifier`."""
    return _rename_keys(attributes, CLASSIFIER_ATTRIBUTES)


def migrate_pickled_class_name(name: str) -> str:
    """Return the current name of a module class that a pickle refers to."""
    return MODULE_TYPES.get(name, name)


def migrate_encoding_buffers(buffers: dict[str, Any], prefix: str = "") -> None:
    """Rename, in place, the buffers of an `Encoding` in a pickle or, under `prefix`, in a state dict."""
    for old_name, new_name in MODULE_ATTRIBUTES["Encoding"].items():
        if prefix + old_name in buffers:
            buffers[prefix + new_name] = buffers.pop(prefix + old_name)


def _migrate_format_1(data: FileData) -> FileData:
    tensors, kind, content = data
    if kind == "model":
        return FileData(_migrate_model_tensors(tensors, content), kind, _migrate_description(content))
    if kind == "checkpoint" and "steps" in content:
        return _migrate_rebuild_checkpoint(tensors, content["steps"])
    if kind == "checkpoint":
        return _migrate_history_checkpoint(tensors, content)
    if kind == "part of a study":
        return FileData(tensors, "study shard", _rename_keys(content, STUDY_SHARD_KEYS))
    return data


# The function at index i converts format i + 1 to format i + 2.
MIGRATIONS: list[Callable[[FileData], FileData]] = [_migrate_format_1]


# Models


def _migrate_description(description: dict[str, Any]) -> dict[str, Any]:
    """Convert the description of a module and of its descendants."""
    type_name = MODULE_TYPES.get(description["type"], description["type"])
    if "parts" in description:
        children = [[name, _migrate_description(child)] for name, child in description["parts"]]
        return {"type": type_name, "children": children}

    values = dict(description["values"])
    if type_name == "Predictor":
        values["source"] = _migrate_predictor_source(values["source"])
    modules = {}
    for name, child in _rename_keys(description["modules"], MODULE_ATTRIBUTES.get(type_name, {})).items():
        modules[name] = (
            list(map(_migrate_description, child)) if isinstance(child, list) else _migrate_description(child)
        )
    return {"type": type_name, "values": values, "modules": modules}


def _migrate_predictor_source(source: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `Predictor.source` from format 1. A user's own data is unchanged."""
    match source:
        case {"form": {"size": _, "peak": _} as character_format}:
            character_format = _rename_keys(character_format, CHARACTER_FORMAT_KEYS)
            return _rename_keys(source, CHARACTER_SOURCE_KEYS) | {"form": character_format}
        case {"columns": [{"name": _}, *_] as columns, "header": _}:
            migrated = _rename_keys(source, TABLE_SOURCE_KEYS)
            migrated["columns"] = [_migrate_column(column) for column in columns]
            if "intervals" in source:
                migrated["intervals"] = [_rename_keys(interval, INTERVAL_KEYS) for interval in source["intervals"]]
            return migrated
    return dict(source)


def _migrate_column(column: Mapping[str, Any]) -> dict[str, Any]:
    migrated = _rename_keys(column, COLUMN_KEYS)
    if len(column.get("categories", ())) == FORMAT_1_MAX_CATEGORIES:
        migrated["is_truncated"] = True
    return migrated


def _migrate_model_tensors(tensors: Tensors, description: dict[str, Any]) -> Tensors:
    return {".".join(_migrate_tensor_path(name.split("."), description)): tensor for name, tensor in tensors.items()}


def _migrate_tensor_path(path: list[str], description: dict[str, Any] | list[dict[str, Any]]) -> list[str]:
    """Rename the components of a tensor name within the described module, or list of modules.

    The module types select the renames, because a user's `ModuleDict` may also have a child named "first".
    """
    new_names: Mapping[str, str] = {}
    if isinstance(description, list):
        children = {str(index): child for index, child in enumerate(description)}
    elif "parts" in description:
        children = dict(description["parts"])
    else:
        children = description["modules"]
        new_names = MODULE_ATTRIBUTES.get(MODULE_TYPES.get(description["type"], description["type"]), {})

    name, *remainder = path
    if remainder and name in children:
        return [new_names.get(name, name), *_migrate_tensor_path(remainder, children[name])]
    return [new_names.get(component, component) for component in path]


# Checkpoints


def _migrate_history_checkpoint(tensors: Tensors, content: dict[str, Any]) -> FileData:
    content = _rename_keys(content, CHECKPOINT_KEYS)
    renamed_tensors = {}
    for name, tensor in tensors.items():
        prefix, separator, remainder = name.partition("/")
        renamed_tensors[CHECKPOINT_TENSORS.get(prefix, prefix) + separator + remainder] = tensor
    tensors = _add_missing_step_counts(renamed_tensors)

    if content["metadata"] is not None:
        content["metadata"] = _migrate_run_metadata(content["metadata"], content["history"]["engine"])
        if content["metadata"]["data"] in ("noise", "numbers"):
            tensors = _rename_convolutional_tensors(_migrate_noise_resume_state(tensors))
    return FileData(tensors, "checkpoint", content)


def _add_missing_step_counts(tensors: Tensors) -> Tensors:
    """Add a step count of 0 to each engine state. Release 0.1.0 stored none, and none of its update rules reads it."""
    step_counts = {}
    for prefix in ("state/", "best/"):
        if any(name.startswith(prefix) for name in tensors):
            shape = (1, 1) if f"{prefix}weights" in tensors else ()
            step_counts[f"{prefix}step"] = torch.zeros(shape, dtype=torch.int64)
    return step_counts | tensors


def _migrate_run_metadata(metadata: dict[str, Any], engine: str) -> dict[str, Any]:
    metadata = {"loader_version": 1} | _rename_keys(metadata, RUN_METADATA_KEYS)  # release 0.1.0 stored no version
    overrides = dict(metadata["overrides"])
    optimizer = overrides.get("optimizer")
    if optimizer == "rprop":  # release 0.1.0 ignored its `momentum`, which is now rejected
        overrides.pop("momentum", None)
    # Release 0.1.0 ran Adam and Rprop only on the autograd engine, and no other engine can load that state.
    if optimizer in ("adam", "rprop") and engine == "autograd" and overrides.get("engine", "auto") == "auto":
        overrides["engine"] = "autograd"
    return metadata | {"overrides": overrides}


def _migrate_noise_resume_state(tensors: Tensors) -> Tensors:
    """Convert the "resume_state/NAME" and "resume_state/NAME.velocity" of a noise run of release 0.1.0."""
    weights, velocities, other_tensors = {}, {}, {}
    for key, tensor in tensors.items():
        name = key.removeprefix("resume_state/")
        if name == key:
            other_tensors[key] = tensor
        elif name.endswith(".velocity"):
            velocities[name.removesuffix(".velocity")] = tensor
        else:
            weights[name] = tensor
    if not weights:
        return tensors
    epoch_count = len(tensors["errors"])
    step_count = epoch_count * NOISE_STEPS_PER_EPOCH
    return other_tensors | _build_progress_tensors(weights, velocities, step_count, epoch_count)


def _migrate_rebuild_checkpoint(tensors: Tensors, step_count: int) -> FileData:
    """Convert the "NAME" and "velocity/NAME" of a rebuild script to a checkpoint with an empty history."""
    weights, velocities = {}, {}
    for name, tensor in tensors.items():
        if name.startswith("velocity/"):
            velocities[name.removeprefix("velocity/")] = tensor
        else:
            weights[name] = tensor
    tensors = _build_progress_tensors(weights, velocities, step_count, epoch_count=0)
    tensors |= {"errors": torch.zeros(0, dtype=torch.float64), "validation": torch.zeros(0, dtype=torch.float64)}
    content: dict[str, Any] = {"history": {}, "stages": [], "metadata": None}
    return FileData(_rename_convolutional_tensors(tensors), "checkpoint", content)


def _build_progress_tensors(weights: Tensors, velocities: Tensors, step_count: int, epoch_count: int) -> Tensors:
    """Return the checkpoint tensors of the `Progress` of one network without early stopping."""
    tensors = {"state/step": torch.tensor(step_count), "epochs": torch.tensor([epoch_count])}
    tensors |= {f"state/net.{name}": weight for name, weight in weights.items()}
    tensors |= {f"state/{NAMED_VELOCITY_PREFIX}{name}": velocity for name, velocity in velocities.items()}
    for name in ("stop_reason", "restart_count", "best_epoch", "last_improvement_epoch"):
        tensors[name] = torch.zeros(1, dtype=torch.int64)
    for name in ("best_error", "last_improvement_error"):
        tensors[name] = torch.full((1,), torch.inf, dtype=torch.float64)
    return tensors


def _rename_convolutional_tensors(tensors: Tensors) -> Tensors:
    renamed_tensors = {}
    for name, tensor in tensors.items():
        path = [CONVOLUTIONAL_ATTRIBUTES.get(component, component) for component in name.split(".")]
        renamed_tensors[".".join(path)] = tensor
    return renamed_tensors


def _rename_keys[Value](entries: Mapping[str, Value], new_keys: Mapping[str, str]) -> dict[str, Value]:
    return {new_keys.get(key, key): value for key, value in entries.items()}
