"""Large arrays from blocks that were used before. A fresh page costs several times as much as filling it."""

import weakref
from collections import defaultdict
from itertools import accumulate
from typing import Any

import numpy as np

from tokenpipe.engines.numba.threads import for_ranges, thread_count

SMALLEST, LARGEST = 1 << 17, 1 << 26  # bytes in a block that is kept
MOST_KEPT = 1 << 27  # in all of them
BYTES_WORTH_A_THREAD = 1 << 22

_free: defaultdict[int, list[np.ndarray]] = defaultdict(list)


def empty(count: int, dtype: Any) -> np.ndarray:
    """`np.empty`. The block is used again once nothing refers to the array, or to a view or tensor of it."""
    needed = count * np.dtype(dtype).itemsize
    if not SMALLEST <= needed <= LARGEST:
        return np.empty(count, dtype)
    size = 1 << (needed - 1).bit_length()
    try:
        block = _free[size].pop()
    except IndexError:
        block = np.empty(size, np.uint8)
    array = np.frombuffer(block.data, dtype, count)  # through a memoryview, so that its views hold it and not the block
    weakref.finalize(array, _give_back, block).atexit = False
    return array


def matrix(shape: tuple[int, int], dtype: Any) -> np.ndarray:
    return empty(shape[0] * shape[1], dtype).reshape(shape)


def _give_back(block: np.ndarray) -> None:
    if sum(size * len(blocks) for size, blocks in list(_free.items())) + len(block) > MOST_KEPT:
        _free.clear()  # these sizes may never be asked for again
    _free[len(block)].append(block)


def concatenate(parts: list[np.ndarray], dtype: Any = None) -> np.ndarray:
    bounds = list(accumulate(map(len, parts), initial=0))
    whole = empty(bounds[-1], dtype or parts[0].dtype)

    def copy_items(start: int, end: int) -> None:
        for part, first in zip(parts, bounds, strict=False):
            if (low := max(start, first)) < (high := min(end, first + len(part))):
                whole[low:high] = part[low - first : high - first]

    for_ranges(copy_items, len(whole), thread_count(whole.nbytes, BYTES_WORTH_A_THREAD))
    return whole
