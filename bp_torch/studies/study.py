"""`study`: train many networks in parallel."""

import hashlib
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bp_torch.devices import disable_autocast, resolve_device, validate_dtype
from bp_torch.engines.selection import select_engine_class
from bp_torch.errors import require
from bp_torch.nn.mlp import MLP
from bp_torch.nn.output_codes import get_code_width
from bp_torch.nn.settings import parse_activation_names, parse_hidden_sizes
from bp_torch.settings import validate_setting_names
from bp_torch.studies.distributed import gather_results, get_assigned_networks
from bp_torch.studies.grid import FACTORS, Grid
from bp_torch.studies.group import NetworkGroup
from bp_torch.studies.results import Study
from bp_torch.studies.store import ResultStore
from bp_torch.training.algorithm import build_algorithm
from bp_torch.training.augmentation import MAX_CHUNK_ELEMENTS
from bp_torch.training.data import as_tensor, is_class_labels, prepare_data
from bp_torch.training.loop import TrainingLoop
from bp_torch.training.settings import FitSettings

MLP_OPTIONS = ("output", "bias", "init")
GROUP_KEY_FACTORS = ("hidden", "activation", "dropout", "batch_size", "optimizer")  # equal within a `NetworkGroup`
MAX_NETWORKS_PER_THREAD = 64  # larger groups are no faster on a CPU, and smaller ones report results sooner
DEFAULT_MEMORY_BYTES = 2e9

StudyCallback = Callable[[Study], None]


def study(
    inputs: Any,
    targets: Any,
    *,
    hidden: Any = 30,
    activation: Any = "sigmoid",
    seeds: int | Iterable[int] = 10,
    base: Mapping[str, Any] | None = None,
    validation: tuple[Any, ...] | None = None,
    test: tuple[Any, ...] | None = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    device: str | torch.device | None = None,
    folder: str | Path | None = None,
    memory: float = DEFAULT_MEMORY_BYTES,
    callbacks: Iterable[StudyCallback] = (),
    **options: Any,
) -> Study:
    """Run a hyperparameter grid search: train one `MLP` for each setting and seed.

    The factors are `hidden`, `activation`, `dropout`, `optimizer`, `lr`, `momentum`, `goal`, `batch_size`,
    `weight_decay` and `l1`. Each takes one value or a list, and each combination of values is a setting. The seed `s`
    gives the same result as `fit(MLP(..., seed=s), seed=s)`. Ctrl-C returns the networks that have finished.

    If `torch.distributed` is initialized, the networks are divided among the ranks, and each rank gets all results.

    Args:
        inputs: The training inputs, of shape (N, features). The networks are float64 if this is a float64 tensor,
            and float32 otherwise.
        targets: A vector of N integer class labels, or one float per sample and output.
        hidden: The number of hidden units, `"30x20"` for two hidden layers, or 0 for none.
        activation: The name of the hidden layers' activation.
        seeds: The number of consecutive seeds, starting at `seed`, or a list of seeds.
        base: Factor values around which to vary one factor at a time, instead of training every combination.
        validation: The validation set, as `(inputs, targets)` or `(inputs, targets, sample_weight)`.
        test: The `(inputs, targets)` on which the `accuracy` and `held_out_*` columns are computed. The default is
            `validation`.
        sample_weight: A factor on the error of each training sample, as for `fit`.
        class_weight: `"balanced"`, or a factor on the errors of each class.
        device: The device to train on. The default is the device of `inputs`.
        folder: A directory that stores the finished networks, so that repeating the call trains only the rest.
        memory: The memory budget in bytes for the networks in training. A larger grid runs in several groups.
        callbacks: Functions `callback(study)`, called whenever more networks have finished.
        **options: The other factors, the `output`, `bias` and `init` arguments of `MLP`, and the settings of `fit`.

    Returns:
        The tables, error curves and trained networks.

    Raises:
        InputError: If the data or a setting is invalid, the grid exceeds a million networks, or `folder` holds a
            different study.
    """
    validate_setting_names(options, [*FACTORS, *MLP_OPTIONS, *FitSettings.get_specs()])
    grid = Grid({"hidden": hidden, "activation": activation} | options, {}, seeds, base)
    is_float64 = getattr(inputs, "dtype", None) == torch.float64
    inputs = as_tensor(inputs, "inputs").to(torch.float64 if is_float64 else torch.float32)
    if device is not None:
        device = resolve_device(device)
        validate_dtype("inputs", inputs.dtype, device)
        inputs = inputs.to(device)
    data = StudyData(inputs, as_tensor(targets, "targets"), validation, test, class_weight, sample_weight)
    return StudyRunner(grid, data, memory).run(Path(folder) if folder else None, callbacks)


@dataclass(frozen=True)
class StudyData:
    """The data arguments of `study`. The networks take the device and the dtype of `inputs`."""

    inputs: Tensor
    targets: Tensor
    validation: tuple[Any, ...] | None = None
    test: tuple[Any, ...] | None = None
    class_weight: Any = None
    sample_weight: Any = None

    def compute_output_count(self, code: str) -> int:
        """Return the number of output units: one per target, or enough to encode the classes of all splits."""
        if not is_class_labels(self.targets):
            return self.targets[0].numel()
        labels_per_split = [self.targets]
        for split in (self.validation, self.test):
            if split:
                labels_per_split.append(as_tensor(split[1], "targets"))
        class_count = 1 + max(int(labels.max()) for labels in labels_per_split)
        return get_code_width(max(2, class_count), code)


class StudyRunner:
    """Trains the networks of a `Grid`. The constructor validates the grid against the data, and trains nothing."""

    def __init__(self, grid: Grid, data: StudyData, memory_bytes: float = DEFAULT_MEMORY_BYTES) -> None:
        inputs, targets = data.inputs, data.targets
        require(
            inputs.ndim == 2 and targets.ndim and len(targets),
            "inputs must have shape (N, features) and targets (N, ...), "
            f"got {tuple(inputs.shape)} and {tuple(targets.shape)}",
        )
        self.grid = grid
        self.data = data
        self.memory_bytes = memory_bytes
        code = grid.build_fit_settings(0).code
        self.output_count = data.compute_output_count(code)

        net = self.build_network(0).to(inputs.device)
        self.training_data = prepare_data(
            net, inputs, targets, code, data.class_weight, data.validation, data.sample_weight
        )
        self.evaluation_samples = self.training_data.validation
        if data.test:
            self.evaluation_samples = prepare_data(net, inputs, targets, code, data.class_weight, data.test).validation

        self.max_group_sizes: dict[str, int] = {}  # by group key
        for network_index in range(0, len(grid), len(grid.seeds)):  # the first network of each setting
            group_key = self._get_group_key(network_index)
            if group_key not in self.max_group_sizes:
                self.max_group_sizes[group_key] = self._compute_max_group_size(network_index)

    def build_network(self, network_index: int) -> MLP:
        """Create the untrained network with this index, on the CPU."""
        settings = self.grid.get_resolved_settings(network_index)
        sizes = [self.data.inputs.shape[1], *parse_hidden_sizes(settings["hidden"]), self.output_count]
        options = {name: settings[name] for name in MLP_OPTIONS if name in settings}
        net = MLP(
            sizes,
            parse_activation_names(settings["activation"]),
            dropout=settings.get("dropout", 0.0),
            seed=self.grid.get_seed(network_index),
            **options,
        )
        return net.to(self.data.inputs.dtype)

    @disable_autocast()
    def run(self, directory: Path | None = None, callbacks: Iterable[StudyCallback] = ()) -> Study:
        """Train the networks that `directory` does not hold yet. On Ctrl-C, return those that have finished."""
        store = ResultStore(directory, self._compute_fingerprint() if directory else "")
        results = Study(self.grid, store, self.build_network)
        try:
            for network_indices in self._split_into_groups(get_assigned_networks(results)):
                group = NetworkGroup(self._build_loop(network_indices), network_indices, self.evaluation_samples)
                for shard in group.train():
                    store.add(shard)
                    for callback in callbacks:
                        callback(replace(results))  # a copy, because a `Study` caches its tables
        except KeyboardInterrupt:
            return results
        gather_results(store)
        return results

    def _build_loop(self, network_indices: list[int]) -> TrainingLoop:
        # Validating a settings object for each of thousands of networks would take longer than their epoch on a GPU.
        setting_indices = [self.grid.get_setting_index(index) for index in network_indices]
        network_by_setting = dict(zip(setting_indices, network_indices, strict=True))
        fit_settings = {setting: self.grid.build_fit_settings(index) for setting, index in network_by_setting.items()}
        settings = [fit_settings[setting] for setting in setting_indices]
        data = self.training_data
        if not (settings[0].patience or settings[0].restarts):  # only early stopping reads per-epoch validation errors
            data = data._replace(validation=None)
        net = self.build_network(network_indices[0]).to(self.data.inputs.device)
        return TrainingLoop(net, settings, data, seeds=[self.grid.get_seed(index) for index in network_indices])

    def _get_group_key(self, network_index: int) -> str:
        """Return a key that is equal for networks that can train in the same `NetworkGroup`."""
        setting = self.grid.settings[self.grid.get_setting_index(network_index)]
        return repr([setting[name] for name in GROUP_KEY_FACTORS])

    def _split_into_groups(self, network_indices: list[int]) -> Iterator[list[int]]:
        """Yield lists of network indices that have the same group key and fit in the memory budget."""
        if self.grid.build_fit_settings(0).distort:  # networks with the same seed share their augmented samples
            network_indices = sorted(network_indices, key=self.grid.get_seed)
        for group_key, group in groupby(sorted(network_indices, key=self._get_group_key), self._get_group_key):
            compatible_indices = list(group)
            group_size = self.max_group_sizes[group_key]
            for start in range(0, len(compatible_indices), group_size):
                yield compatible_indices[start : start + group_size]

    def _compute_max_group_size(self, network_index: int) -> int:
        """Return how many networks with the same group key as this one can train at the same time."""
        inputs, settings = self.data.inputs, self.grid.build_fit_settings(network_index)
        net = self.build_network(network_index).to(inputs.device)
        algorithm = build_algorithm(net, settings, self.training_data.samples)
        if not select_engine_class(settings.engine, net, algorithm).supports_multiple_networks:
            return 1

        # The factors are upper estimates of the number of copies that the engine and the loop hold per network.
        parameter_count = sum(parameter.numel() for parameter in net.parameters())
        element_count = 12 * parameter_count  # weights, optimizer state and their snapshots
        element_count += 6 * len(inputs) + settings.epochs  # sample orders and errors
        element_count += 4 * algorithm.batch_size * sum(net.sizes)  # activations and deltas
        if settings.distort:
            chunk_elements = max(MAX_CHUNK_ELEMENTS, algorithm.batch_size * inputs.shape[1])
            element_count += 4 * min(inputs.numel(), chunk_elements)

        group_size = max(1, int(self.memory_bytes / (element_count * inputs.element_size())))
        if inputs.is_cpu:
            return min(group_size, MAX_NETWORKS_PER_THREAD * torch.get_num_threads())
        return group_size

    def _compute_fingerprint(self) -> str:
        """Hash every setting and array that affects a result. Saved studies store this hash, so it must not change."""
        data = self.data
        arrays = [data.inputs, data.targets, *(data.validation or ()), *(data.test or ())]
        if data.sample_weight is not None:
            arrays.append(data.sample_weight)
        checksums = [zlib.crc32(as_tensor(array, "data").cpu().contiguous().numpy().data) for array in arrays]
        return hashlib.sha256(f"{self._format_fingerprint_settings()}{checksums}".encode()).hexdigest()

    def _format_fingerprint_settings(self) -> str:
        """Serialize the settings for `_compute_fingerprint`. This text is part of the file format."""
        first_settings, defaults = self.grid.get_resolved_settings(0), FitSettings()
        fit_arguments = []
        for name in FitSettings.get_specs():
            value = first_settings.get(name, getattr(defaults, name))
            if name == "engine" or (name in FACTORS and name != "optimizer"):
                value = getattr(defaults, name)
            if name != "graphs":
                fit_arguments.append(f"{name}={value!r}")

        # A factor that is added to `FACTORS` is omitted where it is unused, so that saved fingerprints stay valid.
        factor_values = [dict(setting) for setting in self.grid.settings]
        varies_optimizer = "optimizer" in self.grid.varied_factors
        for setting in factor_values:
            if not varies_optimizer:
                del setting["optimizer"]
            if not setting["dropout"]:
                del setting["dropout"]

        mlp_options = {name: first_settings[name] for name in MLP_OPTIONS if name in first_settings}
        fit_text = f"Recipe({', '.join(fit_arguments)})"
        text = f"[{factor_values}, {self.grid.seeds}, {mlp_options}, {fit_text}, {self.data.class_weight!r}]"
        return re.sub(r" at 0x\w+", "", text)  # identify a function by its name, without its address
