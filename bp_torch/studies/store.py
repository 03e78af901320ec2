"""Storage for the finished networks of a study, in memory or in a directory."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from bp_torch.errors import require
from bp_torch.io.tensor_files import read_tensors, write_tensors

FILE_KIND = "study shard"  # stored in the metadata of each shard file


class ResultShard(NamedTuple):
    """The results of some finished networks that share one architecture."""

    rows: list[dict[str, Any]]  # one per network; "network" is its index in the study
    weights: Tensor  # (networks, parameters)
    curves: Tensor  # the per-epoch errors of all the networks, concatenated


class NetworkLocation(NamedTuple):
    """The shard that holds a network, and the network's offsets within it."""

    shard: ResultShard | Path
    row_index: int
    curve_offset: int


class ResultStore:
    """Holds result shards in memory or, if `directory` is set, in files whose weights and curves are read on demand.

    Each file records `fingerprint`, so that the files of a different study are rejected.
    """

    def __init__(self, directory: Path | None, fingerprint: str) -> None:
        self.directory = directory
        self.fingerprint = fingerprint
        self.rows: dict[int, dict[str, Any]] = {}  # by network index
        self.locations: dict[int, NetworkLocation] = {}
        self.shard_cache: dict[Path, ResultShard] = {}  # holds only the most recently read file
        if directory:
            for path in sorted(directory.glob("*.safetensors")):
                self._register_shard(self._load_shard(path), path)

    def add(self, shard: ResultShard) -> None:
        """Store `shard`, and write it to a file if the store has a directory."""
        if self.directory is None:
            self._register_shard(shard, shard)
            return
        # The file name depends only on the network indices, so ranks that share a disk write no duplicates.
        network_indices = [row["network"] for row in shard.rows]
        checksum = zlib.crc32(repr(network_indices).encode())
        path = self.directory / f"{network_indices[0]:07}-{checksum:08x}.safetensors"
        if not path.exists():
            content = {"fingerprint": self.fingerprint, "rows": shard.rows}
            write_tensors(path, {"weights": shard.weights, "curves": shard.curves}, FILE_KIND, content)
        self._register_shard(shard, path)

    def iterate_shards(self) -> Iterator[ResultShard]:
        """Yield each shard once, loading one at a time."""
        unique_shards = {id(location.shard): location.shard for location in self.locations.values()}
        return map(self._load_shard, unique_shards.values())

    def load_curve(self, network_index: int) -> np.ndarray:
        """Return the training error of a network in each epoch."""
        shard, _, offset = self.locations[network_index]
        epoch_count = self.rows[network_index]["epochs"]
        return self._load_shard(shard).curves[offset : offset + epoch_count].numpy()

    def load_weights(self, network_index: int) -> Tensor:
        """Return the parameters of a network as one vector."""
        shard, row_index, _ = self.locations[network_index]
        return self._load_shard(shard).weights[row_index]

    def _register_shard(self, shard: ResultShard, source: ResultShard | Path) -> None:
        """Index the networks of `shard`. `source` is the shard itself, or the path of its file."""
        curve_offset = 0
        for row_index, row in enumerate(shard.rows):
            self.rows[row["network"]] = row
            self.locations[row["network"]] = NetworkLocation(source, row_index, curve_offset)
            curve_offset += row["epochs"]

    def _load_shard(self, source: ResultShard | Path) -> ResultShard:
        if isinstance(source, ResultShard):
            return source
        if source not in self.shard_cache:
            tensors, content = read_tensors(source, FILE_KIND)
            require(
                content["fingerprint"] == self.fingerprint,
                f"{source.parent} holds a study with different data or settings; "
                "repeat that study's arguments, or use another directory",
            )
            self.shard_cache = {source: ResultShard(content["rows"], **tensors)}
        return self.shard_cache[source]
