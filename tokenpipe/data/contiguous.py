"""Batches of running text for a language model. Each batch follows from its number, so resuming reads nothing."""

from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from tokenpipe.core.checks import check_count, check_flag
from tokenpipe.core.ragged import Ragged
from tokenpipe.data import frameworks
from tokenpipe.data.epochs import BatchSource, Place, Settings, table_at
from tokenpipe.data.running_text import RunningText
from tokenpipe.data.sharding import Reader
from tokenpipe.data.tokens import TokenDataset
from tokenpipe.moved import moved_name

_ROUNDS = 6
__getattr__ = partial(moved_name, __name__)  # for the pickles of earlier releases


class ContiguousBatches(BatchSource, IterableDataset[dict[str, Tensor]]):
    """`input_ids`, and their next tokens as `targets`, from documents laid end to end. Load it with `batch_size=None`.

    The id `separator` follows each document. By default it is the closing id that token files record, and for a
    `Ragged` there is none. Row i of a batch continues row i of the batch before, unless `shuffle` is set.
    All batches are full: the last ids, which fill no batch on every rank, are left out.

    >>> documents = Ragged(torch.arange(1, 9), torch.tensor([0, 3, 8]))
    >>> [batch["input_ids"].tolist() for batch in ContiguousBatches(documents, 2, 2, separator=0)]
    [[[1, 2], [4, 5]], [[3, 0], [6, 7]]]
    """

    _state_key = "separator"

    def __init__(
        self,
        documents: TokenDataset | Ragged,
        batch_size: int,
        length: int,
        separator: int | Literal["auto"] | None = "auto",
        shuffle: bool = False,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.batch_size, self.length = check_count("batch_size", batch_size, 1), check_count("length", length, 1)
        self.shuffle, self.seed = check_flag("shuffle", shuffle), check_count("seed", seed, 0)
        self._text = RunningText(documents, separator)
        super().__init__(rank, world_size)
        len(self)  # too few ids fail here, not in a worker

    def __len__(self) -> int:
        self._follow_lightning()
        return self._step_count(self._ranks().world_size)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_table" not in state:  # from an earlier release
            state["_table"] = table_at(int(state.pop("_epochs").notes[1].max()))
        super().__setstate__(state)

    def _check_prepared(self, loader: Any) -> None:
        frameworks.check_prepared_stream(loader, "ContiguousBatches", self._ranks().world_size > 1, True)

    def _settings(self, reader: Reader) -> Settings:
        """The rank is not among them, so one rank's state serves all."""
        return {
            "workers": reader.workers,
            "worker": reader.worker,
            "batch_size": self.batch_size,
            "length": self.length,
            "separator": self._text.separator,
            "shuffle": self.shuffle,
            "seed": self.seed,
            "checksum": self._text.checksum(),
        }

    def _steps(self, reader: Reader, place: Place) -> Iterator[tuple[int, Place]]:
        """Workers make the batches in turn."""
        numbers = range(reader.worker, self._step_count(reader.world_size), reader.workers)
        return ((numbers[step], place | {"step": step + 1}) for step in range(place["step"], len(numbers)))

    def _step_count(self, world_size: int) -> int:
        step_size = world_size * self.batch_size * self.length
        if len(self._text) <= step_size:
            raise ValueError(
                f"The documents have {len(self._text):,} ids, and one batch of {self.batch_size} x {self.length} on "
                f"{world_size} rank(s) needs {step_size + 1:,}. Lower batch_size or length."
            )
        return (len(self._text) - 1) // step_size

    def _batch(self, reader: Reader, place: Place, parts: int) -> dict[str, Tensor]:
        rows = np.arange(self.batch_size, dtype=np.int64) + reader.rank * self.batch_size
        windows = rows * self._step_count(reader.world_size) + parts
        if self.shuffle:
            random = Random(repr((self.seed, place["epoch"])))
            windows = _permuted(windows, (len(self._text) - 1) // self.length, random)
        starts = (windows * self.length).tolist()
        ids = np.stack([self._text.read(start, start + self.length + 1) for start in starts])
        return {"input_ids": torch.from_numpy(ids[:, :-1].copy()), "targets": torch.from_numpy(ids[:, 1:].copy())}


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
