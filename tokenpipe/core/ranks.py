"""Which share of the data belongs to this process of a distributed job."""

import math
import sys
from collections import Counter
from typing import NamedTuple

import torch.distributed as dist

from tokenpipe.core.checks import check_count
from tokenpipe.core.lightning import running_trainer

_questions: Counter[str] = Counter()


class Ranks(NamedTuple):
    """The data-parallel rank and world size. Under tensor parallelism, several processes have the same rank."""

    rank: int = 0
    world_size: int = 1
    processes: int = 1  # of the whole job


def check_rank(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise ValueError("Give both rank and world_size, or neither to take those of torch.distributed.")
    rank, world_size = check_count("rank", rank, 0), check_count("world_size", world_size, 1)
    if rank >= world_size:
        raise ValueError(f"rank={rank} must be below world_size={world_size}.")
    return rank, world_size


def data_parallel_ranks() -> Ranks | None:
    """As Lightning or accelerate would shard a dataset, or else as torch.distributed counts. None without a group."""
    if not (dist.is_available() and dist.is_initialized()):
        return None
    processes = dist.get_world_size()
    if sampling := getattr(running_trainer(), "distributed_sampler_kwargs", None):
        return Ranks(sampling["rank"], sampling["num_replicas"], processes)
    together = _accelerate_group_size()
    return Ranks(dist.get_rank() // together, processes // together, processes)


def differs_among_ranks(name: str, value: int) -> bool:
    """Whether the first rank to make its nth call with this name gave another value. No rank waits for another."""
    _questions[name] += 1
    store = getattr(dist.group.WORLD, "get_group_store", lambda: None)()  # older releases of PyTorch have none
    return store is not None and int(store.compare_set(f"tokenpipe/{name}/{_questions[name]}", "", str(value))) != value


def _accelerate_group_size() -> int:
    """How many neighbouring processes work on one batch, by tensor or context parallelism."""
    module = sys.modules.get("accelerate.state")
    state = module.AcceleratorState() if module is not None and module.is_initialized() else None
    mesh = getattr(state, "ds_device_mesh", getattr(state, "device_mesh", None))
    names = getattr(mesh, "mesh_dim_names", None) or ()
    return math.prod(
        size for name, size in zip(names, getattr(mesh, "shape", ()), strict=False) if name in ("tp", "cp")
    )
