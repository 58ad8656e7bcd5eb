"""Share the rows of a large batch among threads, as many as `torch.get_num_threads()` allows."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import TypeVar

import torch

Result = TypeVar("Result")


def thread_count(work: int, worth_a_thread: int) -> int:
    return 1 if work < 2 * worth_a_thread else min(work // worth_a_thread, torch.get_num_threads())


def for_spans(function: Callable[[int, int], Result], bounds: Sequence[int]) -> list[Result]:
    """`function(start, end)` for each neighbouring two of the bounds, at once. This thread takes the first."""
    first, *others = pairwise(bounds)
    futures = [_pool().submit(function, *span) for span in others]
    return [function(*first), *(future.result() for future in futures)]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "tokenpipe")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads
