"""How large the GPU benchmarks are, and what they share."""

from collections.abc import Sequence
from itertools import cycle
from time import perf_counter
from typing import NamedTuple

import torch


class Scale(NamedTuple):
    device: str
    rounds: int
    device_bytes: int
    stock_bytes: int  # fewer, as the stock operations need hundreds of bytes of memory for each
    batch_bytes: list[int]
    training_steps: int
    training_batch: tuple[int, int]  # rows and tokens
    model_width: int


FULL = Scale("cuda", 5, 256 * 10**6, 16 * 10**6, [1000 * 4**power for power in range(8)], 200, (32, 256), 512)
# Shows under Triton's interpreter that the benchmarks run. Its timings mean nothing.
TINY = Scale("cpu", 1, 100, 50, [100], 2, (1, 8), 64)


def filled(rows: Sequence[str], size: int) -> list[str]:
    """The rows over and over, up to so many bytes. The last one is cut."""
    taken = []
    for row, data in cycle((row, row.encode()) for row in rows):
        if len(data) >= size:
            return [*taken, data[:size].decode(errors="ignore")]
        taken.append(row)
        size -= len(data)
    raise ValueError("There are no rows.")


def clock() -> float:
    """The time once the device has caught up."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return perf_counter()
