"""Which of the processes of a distributed job this one is."""

import torch.distributed as dist
from torch.utils.data import get_worker_info

from tokenpipe.core.checks import check_count


def check_rank(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise ValueError("Give both rank and world_size, or neither to take those of torch.distributed.")
    rank, world_size = check_count("rank", rank, 0), check_count("world_size", world_size, 1)
    if rank >= world_size:
        raise ValueError(f"rank={rank} must be below world_size={world_size}.")
    return rank, world_size


def group_rank() -> tuple[int, int] | None:
    """The rank and the world size, once there is a process group."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else None


def this_worker() -> tuple[int, int]:
    """Its number, and how many its loader has. Outside a worker, (0, 1)."""
    info = get_worker_info()
    return (0, 1) if info is None else (info.id, info.num_workers)
