"""Batches of rows of similar length, sized by their padded tokens and not by their rows."""

import heapq
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Sampler

from tokenpipe.core.checks import check_count
from tokenpipe.data import stacks
from tokenpipe.data.ranks import check_rank, group_rank
from tokenpipe.data.states import VERSION, check_state, checksum
from tokenpipe.tokenizers.rows import read_lengths


class _Share(NamedTuple):
    world_size: int
    batches: slice  # of all ranks' batches, those that this sampler gives


class TokenBudgetSampler(Sampler[list[int]]):
    """A `batch_sampler` whose rows times longest length never exceed `max_tokens`.

    `lengths` count the special tokens too. Each epoch is shuffled anew. All ranks need the same `seed`, and take
    the same number of steps. That can take a few repeated rows, unless `repeat_rows=False`.

    >>> list(TokenBudgetSampler([2, 6, 3, 2], max_tokens=6, shuffle=False))
    [[1], [2, 0], [3]]
    """

    # The defaults of samplers that were pickled without these.
    repeat_rows = True
    _epoch_was_set = False

    def __init__(
        self,
        lengths: Iterable[int],
        max_tokens: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        repeat_rows: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.lengths = read_lengths(lengths if hasattr(lengths, "__len__") else list(lengths)).numpy()
        self.max_tokens = check_count("max_tokens", max_tokens, 1)
        for row in np.flatnonzero((self.lengths < 0) | (self.lengths > self.max_tokens))[:1]:
            raise ValueError(
                f"Row {row} has the length {self.lengths[row]}, which is not from 0 to max_tokens={max_tokens}. "
                "Raise max_tokens, or give the lengths after truncation."
            )
        self.shuffle, self.seed, self.epoch = shuffle, check_count("seed", seed, 0), 0
        self.repeat_rows, self._rank = repeat_rows, check_rank(rank, world_size)
        self._bounds = _cut(np.sort(self.lengths)[::-1], self.max_tokens)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch's order. Without it, each epoch follows the last."""
        if not stacks.accelerate_counts_epochs():
            self.epoch, self._epoch_was_set = check_count("epoch", epoch, 0), True

    def __len__(self) -> int:
        share = self._share()
        return len(range(self._batch_count(share.world_size))[share.batches])

    def __iter__(self) -> Iterator[list[int]]:
        epoch = None if self._epoch_was_set else stacks.accelerate_epoch()
        return _Epoch(self, self._share(), max(self.epoch, stacks.lightning_epoch()) if epoch is None else epoch)

    def _share(self) -> _Share:
        rank, world_size = self._rank or group_rank() or (0, 1)
        if world_size > 1:
            stacks.check_not_dispatched()
        shard = stacks.accelerate_shard()
        if shard is None:
            return _Share(world_size, slice(rank, None, world_size))
        if self._rank not in [None, (0, 1), (shard.process_index, shard.num_processes)]:
            raise ValueError("accelerate deals the batches among its own ranks. Leave out rank and world_size.")
        if not self.repeat_rows and shard.even_batches and self._batch_count(shard.num_processes) % shard.num_processes:
            raise ValueError(
                "accelerate would repeat rows to give every rank as many steps, in spite of repeat_rows=False. "
                "Use Accelerator(dataloader_config=DataLoaderConfiguration(even_batches=False))."
            )
        # accelerate takes every rank's batches, and keeps the very ones that this rank would have without it.
        return _Share(1 if self._rank == (0, 1) and self.repeat_rows else shard.num_processes, slice(None))

    def _batch_count(self, world_size: int) -> int:
        """Of all ranks together."""
        count = -((1 - len(self._bounds)) // world_size) * world_size
        return count if self.repeat_rows else min(count, len(self.lengths))

    def _batches(self, share: _Share, epoch: int) -> list[np.ndarray]:
        random = np.random.default_rng([self.seed, epoch])
        rows = random.permutation(len(self.lengths)) if self.shuffle else np.arange(len(self.lengths))
        rows = rows[np.argsort(-self.lengths[rows], kind="stable")]
        spans = _split_into(self._bounds, self._batch_count(share.world_size))
        order = random.permutation(len(spans)) if self.shuffle else np.arange(len(spans))
        return [rows[slice(*spans[number])] for number in order[share.batches]]


class _Epoch(Iterator[list[int]]):
    """Holds the state for a `StatefulDataLoader`. An epoch counts from its first batch: loaders call `iter` twice."""

    def __init__(self, sampler: TokenBudgetSampler, share: _Share, epoch: int) -> None:
        self.sampler, self.share, self.epoch, self.step = sampler, share, epoch, 0
        self.batches: list[np.ndarray] | None = None

    def __next__(self) -> list[int]:
        if self.batches is None:
            self.batches = self.sampler._batches(self.share, self.epoch)
            self.sampler.epoch, self.sampler._epoch_was_set = self.epoch + 1, False
        if self.step >= len(self.batches):
            raise StopIteration
        self.step += 1
        return self.batches[self.step - 1].tolist()

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """What the batches depend on. The rank is not among them, so one rank's state serves all."""
        sampler = self.sampler
        return {
            "world_size": self.share.world_size,
            "max_tokens": sampler.max_tokens,
            "shuffle": bool(sampler.shuffle),
            "seed": sampler.seed,
            "repeat_rows": bool(sampler.repeat_rows),
            "checksum": checksum(sampler.lengths.astype("<i8")),
        }

    def state_dict(self) -> dict[str, Any]:
        return {"version": VERSION, "epoch": self.epoch, "step": self.step} | self._settings

    def load_state_dict(self, state: dict[str, Any]) -> None:
        check_state(state, "TokenBudgetSampler", self._settings, is_own="step" in state and "passes" not in state)
        self.epoch, self.step, self.batches = state["epoch"], state["step"], None
        self.sampler.epoch = self.epoch + 1


def _cut(falling: np.ndarray, max_tokens: int) -> list[int]:
    """The bounds of the batches. The first row of each is its longest."""
    bounds = [0]
    while bounds[-1] < len(falling):
        bounds.append(min(bounds[-1] + max_tokens // max(int(falling[bounds[-1]]), 1), len(falling)))
    return bounds


def _split_into(bounds: list[int], count: int) -> list[tuple[int, int]]:
    """Halve the largest batches until there are so many. Only when all are single rows are some repeated."""
    heap = [(start - end, start, end) for start, end in pairwise(bounds)]
    heapq.heapify(heap)
    while len(heap) < count and heap[0][0] < -1:
        _, start, end = heapq.heappop(heap)
        middle = (start + end) // 2
        heapq.heappush(heap, (start - middle, start, middle))
        heapq.heappush(heap, (middle - end, middle, end))
    spans = sorted((start, end) for _, start, end in heap)
    return [spans[number % len(spans)] for number in range(count)]
