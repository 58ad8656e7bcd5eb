"""A dataset of finished batches, streamed from files, that shards itself and resumes where it stopped."""

import os
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain, count, islice
from random import Random
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset, get_worker_info

from tokenpipe.collate import pools
from tokenpipe.collate.base import Collator
from tokenpipe.collate.next_token import NextToken
from tokenpipe.core.checks import check_count
from tokenpipe.data import stacks
from tokenpipe.data.dealing import MAX_WORKERS, Reader
from tokenpipe.data.documents import Pass, open_source
from tokenpipe.data.ranks import check_rank, group_rank, this_worker
from tokenpipe.data.states import VERSION, check_state, checksum, other_data
from tokenpipe.layout.draws import own_seed
from tokenpipe.readers.fields import Field

_HEAD = 16  # documents


class _Position(NamedTuple):
    """A position in a reader's endless sequence of passes. With packing: the token where a pool begins, and a row."""

    passes: int = 0
    documents: int = 0
    tokens: int = 0
    rows: int = 0
    head: int = 0  # a checksum of the first documents of the pass; 0 if it is not known


class _Progress(NamedTuple):
    """How far a reader has come. It stands `to_skip` rows after its `_Position`."""

    seed: int
    epoch: int
    workers: int = 0  # how many there were; 0 until an epoch that was chosen has started
    taken: int = 0  # rows in all epochs so far. With `steps_per_epoch`, it is the same on every rank
    to_skip: int = 0
    whole_files: int = False  # files are dealt as without `steps_per_epoch`: a position of version 1 counts on that
    unverified: int = False  # the position comes from a state, and the source has not been read since


_Rows = Iterator[tuple[Any, _Position]]  # each row, and the position after it


class TextStream(IterableDataset[Any]):
    """Batches from files, an iterable, or a function that gives one. Load it with `batch_size=None`.

    Paths are read by `read_texts`, with `field`, `encoding`, `format` and `document`. `read_rows(path)` gives dicts.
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
        encoding: str | None = None,
        format: str | None = None,
        document: str | None = None,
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
        self._source = open_source(source, field, encoding=encoding, format=format, document=document)
        self._rank = check_rank(rank, world_size)
        self._paused: tuple[tuple[Any, ...], _Rows] | None = None
        drawn = torch.randint(1 << 62, [], device="cpu") if seed is None else check_count("seed", seed, 0) % (1 << 63)
        self._seed_was_drawn = seed is None
        # For each worker, where its next epoch starts.
        # In shared memory, since workers get copies of the dataset and may not outlive an epoch.
        self._next = _shared_table([[*_Progress(int(drawn), 0), *_Position()]] * MAX_WORKERS)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch, which starts where it would in an unbroken run. Without it, each follows the last."""
        epoch = check_count("epoch", epoch, 0)
        self._check_loader()  # accelerate calls this on every rank, before it starts any worker
        if stacks.accelerate_counts_epochs():
            return
        starts = self._next.numpy()
        if self._seed_was_drawn and self.shuffle_buffer and self.steps_per_epoch and epoch > starts[0, 1]:
            self._seed_was_drawn = False  # warn once
            warnings.warn(
                f"Epoch {epoch} starts after the rows of earlier epochs, in an order that was drawn from torch's seed. "
                "If an earlier run drew another, its rows come again. Give the TextStream seed=0 in every run.",
                stacklevel=2,
            )
        starts[starts[:, 1] != epoch, 1:] = [*_Progress(0, epoch), *_Position()][1:]  # each keeps its seed

    def __len__(self) -> int:
        if (epoch := stacks.lightning_epoch()) > self._start_of(0)[0].epoch:
            self.set_epoch(epoch)  # before its workers start, Lightning calls no other method
        if self.steps_per_epoch is None:
            stacks.warn_of_reading_ahead()
            raise TypeError("A TextStream has a length only with steps_per_epoch=.")
        return self.steps_per_epoch

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        self._check_loader()
        return _Epoch(self, Reader(*(self._rank or group_rank() or (0, 1)), *this_worker()))

    def __getstate__(self) -> dict[str, Any]:
        rank = self._rank or group_rank()  # a spawned worker has no group
        return vars(self) | {"_rank": rank, "_paused": None, "_source": self._source.arguments()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _upgraded(state) if "_parts" in state else state
        vars(self).update(state, _source=open_source(*state["_source"]))
        self._next.share_memory_()

    def _check_loader(self) -> None:
        _, world_size = self._rank or group_rank() or (0, 1)
        stacks.check_stream_loader(self, world_size, self.batch_size > 1 or isinstance(self.collator, torch.nn.Module))

    def _start_of(self, worker: int) -> tuple[_Progress, _Position]:
        numbers, middle = self._next.numpy()[worker].tolist(), len(_Progress._fields)
        return _Progress(*numbers[:middle]), _Position(*numbers[middle:])

    def _packer(self) -> NextToken | None:
        return pools.packer_of(self.collator)

    def _text_field(self) -> str | None:
        field = (self.collator.field or "text") if isinstance(self.collator, Collator) else None
        return field if isinstance(field, str) else None

    def _rows(self, reader: Reader, progress: _Progress, position: _Position) -> _Rows:
        """To the end of the pass; or with `steps_per_epoch`, without end."""
        yield from self._pass(reader, progress, position)
        if self.steps_per_epoch is None:
            return
        for number in count(position.passes + 1):
            rows = self._pass(reader, progress._replace(unverified=False), _Position(number))
            if (first := next(rows, None)) is None:
                raise ValueError(
                    f"Worker {reader.worker} of rank {reader.rank} has no documents to fill steps_per_epoch with. "
                    "Use fewer workers, or leave out empty files."
                )
            yield first
            yield from rows

    def _pass(self, reader: Reader, progress: _Progress, position: _Position) -> _Rows:
        documents, head = self._documents(reader, progress, position)
        packer = self._packer()
        if packer is None:
            for number, document in enumerate(documents, position.documents + 1):
                yield document, _Position(position.passes, number, 0, 0, head)
            return
        taken = position.rows
        for pool in pools.pools(packer, documents, position.documents, position.tokens):
            order = list(range(len(pool.rows["input_ids"])))
            if self.shuffle_buffer > 0:  # best fit sorts the rows by their longest document
                _random("rows", progress.seed, *reader, position.passes, pool.documents, pool.tokens).shuffle(order)
            if taken > len(order) and progress.unverified:
                raise other_data()
            for number, row in enumerate(order[taken:], taken + 1):
                yield (pool, row), _Position(position.passes, pool.documents, pool.tokens, number, head)
            taken = 0
        if taken and progress.unverified:
            raise other_data()

    def _documents(self, reader: Reader, progress: _Progress, position: _Position) -> tuple[Iterator[Any], int]:
        """The rest of the pass, and the checksum of its head. Only reading can tell that a function's rows changed."""
        steps = None if progress.whole_files else self.steps_per_epoch
        random = _random("order", progress.seed, *reader, position.passes)
        documents = self._source.documents(Pass(reader, steps, self.shuffle_buffer, random, self._text_field()))
        first = list(islice(documents, _HEAD))
        documents, head = chain(first, documents), checksum(first)
        skipped = sum(1 for _ in islice(documents, position.documents))
        if progress.unverified and (skipped < position.documents or position.head not in (0, head)):
            raise other_data()
        return documents, head


class _Epoch(Iterator[Any]):
    """One reader's epoch, and its state for a `StatefulDataLoader`."""

    def __init__(self, stream: TextStream, reader: Reader) -> None:
        self.stream, self.reader, self.step = stream, reader, 0
        self.steps = stream.steps_per_epoch and reader.batches_among(stream.steps_per_epoch)
        self.rows: _Rows | None = None
        progress, position = stream._start_of(reader.worker)
        if progress.workers != reader.workers:  # no position is known: go where an unbroken run would be
            taken = progress.epoch * (self.steps or 0) * stream.batch_size
            progress = _Progress(progress.seed, progress.epoch, reader.workers, taken, to_skip=taken)
            position = _Position(progress.epoch if self.steps is None else 0)
        self.progress, self.position = progress, position
        self.previous = self.step, progress, position  # before the last batch

    def __next__(self) -> Any:
        stream = self.stream
        if self.steps is not None and self.step >= self.steps:
            if self.rows is not None:  # the next epoch in this process continues without reading from the start
                stream._paused, self.rows = (self._signature(), self.rows), None
            self._record_next_epoch()
            raise StopIteration
        if self.rows is None:
            self.rows = self._open()
        taken = list(islice(self.rows, stream.batch_size))
        ended = len(taken) < (stream.batch_size if stream.drop_last else 1)
        if not ended:
            self.previous = self.step, self.progress, self.position
            self.position, self.step = taken[-1][1], self.step + 1
            self.progress = self.progress._replace(taken=self.progress.taken + len(taken), to_skip=0, unverified=False)
        self._record_next_epoch()
        if ended:
            raise StopIteration
        return self._batch([row for row, _ in taken])

    def _open(self) -> _Rows:
        paused, self.stream._paused = self.stream._paused, None
        if paused is not None and paused[0] == self._signature():
            return paused[1]
        rows = self.stream._rows(self.reader, self.progress, self.position)
        return islice(rows, self.progress.to_skip, None)

    def _batch(self, rows: list[Any]) -> Any:
        if (packer := self.stream._packer()) is not None:
            return pools.gather(packer, rows)
        random = _random("batch", self.progress.seed, *self.reader, self.progress.epoch, self.step)
        with own_seed(random.getrandbits(63)):
            return self.stream.collator(rows)

    def _signature(self) -> tuple[Any, ...]:
        return os.getpid(), self.reader, self.progress._replace(epoch=0, unverified=False), self.position

    def _record_next_epoch(self) -> None:
        position = _Position(self.position.passes + 1) if self.steps is None else self.position
        progress = self.progress._replace(epoch=self.progress.epoch + 1)
        self.stream._next.numpy()[self.reader.worker] = *progress, *position

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """What a saved position depends on, besides the rank."""
        stream, packer = self.stream, self.stream._packer()
        return {
            "world_size": self.reader.world_size,
            "workers": self.reader.workers,
            "worker": self.reader.worker,
            "files": stream._source.parts,
            "shuffle_buffer": stream.shuffle_buffer,
            "steps_per_epoch": stream.steps_per_epoch,
            "pack": packer and pools.packing_of(packer),
            "vocab_size": packer and packer.tokenizer.vocab_size,
            "checksum": stream._source.checksum(),
        }

    def state_dict(self) -> dict[str, Any]:
        is_ahead = self.steps is None and get_worker_info() is None and stacks.lightning_holds_a_batch()
        step, progress, position = self.previous if is_ahead else (self.step, self.progress, self.position)
        state = {"version": VERSION, "rank": self.reader.rank, "step": step}
        return state | progress._asdict() | position._asdict() | self._settings

    def load_state_dict(self, state: dict[str, Any]) -> None:
        check_state(state, "TextStream", self._settings, is_own="passes" in state)
        if state["rank"] != self.reader.rank:
            state = self._from_other_rank(state)
        if state["version"] == 1:
            taken = (state["epoch"] * (self.steps or 0) + state["step"]) * self.stream.batch_size
            state = state | {"taken": taken, "to_skip": 0, "whole_files": True, "unverified": True, "head": 0}
        self.progress = _Progress(*(state[name] for name in _Progress._fields))._replace(unverified=True)
        self.position = _Position(*(state[name] for name in _Position._fields))
        self.step, self.rows = state["step"], None
        self.previous = self.step, self.progress, self.position
        self._record_next_epoch()

    def _from_other_rank(self, state: dict[str, Any]) -> dict[str, Any]:
        """Lightning and accelerate save one rank's state. Each other rank has taken as many rows of its own share."""
        same_order = state["seed"] == self.progress.seed or self.stream.shuffle_buffer == 0
        if state.get("steps_per_epoch") is None or not same_order:
            raise ValueError(
                f"This state was saved with rank={state['rank']}, not {self.reader.rank}. Give each rank its own "
                "state. One rank's state serves all only if every rank has steps_per_epoch= and the same seed=."
            )
        return state | _Position()._asdict() | {"seed": self.progress.seed, "to_skip": state["taken"]}


def _shared_table(rows: list[list[int]]) -> torch.Tensor:
    return torch.tensor(rows, dtype=torch.int64, device="cpu").share_memory_()


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a stream that was pickled with a list of parts, and positions of version 1."""
    parts = [part[0] for part in state.pop("_parts")]
    source = (parts[0], None) if len(parts) == 1 else ([part.path for part in parts], parts[0].field)
    starts = []
    for seed, epoch, workers, *position in state["_next"].tolist():
        starts.append([*_Progress(seed, epoch, workers, whole_files=workers > 0), *_Position(*position)])
    return state | {"_source": source, "_next": _shared_table(starts), "_seed_was_drawn": False}


def _random(*key: object) -> Random:
    return Random(repr(key))
