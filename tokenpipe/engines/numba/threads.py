"""Share the rows of a large batch among threads, as many as `torch.get_num_threads()` allows."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import TypeVar

import torch

from tokenpipe.core.forks import on_fork

Item = TypeVar("Item")
SHARES_A_THREAD = 4  # so that a thread which starts late, or is slow, holds nobody up
FILE_BYTES_WORTH_A_THREAD = 1 << 20


def thread_count(work: int, worth_a_thread: int) -> int:
    return 1 if work < 2 * worth_a_thread else min(work // worth_a_thread, torch.get_num_threads())


def falling_shares(total: int, threads: int) -> list[int]:
    """Where each share starts. Each thread's next one is half as large, so that all threads end at about one time."""
    weights = [1 << power for power in reversed(range(SHARES_A_THREAD)) for _ in range(threads)]
    return [total * before // sum(weights) for before in accumulate(weights[:-1], initial=0)]


def share_out(work: Callable[[Iterator[Item]], None], items: Iterable[Item], threads: int) -> None:
    """Run `work` in so many threads, this one among them, which all draw from the same items."""
    left = iter(list(items))  # a list's iterator may be shared
    futures = [_pool().submit(work, left) for _ in range(threads - 1)]
    try:
        work(left)
    finally:
        for future in futures:
            if not future.cancel():
                future.result()


def for_ranges(function: Callable[[int, int], None], count: int, threads: int) -> None:
    """`function(start, end)` for ranges that cover `range(count)`."""
    if threads == 1:
        return function(0, count)

    def work(ranges: Iterator[tuple[int, int]]) -> None:
        for start, end in ranges:
            function(start, end)

    shares = threads * SHARES_A_THREAD
    share_out(work, pairwise(count * share // shares for share in range(shares + 1)), threads)


def one_ahead(items: Iterator[Item], size: int) -> Iterator[Item]:
    """Items from `size` bytes of a file. Another thread makes the next one, while the caller works. None ends them."""
    if thread_count(size, FILE_BYTES_WORTH_A_THREAD) == 1:
        yield from items
        return
    make: Callable[[], Item | None] = partial(copy_context().run, lambda: next(items, None))
    with ThreadPoolExecutor(1, "tokenpipe") as thread:
        coming = thread.submit(make)
        while (item := coming.result()) is not None:
            coming = thread.submit(make)
            yield item


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "tokenpipe")


on_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads
