"""A dataset of finished batches, streamed from files, that shards itself and resumes where it stopped."""

import os
from collections.abc import Callable, Iterator
from itertools import count, islice
from random import Random
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset, get_worker_info

from tokenpipe.collate import pools
from tokenpipe.collate.next_token import NextToken
from tokenpipe.core.checks import check_count
from tokenpipe.data.documents import read_documents, spans_of
from tokenpipe.data.ranks import check_rank, group_rank
from tokenpipe.layout.draws import own_seed
from tokenpipe.readers.fields import Field
from tokenpipe.readers.source import Span
from tokenpipe.readers.splitting import split_round_robin

_VERSION = 1
_MAX_WORKERS = 1024


class _Position(NamedTuple):
    """A position in a reader's endless sequence of passes. With packing: the token where a pool begins, and a row."""

    passes: int
    documents: int = 0
    tokens: int = 0
    rows: int = 0


class _Reader(NamedTuple):
    rank: int
    world_size: int
    worker: int
    workers: int


_Rows = Iterator[tuple[Any, _Position]]  # each row, and the position after it


class TextStream(IterableDataset[Any]):
    """Batches from files, an iterable, or a function that gives one. Load it with `batch_size=None`.

    Over ranks and workers each document comes once an epoch. With `steps_per_epoch`, every rank gives that many
    full batches, and the next epoch reads on. `seed` fixes the order and the masks; by default torch draws it.

    >>> import tokenpipe as tp
    >>> tok = tp.WordTokenizer.fit(["a b c"])
    >>> collator = tp.CausalLM(tok, pack="concat", max_length=3, return_attention_mask="additive")
    >>> [batch["input_ids"].tolist() for batch in TextStream(["a", "b c", "c"], collator, batch_size=2)]
    [[[3, 1, 4], [5, 1, 5]], [[1, 0, 0]]]
    """

    def __init__(
        self,
        source: Any,
        collator: Callable[[Any], Any],
        batch_size: int,
        *,
        field: Field = None,
        shuffle_buffer: int = 0,
        seed: int | None = None,
        steps_per_epoch: int | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if not callable(collator):
            raise TypeError(f"The second argument is a collator or a tokenizer, not {collator!r:.60}.")
        self.collator, self.batch_size = collator, check_count("batch_size", batch_size, 1)
        self.shuffle_buffer, self.drop_last = check_count("shuffle_buffer", shuffle_buffer, 0), drop_last
        self.steps_per_epoch = None if steps_per_epoch is None else check_count("steps_per_epoch", steps_per_epoch, 1)
        self._parts, self._rank = spans_of(source, field), check_rank(rank, world_size)
        self._used = False
        self._paused: tuple[tuple[Any, ...], _Rows] | None = None
        # For each worker, its next epoch: the seed, the epoch, how many workers there were, and a _Position.
        # In shared memory, since workers get copies of the dataset and may not outlive an epoch.
        self._next = torch.zeros(_MAX_WORKERS, 7, dtype=torch.int64, device="cpu").share_memory_()
        drawn = torch.randint(1 << 62, [], device="cpu") if seed is None else check_count("seed", seed, 0) % (1 << 63)
        self._next[:, 0] = drawn

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch. Without it, each follows the last."""
        epoch = check_count("epoch", epoch, 0)
        self._next[self._next[:, 1] != epoch, 1:] = torch.tensor([epoch, 0, *_Position(epoch)])

    def __len__(self) -> int:
        if self.steps_per_epoch is None:
            raise TypeError("A TextStream has a length only with steps_per_epoch=.")
        return self.steps_per_epoch

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        info = get_worker_info()
        worker = (0, 1) if info is None else (info.id, info.num_workers)
        return _Epoch(self, _Reader(*(self._rank or group_rank() or (0, 1)), *worker))

    def __getstate__(self) -> dict[str, Any]:
        rank = self._rank or group_rank()  # a spawned worker has no group
        return vars(self) | {"_rank": rank, "_paused": None, "_parts": list(map(tuple, self._parts))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _parts=[Span(*part) for part in state["_parts"]])
        self._next.share_memory_()

    def _packer(self) -> NextToken | None:
        return pools.packer_of(self.collator)

    def _rows(self, reader: _Reader, seed: int, position: _Position) -> _Rows:
        """To the end of the pass; or with `steps_per_epoch`, without end."""
        yield from self._pass(reader, seed, position)
        if self.steps_per_epoch is None:
            return
        for number in count(position.passes + 1):
            rows = self._pass(reader, seed, _Position(number))
            if (first := next(rows, None)) is None:
                raise ValueError(
                    f"Worker {reader.worker} of rank {reader.rank} has no documents to fill steps_per_epoch with. "
                    "Use fewer workers, or leave out empty files."
                )
            yield first
            yield from rows

    def _pass(self, reader: _Reader, seed: int, position: _Position) -> _Rows:
        if isinstance(self._parts[0].source, Iterator) and (self._used or get_worker_info() is not None):
            raise ValueError(
                "An iterator can be read only once, and not by workers. Give TextStream a function that makes it."
            )
        self._used = True
        spans = split_round_robin(split_round_robin(self._parts, *reader[:2]), *reader[2:])
        documents = read_documents(spans, self.shuffle_buffer, _random("order", seed, *reader, position.passes))
        documents = islice(documents, position.documents, None)
        packer = self._packer()
        if packer is None:
            for number, document in enumerate(documents, position.documents + 1):
                yield document, _Position(position.passes, number)
            return
        taken = position.rows
        for pool in pools.pools(packer, documents, position.documents, position.tokens):
            order = list(range(len(pool.rows["input_ids"])))
            if self.shuffle_buffer > 0:  # best fit sorts the rows by their longest document
                _random("rows", seed, *reader, position.passes, pool.documents, pool.tokens).shuffle(order)
            for number, row in enumerate(order[taken:], taken + 1):
                yield (pool, row), _Position(position.passes, pool.documents, pool.tokens, number)
            taken = 0


class _Epoch(Iterator[Any]):
    """One reader's epoch, and its state for a `StatefulDataLoader`."""

    def __init__(self, stream: TextStream, reader: _Reader) -> None:
        self.stream, self.reader, self.step = stream, reader, 0
        self.seed, self.epoch, workers, *position = stream._next[reader.worker].tolist()
        self.position = _Position(*position) if workers == reader.workers else _Position(position[0])
        self.rows: _Rows | None = None

    def __next__(self) -> Any:
        stream, reader = self.stream, self.reader
        steps = stream.steps_per_epoch
        if steps is not None and self.step >= len(range(reader.worker, steps, reader.workers)):
            if self.rows is not None:  # the next epoch in this process continues without reading from the start
                stream._paused, self.rows = (self._signature(), self.rows), None
            self._record_next_epoch()
            raise StopIteration
        if self.rows is None:
            paused, stream._paused = stream._paused, None
            continues = paused is not None and paused[0] == self._signature()
            self.rows = paused[1] if paused and continues else stream._rows(reader, self.seed, self.position)
        taken = list(islice(self.rows, stream.batch_size))
        ended = len(taken) < (stream.batch_size if stream.drop_last else 1)
        if not ended:
            self.position, self.step = taken[-1][1], self.step + 1
        self._record_next_epoch()
        if ended:
            raise StopIteration
        return self._batch([row for row, _ in taken])

    def _batch(self, rows: list[Any]) -> Any:
        if (packer := self.stream._packer()) is not None:
            return pools.gather(packer, rows)
        with own_seed(_random("batch", self.seed, *self.reader, self.epoch, self.step).getrandbits(63)):
            return self.stream.collator(rows)

    def _signature(self) -> tuple[Any, ...]:
        return os.getpid(), self.reader, self.seed, self.position

    def _record_next_epoch(self) -> None:
        position = _Position(self.position.passes + 1) if self.stream.steps_per_epoch is None else self.position
        self.stream._next.numpy()[self.reader.worker] = self.seed, self.epoch + 1, self.reader.workers, *position

    def _settings(self) -> dict[str, Any]:
        """The settings that a saved position depends on."""
        packer = self.stream._packer()
        return self.reader._asdict() | {
            "files": len(self.stream._parts),
            "shuffle_buffer": self.stream.shuffle_buffer,
            "pack": packer and pools.packing_of(packer),
        }

    def state_dict(self) -> dict[str, Any]:
        progress = {"version": _VERSION, "seed": self.seed, "epoch": self.epoch, "step": self.step}
        return progress | self.position._asdict() | self._settings()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("version") != _VERSION:
            raise ValueError("This state is not a TextStream's, or is from a newer tokenpipe.")
        for name, value in self._settings().items():
            if state[name] != value:
                raise ValueError(
                    f"This state was saved with {name}={state[name]!r}, not {value!r}. "
                    "Resume with the same settings, and give each rank its own state."
                )
        self.seed, self.epoch, self.step = state["seed"], state["epoch"], state["step"]
        self.position, self.rows = _Position(*(state[name] for name in _Position._fields)), None
        self._record_next_epoch()


def _random(*key: object) -> Random:
    return Random(repr(key))
