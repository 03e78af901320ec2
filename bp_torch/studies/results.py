"""The results of a study: its tables, error curves and trained networks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from torch.nn.utils import vector_to_parameters

from bp_torch.nn.mlp import MLP
from bp_torch.studies.grid import FACTORS, Grid
from bp_torch.studies.store import ResultStore

if TYPE_CHECKING:
    from pandas import DataFrame


class LazyList[Item](Sequence[Item]):
    """A sequence that calls `load_item(keys[index])` on each access."""

    def __init__(self, keys: list[int], load_item: Callable[[int], Item]) -> None:
        self.keys = keys
        self.load_item = load_item

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self.load_item(key) for key in self.keys[index]]
        return self.load_item(self.keys[index])


@dataclass(repr=False)
class Study:
    """The results that `study` returns.

    `table`, `curves` and `networks` have one entry per finished network, in the same order. A setting is one
    combination of factor values, and is trained once per seed.

    Attributes:
        grid: Internal: the settings and seeds to train.
        store: Internal: the results, weights and curves of the finished networks.
        build_network: Internal: creates the untrained network with a given index.
        target_scales: For regression, the name of each target and the factor that converts its RMSE to the target's
            original units. If it is `None`, one RMSE covers all outputs.
    """

    grid: Grid
    store: ResultStore
    build_network: Callable[[int], MLP]
    target_scales: Mapping[str, float] | None = None

    @property
    def settings(self) -> list[dict[str, Any]]:
        """The factor values of each setting. The `setting` column of `table` indexes this list."""
        return self.grid.settings

    @property
    def seeds(self) -> list[int]:
        """The seeds with which each setting is trained."""
        return self.grid.seeds

    @property
    def varied_factors(self) -> list[str]:
        """The names of the factors that have more than one value."""
        return self.grid.varied_factors

    @property
    def planned_count(self) -> int:
        """The total number of networks: one per setting and seed."""
        return len(self.grid)

    @property
    def finished_count(self) -> int:
        """The number of networks that have finished training."""
        return len(self.store.rows)

    @property
    def interrupted(self) -> bool:
        """Whether some networks have not finished, as after Ctrl-C."""
        return self.finished_count < self.planned_count

    @property
    def curves(self) -> Sequence[np.ndarray]:
        """The training error of each network in each epoch. A curve is loaded on access."""
        return LazyList(sorted(self.store.rows), self.store.load_curve)

    @property
    def networks(self) -> Sequence[MLP]:
        """The trained networks, on the CPU and in evaluation mode. Each access creates a new module."""
        return LazyList(sorted(self.store.rows), self._load_network)

    @cached_property
    def table(self) -> "DataFrame":
        """One row per network, with its setting, factor values, seed, stop reason and metrics."""
        import pandas as pd

        rows = []
        for network_index, results in sorted(self.store.rows.items()):
            setting_index = self.grid.get_setting_index(network_index)
            seed = self.grid.get_seed(network_index)
            row = {"setting": setting_index, **self.settings[setting_index], "seed": seed, **results}
            row["batch_size"] = row["batch_size"] or "full"
            del row["network"]
            row |= self._build_rmse_columns(row.pop("rmse", []))
            rows.append(row)
        return pd.DataFrame(rows)

    @cached_property
    def summary(self) -> "DataFrame":
        """One row per setting, aggregated over its seeds.

        `epochs_median`, `epochs_q1` and `epochs_q3` cover only the seeds that reached the goal, and include the
        epochs before a restart. `accuracy` is a mean; the errors and `raggedness` are medians.
        """
        table = self.table
        if table.empty:
            return table
        converged_mask = table["stopped"] == "goal"
        groups = table.assign(
            converged=converged_mask,
            first_try=converged_mask & (table["restarts"] == 0),
            diverged=table["stopped"] == "diverged",
            epochs_to_goal=table["epochs"].where(converged_mask),
        ).groupby("setting")
        summary = groups[list(FACTORS)].first()
        summary["seeds"] = groups.size()
        for column in ("converged", "first_try", "restarts", "diverged"):
            summary[column] = groups[column].sum()
        summary["epochs_median"] = groups["epochs_to_goal"].median()
        summary["epochs_q1"] = groups["epochs_to_goal"].quantile(0.25)
        summary["epochs_q3"] = groups["epochs_to_goal"].quantile(0.75)
        for column in ("error", *table.filter(regex="held_out|effective_weights")):
            summary[column] = groups[column].median()
        summary["accuracy"] = groups["accuracy"].mean()
        summary["raggedness"] = groups["raggedness"].median()
        return summary

    def _load_network(self, network_index: int) -> MLP:
        net = self.build_network(network_index)
        vector_to_parameters(self.store.load_weights(network_index).clone(), net.parameters())
        return net.eval()

    def _build_rmse_columns(self, output_rmse: list[float]) -> dict[str, float]:
        """Convert the RMSE of each output to one column per named target, or to one column for all outputs."""
        if not output_rmse:
            return {}
        if self.target_scales is None:
            return {"held_out_rmse": float(np.sqrt(np.mean(np.square(output_rmse))))}
        columns = {}
        for (target_name, scale), rmse in zip(self.target_scales.items(), output_rmse, strict=True):
            column = "held_out_rmse" if len(output_rmse) == 1 else f"held_out_rmse_{target_name}"
            columns[column] = scale * rmse
        return columns
