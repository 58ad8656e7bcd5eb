"""Batches of rows of similar length, sized by their padded tokens and not by their rows."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from torch.utils.data import Sampler

from tokenpipe.core.checks import check_count
from tokenpipe.data.ranks import check_rank, group_rank
from tokenpipe.tokenizers.rows import read_lengths

_VERSION = 1


class TokenBudgetSampler(Sampler[list[int]]):
    """A `batch_sampler` whose rows times longest length never exceed `max_tokens`.

    `lengths` count the special tokens too. Each epoch is shuffled anew. All ranks need the same `seed`, and take
    the same number of steps.

    >>> list(TokenBudgetSampler([2, 6, 3, 2], max_tokens=6, shuffle=False))
    [[1], [2, 0], [3]]
    """

    def __init__(
        self,
        lengths: Iterable[int],
        max_tokens: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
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
        self._rank = check_rank(rank, world_size)
        self._bounds = _cut(np.sort(self.lengths)[::-1], self.max_tokens)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch's order. Without it, each epoch follows the last."""
        self.epoch = check_count("epoch", epoch, 0)

    def __len__(self) -> int:
        _, world_size = self._rank or group_rank() or (0, 1)
        return -((1 - len(self._bounds)) // world_size)

    def __iter__(self) -> Iterator[list[int]]:
        return _Epoch(self)

    def _batches(self, epoch: int) -> list[np.ndarray]:
        rank, world_size = self._rank or group_rank() or (0, 1)
        random = np.random.default_rng([self.seed, epoch])
        rows = random.permutation(len(self.lengths)) if self.shuffle else np.arange(len(self.lengths))
        rows = rows[np.argsort(-self.lengths[rows], kind="stable")]
        spans = _split_into(self._bounds, len(self) * world_size)
        order = random.permutation(len(spans)) if self.shuffle else np.arange(len(spans))
        return [rows[slice(*spans[number])] for number in order[rank::world_size]]


class _Epoch(Iterator[list[int]]):
    """Holds the state for a `StatefulDataLoader`. An epoch counts from its first batch: loaders call `iter` twice."""

    def __init__(self, sampler: TokenBudgetSampler) -> None:
        self.sampler, self.epoch, self.step = sampler, sampler.epoch, 0
        self.batches: list[np.ndarray] | None = None

    def __next__(self) -> list[int]:
        if self.batches is None:
            self.batches, self.sampler.epoch = self.sampler._batches(self.epoch), self.epoch + 1
        if self.step >= len(self.batches):
            raise StopIteration
        self.step += 1
        return self.batches[self.step - 1].tolist()

    def state_dict(self) -> dict[str, int]:
        return {"version": _VERSION, "epoch": self.epoch, "step": self.step}

    def load_state_dict(self, state: dict[str, int]) -> None:
        if state.get("version") != _VERSION:
            raise ValueError("This state is not a TokenBudgetSampler's, or is from a newer tokenpipe.")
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
