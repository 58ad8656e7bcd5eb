"""What the sampler, the stream and `ContiguousBatches` share: their ranks, their epochs and their saved state.

Each is a `BatchSource`. It says which batches follow from a *place*: a few numbers, among them the epoch and the step.
A saved state is a place, and the settings that the batches depend on.
"""

import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from multiprocessing.context import get_spawning_popen
from typing import Any, ClassVar

import numpy as np
import torch
from torch.utils.data import get_worker_info

from tokenpipe.core.checks import check_count
from tokenpipe.core.ranks import Ranks, check_rank, data_parallel_ranks
from tokenpipe.data import frameworks
from tokenpipe.data.sharding import Reader

MAX_WORKERS = 1024  # of one rank
OTHER_DATA = "other data, or with the same data in another order"

Place = dict[str, int]
Settings = dict[str, Any]


class BatchSource(ABC):
    """A subclass gives `_settings`, `_steps` and `_batch`. If a place has more numbers, also `_start` and `_resume`."""

    _state_key: ClassVar[str]  # a key that only its own states have
    _state_version: ClassVar[int] = 2  # version 1 has no checksums, and fewer settings
    _runs_in_workers: ClassVar[bool] = True
    _spawners_ranks: Ranks | None = None  # a spawned worker has no process group to ask
    _told: tuple[int, int] | None = None

    def __init__(self, rank: int | None, world_size: int | None, own_columns: int = 0) -> None:
        self._rank = check_rank(rank, world_size)
        self._keep(torch.zeros(MAX_WORKERS, 2 + own_columns, dtype=torch.int64, device="cpu"))

    @abstractmethod
    def _settings(self, reader: Reader) -> Settings:
        """What the batches depend on, besides the place."""

    @abstractmethod
    def _steps(self, reader: Reader, place: Place) -> Iterator[tuple[Any, Place]]:
        """For each batch that is left in the epoch: what it is made from, and the place after it."""

    @abstractmethod
    def _batch(self, reader: Reader, place: Place, parts: Any) -> Any: ...

    @abstractmethod
    def _check_prepared(self, loader: Any) -> None:
        """Raise if this loader of accelerate would lose or repeat rows."""

    def _start(self, reader: Reader, epoch: int) -> Place:
        return {"epoch": epoch, "step": 0}

    def _resume(self, reader: Reader, state: dict[str, Any]) -> Place:
        return {"epoch": state["epoch"], "step": state["step"]}

    def _is_read_ahead(self) -> bool:
        """Whether the loader's state is saved while one batch has been fetched and not yet used."""
        return False

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch, which starts where it would in an unbroken run. Without it, each follows the last."""
        epoch = check_count("epoch", epoch, 0)
        if (loader := frameworks.prepared_loader(self)) is not None:
            self._check_prepared(loader)  # this runs on every rank, before any worker starts
            # A prepared loader passes on its own count as each epoch starts. That count begins at 0 in each process,
            # and would undo a loaded state. If the user set the count, the same call comes twice with no batch between.
            told, self._told = self._told, (epoch, self._next_epoch())
            if epoch == loader.iteration and told != self._told:
                return
        self._choose_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        return Epoch(self, self._reader(), self._next_epoch())

    def __getstate__(self) -> dict[str, Any]:
        self._rows()
        # Any other pickle has no rank, since every rank may load it.
        return vars(self) | {"_spawners_ranks": get_spawning_popen() and data_parallel_ranks(), "_told": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not self._table.is_shared():
            self._keep(self._table)

    def _ranks(self) -> Ranks:
        found = data_parallel_ranks() or self._spawners_ranks or Ranks()
        return found if self._rank is None else Ranks(*self._rank, found.processes)

    def _reader(self) -> Reader:
        return Reader(*self._ranks()[:2], *self._worker())

    def _worker(self) -> tuple[int, int]:
        """Its number, and how many its loader has."""
        info = get_worker_info() if self._runs_in_workers else None
        return (0, 1) if info is None else (info.id, info.num_workers)

    def _follow_lightning(self) -> None:
        """For `__len__`, which is the only method that Lightning calls before it starts the workers."""
        if (epoch := frameworks.lightning_epoch(self)) > self._next_epoch():
            self._choose_epoch(epoch)

    def _keep(self, table: torch.Tensor) -> None:
        self._table, self._process = table.share_memory_() if self._runs_in_workers else table, os.getpid()

    def _rows(self) -> np.ndarray:
        """One for each worker: its loader's run, the epoch after its own, and the columns of the subclass.

        They are in shared memory, since workers get copies of the dataset and may not outlive an epoch.
        """
        if self._process != os.getpid() and get_worker_info() is None:  # another rank, which counts for itself
            self._keep(self._table.clone())
        return self._table.numpy()

    def _choose_epoch(self, epoch: int) -> None:
        self._rows()[:, :2], self._told = (0, epoch), None

    def _begin_epoch(self, epoch: int) -> None:
        rows, (worker, workers) = self._rows(), self._worker()
        rows[worker::workers, 0] = loader_run()  # first, as `_next_epoch` reads it last
        rows[worker::workers, 1] = epoch + 1

    def _next_epoch(self) -> int:
        """All workers must agree, even if one starts late or was stopped before its first batch. So each reads all."""
        rows, (worker, workers) = self._rows(), self._worker()
        following = rows[:, 1].copy()
        is_colleague = (rows[:, 0] == loader_run()) & (np.arange(MAX_WORKERS) % workers != worker)
        return int((following - is_colleague).max())


class Epoch(Iterator[Any]):
    """One reader's epoch, and its state for a `StatefulDataLoader`."""

    def __init__(self, source: BatchSource, reader: Reader, epoch: int) -> None:
        self.source, self.reader = source, reader
        self.is_read_ahead = source._is_read_ahead()
        self.settings: Settings = {}
        self._go_to(source._start(reader, epoch))

    def _go_to(self, place: Place) -> None:
        self.place = self.used = place
        self.steps = self.source._steps(self.reader, place)

    def __next__(self) -> Any:
        # An epoch counts from the first batch that is used: loaders call `iter` twice, and drop what they read ahead.
        if self.place["step"] == (1 if self.is_read_ahead else 0):
            self.source._begin_epoch(self.place["epoch"])
        self.used = self.place
        parts, self.place = next(self.steps)
        return self.source._batch(self.reader, self.place, parts)

    def state_dict(self) -> dict[str, Any]:
        place = self.used if self.is_read_ahead else self.place
        return {"version": self.source._state_version} | place | self._settings()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("version") not in range(1, self.source._state_version + 1) or not self._is_own(state):
            raise ValueError(f"This state is not a {type(self.source).__name__}'s, or is from a newer tokenpipe.")
        for name, value in self._settings().items():
            if state.get(name, value) != value:
                raise other_state(OTHER_DATA if name == "checksum" else f"{name}={state[name]!r}, not {value!r}")
        self._go_to(self.source._resume(self.reader, state))
        self.source._begin_epoch(self.place["epoch"])

    def _is_own(self, state: dict[str, Any]) -> bool:
        keys = [key for key in ["passes", "separator", "step"] if key in state]  # a sampler's first had only the last
        return keys[:1] == [self.source._state_key]

    def _settings(self) -> Settings:
        self.settings = self.settings or {"world_size": self.reader.world_size} | self.source._settings(self.reader)
        return self.settings


def other_state(difference: str = OTHER_DATA) -> ValueError:
    return ValueError(
        f"This state was saved with {difference}. "
        "Resume with the same data and settings, or start a new epoch with set_epoch and no state."
    )


def loader_run() -> int:
    """The same positive number in all workers that a loader started together."""
    info = get_worker_info()
    return 1 + zlib.crc32(repr(info and (info.seed - info.id, info.num_workers)).encode())


def table_at(epoch: int, own_columns: int = 0) -> torch.Tensor:
    """For a source that an earlier release pickled, which counted its epochs in its own way."""
    return torch.tensor([[0, epoch] + [0] * own_columns] * MAX_WORKERS, device="cpu")
