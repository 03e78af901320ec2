"""Create the training loop for the data arguments of `fit`: tensors, datasets, loaders or a mixture."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from bp_torch.engines.stack import get_unsupported_reason
from bp_torch.errors import InputError, require
from bp_torch.training.algorithm import resolve_fit_settings
from bp_torch.training.data import apply_class_weights, prepare_data, resolve_class_weights
from bp_torch.training.loaders.in_memory import extract_tensors, is_shuffled
from bp_torch.training.loaders.loop import LoaderLoop
from bp_torch.training.loaders.stream import BatchStream, SampleStream, create_loader
from bp_torch.training.loop import TrainingLoop
from bp_torch.training.settings import FitSettings


class FitData(NamedTuple):
    """The data arguments of `fit`."""

    inputs: Any
    targets: Any
    sample_weight: Any
    class_weight: Any
    validation: Any


def create_loop(net: nn.Module, data: FitData, overrides: Mapping[str, Any], first_epoch: int) -> TrainingLoop:
    """Validate the arguments of `fit`, and return the loop for them. Training will start at `first_epoch`."""
    if _is_data_source(data.inputs):
        _validate_source_arguments(data, overrides)
    settings = resolve_fit_settings(overrides)
    if isinstance(data.inputs, DataLoader):
        settings = _apply_loader_settings(data.inputs, settings)
    if get_unsupported_reason(net) is None and settings.engine != "autograd":
        data = _unwrap_tensor_datasets(data)
    if _is_data_source(data.inputs) or _is_data_source(data.validation):
        return _create_loader_loop(net, data, settings, first_epoch)
    training_data = prepare_data(
        net, data.inputs, data.targets, settings.code, data.class_weight, data.validation, data.sample_weight
    )
    return TrainingLoop(net, [settings], training_data)


def _is_data_source(data: Any) -> bool:
    return isinstance(data, Dataset | DataLoader)


def _validate_source_arguments(data: FitData, overrides: Mapping[str, Any]) -> None:
    """Reject the arguments that the dataset or the loader in `data.inputs` determines itself."""
    source = data.inputs
    type_name = type(source).__name__
    require(
        data.targets is None,
        f"targets must be omitted, because the {type_name} yields them; pass a validation set as validation=",
    )
    require(
        data.sample_weight is None,
        f"sample_weight must be omitted for a {type_name}; yield (inputs, targets, sample_weight) from the dataset",
    )
    fixed_settings: dict[str, Any] = {}
    if isinstance(source, DataLoader):
        fixed_settings = {"batch_size": source.batch_size, "shuffle": is_shuffled(source)}
    elif isinstance(source, IterableDataset):
        fixed_settings = {"shuffle": False}
    for name, value in fixed_settings.items():
        require(
            overrides.get(name, value) == value,
            f"{name}={overrides.get(name)!r} would be ignored, because the {type_name} determines it; omit {name}",
        )


def _apply_loader_settings(loader: DataLoader[Any], settings: FitSettings) -> FitSettings:
    if settings.optimizer == "lm":  # each of its steps uses all samples
        return settings
    return replace(settings, batch_size=loader.batch_size, shuffle=is_shuffled(loader))


def _unwrap_tensor_datasets(data: FitData) -> FitData:
    if tensors := extract_tensors(data.inputs):
        sample_weight = tensors[2] if len(tensors) == 3 else None
        data = data._replace(inputs=tensors[0], targets=tensors[1], sample_weight=sample_weight)
    return data._replace(validation=extract_tensors(data.validation) or data.validation)


def _create_loader_loop(net: nn.Module, data: FitData, settings: FitSettings, first_epoch: int) -> LoaderLoop:
    """Validate each streamed split by its first batch, which takes its place in `prepare_data`."""
    require(
        settings.code == "one-hot",
        f"code={settings.code!r} needs all labels in advance, so it does not support streamed batches; pass tensors",
    )
    inputs, targets, validation = data.inputs, data.targets, data.validation
    training_source = validation_source = None
    if _is_data_source(validation):
        batch_size = settings.batch_size or FitSettings.batch_size
        validation_source = _create_stream(
            validation, replace(settings, batch_size=batch_size, shuffle=False), "validation"
        )
        validation = validation_source.peek(0)[:2]
        validation_source.close()  # the training data may be the same loader
    if _is_data_source(inputs):
        _validate_streaming_settings(settings)
        training_source = _create_stream(inputs, settings, "training")
        inputs, targets, _ = training_source.peek(first_epoch)
    training_data = prepare_data(net, inputs, targets, settings.code, None, validation, data.sample_weight)

    class_weights = None
    if data.class_weight is not None:
        count_labels = SampleStream(training_source, training_data.samples).count_labels if training_source else None
        class_weights = resolve_class_weights(data.class_weight, training_data.samples, count_labels)
        training_data = apply_class_weights(training_data, class_weights)

    training_stream = validation_stream = None
    if training_source:
        training_stream = SampleStream(training_source, training_data.samples, class_weights)
    if validation_source and training_data.validation:
        validation_stream = SampleStream(validation_source, training_data.validation, class_weights)
    return LoaderLoop(net, settings, training_data, training_stream, validation_stream)


def _create_stream(source: Any, settings: FitSettings, name: str) -> BatchStream:
    if isinstance(source, DataLoader):
        return BatchStream(source, settings.seed, name)
    if settings.batch_size is None:
        raise InputError(
            f"batch_size=None, the default of rprop, would load the whole {type(source).__name__} into memory; "
            "pass a batch_size, or pass tensors"
        )
    return BatchStream(create_loader(source, settings.batch_size, settings.shuffle, settings.seed), settings.seed, name)


def _validate_streaming_settings(settings: FitSettings) -> None:
    """Reject the settings that need all training samples in memory."""
    is_unsupported = {
        "optimizer": settings.optimizer == "lm",
        "engine": settings.engine not in ("auto", "autograd"),
        "interleave": settings.interleave,
    }
    for name, is_rejected in is_unsupported.items():
        if is_rejected:
            raise InputError(
                f"{name}={getattr(settings, name)!r} does not support streamed batches; omit it, or pass tensors "
                "(for a plain MLP, also a TensorDataset)"
            )
