"""Batches of running text for a language model. Each batch follows from its number, so resuming reads nothing."""

import zlib
from collections.abc import Iterator
from functools import cached_property
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from tokenpipe.core.checks import check_count, check_flag
from tokenpipe.core.ragged import Ragged
from tokenpipe.data import stacks
from tokenpipe.data.dealing import MAX_WORKERS, Reader
from tokenpipe.data.ranks import check_rank, group_rank, this_worker
from tokenpipe.data.running_text import RunningText
from tokenpipe.data.states import VERSION, check_state
from tokenpipe.data.tokens import TokenDataset

_ROUNDS = 6


class ContiguousBatches(IterableDataset[dict[str, Tensor]]):
    """`input_ids`, and their next tokens as `targets`, from documents laid end to end. Load it with `batch_size=None`.

    The id `separator` follows each document. Row i of a batch continues row i of the batch before, unless `shuffle`
    is set. All batches are full: the last ids, which fill no batch on every rank, are left out.

    >>> documents = Ragged(torch.arange(1, 9), torch.tensor([0, 3, 8]))
    >>> [batch["input_ids"].tolist() for batch in ContiguousBatches(documents, 2, 2, separator=0)]
    [[[1, 2], [4, 5]], [[3, 0], [6, 7]]]
    """

    def __init__(
        self,
        documents: TokenDataset | Ragged,
        batch_size: int,
        length: int,
        separator: int | None = None,
        shuffle: bool = False,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.batch_size, self.length = check_count("batch_size", batch_size, 1), check_count("length", length, 1)
        self.shuffle, self.seed = check_flag("shuffle", shuffle), check_count("seed", seed, 0)
        self._text, self._rank = RunningText(documents, separator), check_rank(rank, world_size)
        self._epochs = _EpochCounter()
        self._steps(self._ranks()[1])  # too few ids fail here, not in a worker

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch's order. Without it, each epoch follows the last."""
        epoch = check_count("epoch", epoch, 0)
        self._check_loader()  # accelerate calls this on every rank, before it starts any worker
        if not stacks.accelerate_counts_epochs():
            self._epochs.choose(epoch)

    def __len__(self) -> int:
        if (epoch := stacks.lightning_epoch()) > self._epochs.next():
            self.set_epoch(epoch)  # before its workers start, Lightning calls no other method
        return self._steps(self._ranks()[1])

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        self._check_loader()
        return _Epoch(self, Reader(*self._ranks(), *this_worker()), self._epochs.next())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rank": self._rank or group_rank()}  # a spawned worker has no group

    def _ranks(self) -> tuple[int, int]:
        return self._rank or group_rank() or (0, 1)

    def _check_loader(self) -> None:
        stacks.check_stream_loader(self, self._ranks()[1], True)

    def _steps(self, world_size: int) -> int:
        step_size = world_size * self.batch_size * self.length
        if len(self._text) <= step_size:
            raise ValueError(
                f"The documents have {len(self._text):,} ids, and one batch of {self.batch_size} x {self.length} on "
                f"{world_size} rank(s) needs {step_size + 1:,}. Lower batch_size or length."
            )
        return (len(self._text) - 1) // step_size

    def _batch(self, reader: Reader, epoch: int, step: int) -> dict[str, Tensor]:
        rows = np.arange(self.batch_size, dtype=np.int64) + reader.rank * self.batch_size
        windows = rows * self._steps(reader.world_size) + step
        if self.shuffle:
            windows = _permuted(windows, (len(self._text) - 1) // self.length, Random(repr((self.seed, epoch))))
        starts = (windows * self.length).tolist()
        ids = np.stack([self._text.read(start, start + self.length + 1) for start in starts])
        return {"input_ids": torch.from_numpy(ids[:, :-1].copy()), "targets": torch.from_numpy(ids[:, 1:].copy())}


class _Epoch(Iterator[dict[str, Tensor]]):
    """One reader's epoch, and its state for a `StatefulDataLoader`. Workers make the batches in turn."""

    def __init__(self, batches: ContiguousBatches, reader: Reader, epoch: int) -> None:
        self.batches, self.reader, self.epoch, self.step = batches, reader, epoch, 0

    def __next__(self) -> dict[str, Tensor]:
        batches, reader = self.batches, self.reader
        if self.step == 0:  # an epoch counts from its first batch: loaders call `iter` twice
            batches._epochs.start(self.epoch)
        if self.step >= reader.batches_among(batches._steps(reader.world_size)):
            raise StopIteration
        self.step += 1
        return batches._batch(reader, self.epoch, (self.step - 1) * reader.workers + reader.worker)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """What the batches depend on. The rank is not among them, so one rank's state serves all."""
        batches = self.batches
        return {
            "world_size": self.reader.world_size,
            "workers": self.reader.workers,
            "worker": self.reader.worker,
            "batch_size": batches.batch_size,
            "length": batches.length,
            "separator": batches._text.separator,
            "shuffle": batches.shuffle,
            "seed": batches.seed,
            "checksum": batches._text.checksum(),
        }

    def state_dict(self) -> dict[str, Any]:
        return {"version": VERSION, "epoch": self.epoch, "step": self.step} | self._settings

    def load_state_dict(self, state: dict[str, Any]) -> None:
        check_state(state, "ContiguousBatches", self._settings, is_own="separator" in state)
        self.epoch, self.step = state["epoch"], state["step"]
        self.batches._epochs.start(self.epoch)


class _EpochCounter:
    """In shared memory, since workers get copies of the dataset and may not outlive an epoch.

    All workers of an epoch must shuffle alike, even if one starts late or was stopped before its first batch.
    So each notes the loader's run and the epoch after its own, and a worker that starts reads the notes of all.
    """

    def __init__(self) -> None:
        self.notes = torch.zeros(2, MAX_WORKERS, dtype=torch.int64, device="cpu").share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.notes = state["notes"].share_memory_()

    def choose(self, epoch: int) -> None:
        self.notes[0], self.notes[1] = 0, epoch

    def start(self, epoch: int) -> None:
        (runs, following), (worker, workers) = self.notes.numpy(), this_worker()
        runs[worker::workers] = _run()  # first, as `next` reads it last
        following[worker::workers] = epoch + 1

    def next(self) -> int:
        (runs, following), (worker, workers) = self.notes.numpy(), this_worker()
        following = following.copy()
        is_colleague = (runs == _run()) & (np.arange(MAX_WORKERS) % workers != worker)
        return int((following - is_colleague).max())


def _run() -> int:
    """The same positive number in all workers that a loader started together."""
    info = get_worker_info()
    return 1 + zlib.crc32(repr(info and (info.seed - info.id, info.num_workers)).encode())


def _permuted(numbers: np.ndarray, count: int, random: Random) -> np.ndarray:
    """Their images under a random permutation of `range(count)`, which takes no memory. Saved states rely on it.

    A Feistel network permutes all numbers of so many bits, and is applied again to those that land beyond `count`.
    """
    bits = max((count.bit_length() + 1) // 2, 4)
    half, mask = np.uint64(bits), np.uint64((1 << bits) - 1)
    keys = [np.uint64(random.getrandbits(64)) for _ in range(_ROUNDS)]
    numbers, pending = numbers.astype(np.uint64), np.ones(len(numbers), bool)
    while pending.any():
        left, right = numbers[pending] >> half, numbers[pending] & mask
        for key in keys:
            mixed = (right + key) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
            left, right = right, left ^ (mixed >> np.uint64(64 - bits))
        numbers[pending] = left << half | right
        pending = numbers >= count
    return numbers.astype(np.int64)
