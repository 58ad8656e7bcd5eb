"""Batches of rows of similar length, sized by their padded tokens and not by their rows."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from torch.utils.data import Sampler

from tokenpipe.core.checks import check_count, check_flag
from tokenpipe.core.ranks import data_parallel_ranks
from tokenpipe.data import frameworks
from tokenpipe.data.checksums import checksum
from tokenpipe.data.epochs import BatchSource, Epoch, Place, Settings, table_at
from tokenpipe.data.sharding import Reader
from tokenpipe.inputs.ids import read_lengths

_ALL_RANKS = -1


class TokenBudgetSampler(BatchSource, Sampler[list[int]]):
    """A `batch_sampler` whose rows times longest length never exceed `max_tokens`.

    `lengths` count the special tokens too. Each epoch is shuffled anew. All ranks need the same `seed`.
    With `repeat_rows`, a few rows may come twice so that all ranks take the same number of steps. By default that
    is so for training, and not with `shuffle=False`, which is for evaluation.

    >>> list(TokenBudgetSampler([2, 6, 3, 2], max_tokens=6, shuffle=False))
    [[1], [2, 0], [3]]
    """

    _state_key, _runs_in_workers = "step", False
    _epoch_was_set = _is_wrapped = False

    def __init__(
        self,
        lengths: Iterable[int],
        max_tokens: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        repeat_rows: bool | None = None,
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
        self.shuffle, self.seed = shuffle, check_count("seed", seed, 0)
        self.repeat_rows = None if repeat_rows is None else check_flag("repeat_rows", repeat_rows)
        self._bounds = _cut(np.sort(self.lengths)[::-1], self.max_tokens)
        super().__init__(rank, world_size)

    def __len__(self) -> int:
        self._follow_lightning()
        return len(self._numbers(self._reader()))

    def __iter__(self) -> Iterator[list[int]]:
        epoch = self._next_epoch()
        if (loader := frameworks.prepared_loader(self)) is not None:
            self._check_prepared(loader)
            if loader.batch_sampler is not self and not self._epoch_was_set:  # its `set_epoch` stops at the wrapper
                epoch = loader.iteration
        return Epoch(self, self._reader(), epoch)

    def __getattr__(self, name: str) -> Any:
        # accelerate asks for this attribute as it wraps a sampler. It gives no other sign before it takes the length.
        if name == "drop_last" and frameworks.may_be_accelerate():
            self._is_wrapped = True
        raise AttributeError(f"A TokenBudgetSampler has no attribute {name!r}.")

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_is_wrapped": False}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_table" not in state:  # from an earlier release
            state = {"repeat_rows": True, "_table": table_at(state.pop("epoch"))} | state
        super().__setstate__(state)

    def _choose_epoch(self, epoch: int) -> None:
        super()._choose_epoch(epoch)
        self._epoch_was_set = True

    def _begin_epoch(self, epoch: int) -> None:
        super()._begin_epoch(epoch)
        self._epoch_was_set = False

    def _reader(self) -> Reader:
        """accelerate takes every rank's batches, and keeps the very ones that this rank would have without it."""
        shard = frameworks.accelerate_wrapper(frameworks.prepared_loader(self), "BatchSamplerShard")
        if shard is None and not self._is_wrapped:
            return super()._reader()
        world_size = (data_parallel_ranks() or self._ranks()).world_size if shard is None else shard.num_processes
        return Reader(_ALL_RANKS, 1 if self._rank == (0, 1) and self._repeats() else world_size, 0, 1)

    def _check_prepared(self, loader: Any) -> None:
        dispatcher = frameworks.accelerate_wrapper(loader, "DataLoaderDispatcher")
        if dispatcher is not None and dispatcher.state.num_processes > 1 and self._ranks().world_size > 1:
            raise ValueError(
                "With dispatch_batches=True only the first rank's batches would be read. "
                "Use Accelerator(dataloader_config=DataLoaderConfiguration(dispatch_batches=False))."
            )
        if (shard := frameworks.accelerate_wrapper(loader, "BatchSamplerShard")) is None:
            return
        if self._rank not in [None, (0, 1), (shard.process_index, shard.num_processes)]:
            raise ValueError("accelerate shares the batches among its own ranks. Leave out rank and world_size.")
        if shard.even_batches and self._batch_count(shard.num_processes) % shard.num_processes:
            raise ValueError(
                "accelerate would repeat rows to give every rank as many steps. Pass repeat_rows=True to allow that, "
                "or use Accelerator(dataloader_config=DataLoaderConfiguration(even_batches=False))."
            )

    def _settings(self, reader: Reader) -> Settings:
        """The rank is not among them, so one rank's state serves all."""
        settings = {"max_tokens": self.max_tokens, "shuffle": bool(self.shuffle), "seed": self.seed}
        if self._repeats() or self.repeat_rows is not None:  # else a state that has repeats has the same batches first
            settings["repeat_rows"] = self._repeats()
        return settings | {"checksum": checksum(self.lengths.astype("<i8"))}

    def _steps(self, reader: Reader, place: Place) -> Iterator[tuple[np.ndarray, Place]]:
        random = np.random.default_rng([self.seed, place["epoch"]])
        rows = random.permutation(len(self.lengths)) if self.shuffle else np.arange(len(self.lengths))
        rows = rows[np.argsort(-self.lengths[rows], kind="stable")]
        spans = _split_into(self._bounds, self._batch_count(reader.world_size))
        order = random.permutation(len(spans)) if self.shuffle else np.arange(len(spans))
        for step, number in enumerate(self._numbers(reader)[place["step"] :], place["step"] + 1):
            yield rows[slice(*spans[order[number]])], place | {"step": step}

    def _batch(self, reader: Reader, place: Place, parts: np.ndarray) -> list[int]:
        return parts.tolist()

    def _repeats(self) -> bool:
        return bool(self.shuffle if self.repeat_rows is None else self.repeat_rows)

    def _numbers(self, reader: Reader) -> range:
        """Of the reader's batches, among those of all ranks."""
        numbers = range(self._batch_count(reader.world_size))
        return numbers if reader.rank == _ALL_RANKS else numbers[reader.rank :: reader.world_size]

    def _batch_count(self, world_size: int) -> int:
        """Of all ranks together."""
        count = -((1 - len(self._bounds)) // world_size) * world_size
        return count if self._repeats() else min(count, len(self.lengths))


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
