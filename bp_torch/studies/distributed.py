"""Divide a study among the ranks of `torch.distributed`. Without a process group, one process trains all networks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from bp_torch.devices import resolve_device
from bp_torch.studies.results import Study
from bp_torch.studies.store import ResultStore

COLLECTIVE_TIMEOUT = timedelta(days=7)  # a rank that has finished waits until the slowest rank has too


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def get_rank() -> int:
    """Return the rank of this process, or 0 without a process group."""
    return dist.get_rank() if _is_distributed() else 0


@contextmanager
def open_process_group(device_name: str) -> Iterator[torch.device]:
    """Yield this process's device. Under torchrun, open a process group and map "cuda" to the local rank's GPU."""
    device = resolve_device(device_name)
    if "LOCAL_RANK" not in os.environ or dist.is_initialized():
        yield device
        return
    if device.type == "cuda" and ":" not in device_name:
        device = resolve_device(f"cuda:{os.environ['LOCAL_RANK']}")
    dist.init_process_group("gloo", timeout=COLLECTIVE_TIMEOUT)  # the ranks exchange only results, on the CPU
    try:
        yield device
    finally:
        dist.destroy_process_group()


def gather_objects(local_object: Any) -> list[Any]:
    """Return the `local_object` of every rank, in rank order."""
    if not _is_distributed():
        return [local_object]
    objects = [None] * dist.get_world_size()
    dist.all_gather_object(objects, local_object)
    return objects


def get_assigned_networks(study: Study) -> list[int]:
    """Return this rank's indices among the unfinished networks. Round-robin assignment balances slow settings."""
    finished_indices_by_rank = gather_objects(set(study.store.rows))
    world_size = len(finished_indices_by_rank)
    remaining_indices = sorted(set(range(study.planned_count)).difference(*finished_indices_by_rank))
    return remaining_indices[get_rank() :: world_size]


def gather_results(store: ResultStore) -> None:
    """Add the other ranks' networks to `store`, one shard per rank at a time. No shared file system is needed."""
    indices_by_rank = gather_objects(set(store.rows))
    if len(indices_by_rank) == 1:
        return
    common_indices = set.intersection(*indices_by_rank)
    outgoing_shards = (
        shard for shard in store.iterate_shards() if any(row["network"] not in common_indices for row in shard.rows)
    )
    while True:
        received_shards = [shard for shard in gather_objects(next(outgoing_shards, None)) if shard is not None]
        if not received_shards:
            return
        for shard in received_shards:
            if any(row["network"] not in store.rows for row in shard.rows):
                store.add(shard)
