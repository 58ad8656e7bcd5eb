"""A dataset of finished batches, streamed from files, that shards itself and resumes where it stopped."""

import os
from collections.abc import Callable, Iterator
from itertools import chain, count, islice
from random import Random
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset

from tokenpipe.collate import pools
from tokenpipe.collate.collator import Collator
from tokenpipe.core.checks import check_count, check_flag
from tokenpipe.core.ranks import differs_among_ranks
from tokenpipe.data import frameworks
from tokenpipe.data.checksums import checksum
from tokenpipe.data.epochs import BatchSource, Place, Settings, loader_run, other_state, table_at
from tokenpipe.data.sharding import Reader
from tokenpipe.data.sources import HEAD, Pass, open_source, sample_in_memory
from tokenpipe.layout.draws import own_seed
from tokenpipe.readers.fields import Field


class _Position(NamedTuple):
    """A position in a reader's endless sequence of passes. With packing: the token where a pool begins, and a row."""

    passes: int = 0
    documents: int = 0
    tokens: int = 0
    rows: int = 0
    head: int = 0  # a checksum of the first documents of the pass; 0 if it is not known


# A place is these numbers, the step, the rank and a `_Position`. Its reader stands `to_skip` rows after that position.
_PROGRESS = {
    "seed": 0,
    "epoch": 0,
    "workers": 0,  # how many there were; 0 before the first batch
    "taken": 0,  # rows in all epochs so far. With `steps_per_epoch`, it is the same on every rank
    "to_skip": 0,
    "whole_files": False,  # files are sharded as without `steps_per_epoch`: a position of version 1 counts on that
    "unverified": False,  # the position comes from a state, and the source has not been read since
}
_COLUMNS = [*_PROGRESS, *_Position._fields]  # a worker's row ends with these: the place where its next epoch starts
_OWN_COLUMNS = 1 + len(_COLUMNS)  # the first is for `_check_workers_agree`

_Rows = Iterator[tuple[Any, _Position]]  # each row, and the position after it


class TextStream(BatchSource, IterableDataset[Any]):
    """Batches from files, an iterable, or a function that gives one. Load it with `batch_size=None`.

    Paths are read by `read_texts`, with `field`, `encoding`, `format` and `document`. `read_rows(path)` gives dicts.
    Over ranks and workers each document comes once a pass. With `steps_per_epoch`, every rank gives that many
    full batches, and the next epoch reads on. Several ranks need that, or else `uneven_ranks=True`.
    `seed` fixes the order and the masks; by default torch draws it.
    Pass `shard_workers=False` if the source already gives each worker its own rows.

    >>> import tokenpipe as tp
    >>> tok = tp.WordTokenizer.fit(["a b c"])
    >>> collator = tp.CausalLM(tok, pack="concat", max_length=3, return_attention_mask="additive")
    >>> [batch["input_ids"].tolist() for batch in TextStream(["a", "b c", "c"], collator, batch_size=2)]
    [[[3, 1, 4], [5, 1, 5]], [[1, 0, 0]]]
    """

    _state_key = "passes"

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
        uneven_ranks: bool = False,
        shard_workers: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if not callable(collator):
            raise TypeError(f"The second argument is a collator or a tokenizer, not {collator!r:.60}.")
        self.collator, self.batch_size = collator, check_count("batch_size", batch_size, 1)
        self.shuffle_buffer, self.drop_last = check_count("shuffle_buffer", shuffle_buffer, 0), drop_last
        self.steps_per_epoch = None if steps_per_epoch is None else check_count("steps_per_epoch", steps_per_epoch, 1)
        self._source = open_source(source, field, encoding=encoding, format=format, document=document)
        self.uneven_ranks = check_flag("uneven_ranks", uneven_ranks)
        self.shard_workers = check_flag("shard_workers", shard_workers)
        super().__init__(rank, world_size, _OWN_COLUMNS)
        drawn = torch.randint(1 << 62, [], device="cpu") if seed is None else check_count("seed", seed, 0) % (1 << 63)
        self._rows()[:, -len(_COLUMNS)] = int(drawn)
        self._seed_was_drawn, self._skips_epochs = seed is None, False
        self._paused: tuple[tuple[Any, ...], _Rows] | None = None
        sample = sample_in_memory(source) if self._rank is None and self._ranks().world_size > 1 else None
        if sample is not None and differs_among_ranks(
            f"stream {batch_size} {shuffle_buffer} {steps_per_epoch}", sample
        ):
            raise ValueError(
                "This rank's source differs from another rank's, so to share it out would lose rows. Give every rank "
                "the whole data in the same order. If you have split it by rank already, pass rank=0, world_size=1."
            )

    def __len__(self) -> int:
        self._follow_lightning()
        if self.steps_per_epoch is not None:
            return self.steps_per_epoch
        if self._is_read_ahead() and getattr(frameworks.lightning_loader(self), "num_workers", 0) > 0:
            raise ValueError(
                "Lightning reads one batch ahead of a loader that has no length, so with workers a resumed run would "
                "skip that batch. Give the TextStream steps_per_epoch=, or the loader num_workers=0."
            )
        raise TypeError("A TextStream has a length only with steps_per_epoch=.")

    def __bool__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_paused": None, "_source": self._source.arguments()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = state if "_table" in state else _upgraded(state)
        super().__setstate__(state | {"_source": open_source(*state["_source"])})

    def _choose_epoch(self, epoch: int) -> None:
        self._skips_epochs |= epoch > self._next_epoch()
        super()._choose_epoch(epoch)

    def _check_prepared(self, loader: Any) -> None:
        gives_batches = self.batch_size > 1 or isinstance(self.collator, torch.nn.Module)
        frameworks.check_prepared_stream(loader, "TextStream", self._ranks().world_size > 1, gives_batches)

    def _is_read_ahead(self) -> bool:
        return self.steps_per_epoch is None and hasattr(frameworks.lightning_loader(self), "state_dict")

    def _settings(self, reader: Reader) -> Settings:
        packer = self._packer()
        return {
            "workers": reader.workers,
            "worker": reader.worker,
            "files": self._source.parts,
            "shuffle_buffer": self.shuffle_buffer,
            "steps_per_epoch": self.steps_per_epoch,
            "shard_workers": self.shard_workers,
            "pack": packer and pools.packing_of(packer),
            "vocab_size": packer and packer.tokenizer.vocab_size,
            "checksum": self._source.checksum(),
        }

    def _start(self, reader: Reader, epoch: int) -> Place:
        if reader.world_size > 1 and self.steps_per_epoch is None and not self.uneven_ranks:
            raise ValueError(
                f"The {reader.world_size} ranks of this stream may get different numbers of batches, and then DDP "
                "hangs. Pass steps_per_epoch=. If no rank waits for another, as in evaluation or inside "
                "torch.distributed.algorithms.Join, pass uneven_ranks=True."
            )
        place = dict(zip(_COLUMNS, self._rows()[reader.worker, -len(_COLUMNS) :].tolist(), strict=True))
        if self._seed_was_drawn and not place["workers"] and self._ranks().processes > reader.world_size:
            place["seed"] = 0  # processes that have one rank must have one order, whatever torch's seed is in each
        if (place["epoch"], place["workers"]) != (epoch, reader.workers):  # go where an unbroken run would be
            taken = epoch * reader.batches_among(self.steps_per_epoch or 0) * self.batch_size
            progress = {"seed": place["seed"], "epoch": epoch, "workers": reader.workers, "taken": taken}
            position = _Position(0 if self.steps_per_epoch else epoch)
            place = _PROGRESS | progress | {"to_skip": taken} | position._asdict()
        return place | {"step": 0, "rank": reader.rank}

    def _resume(self, reader: Reader, state: dict[str, Any]) -> Place:
        if state["rank"] != reader.rank:  # Lightning and accelerate save one rank's state
            seed = self._start(reader, 0)["seed"]
            if state.get("steps_per_epoch") is None or (self.shuffle_buffer and state["seed"] != seed):
                raise ValueError(
                    f"This state was saved with rank={state['rank']}, not {reader.rank}. Give each rank its own "
                    "state. One rank's state serves all only if every rank has steps_per_epoch= and the same seed=."
                )
            # This rank has taken as many rows of its own share.
            state = state | _Position()._asdict() | {"seed": seed, "to_skip": state["taken"]}
        if state["version"] == 1:
            steps = state["epoch"] * reader.batches_among(self.steps_per_epoch or 0) + state["step"]
            state = state | {"taken": steps * self.batch_size, "to_skip": 0, "whole_files": True, "head": 0}
        place = {name: state.get(name, 0) for name in [*_COLUMNS, "step"]} | {"unverified": True, "rank": reader.rank}
        self._note_next_start(reader, place)
        return place

    def _steps(self, reader: Reader, place: Place) -> Iterator[tuple[list[Any], Place]]:
        steps = self.steps_per_epoch and reader.batches_among(self.steps_per_epoch)
        self._check_workers_agree(reader, place["epoch"])
        rows = self._open(reader, place)
        while steps is None or place["step"] < steps:
            taken = list(islice(rows, self.batch_size))
            if len(taken) < (self.batch_size if self.drop_last else 1):
                return
            progress = {"step": place["step"] + 1, "taken": place["taken"] + len(taken)}
            place = place | progress | {"to_skip": 0, "unverified": False} | taken[-1][1]._asdict()
            self._note_next_start(reader, place)
            if place["step"] == steps:  # the next epoch in this process continues without reading from the start
                self._paused = _signature(reader, place), rows
            yield [row for row, _ in taken], place

    def _batch(self, reader: Reader, place: Place, parts: list[Any]) -> Any:
        if (packer := self._packer()) is not None:
            return pools.gather(packer, parts)
        with own_seed(_random("batch", place["seed"], *reader, place["epoch"], place["step"]).getrandbits(63)):
            return self.collator(parts)

    def _note_next_start(self, reader: Reader, place: Place) -> None:
        place = place | {"epoch": place["epoch"] + 1}
        if self.steps_per_epoch is None:
            place |= _Position(place["passes"] + 1)._asdict()
        self._rows()[reader.worker, -len(_COLUMNS) :] = [place[name] for name in _COLUMNS]

    def _check_workers_agree(self, reader: Reader, epoch: int) -> None:
        """Each worker notes how the source begins for it, and compares that with the notes of those before it."""
        if reader.workers == 1 or not self.shard_workers:
            return
        notes, run = self._rows()[: reader.workers, -_OWN_COLUMNS], checksum([loader_run(), epoch])
        notes[reader.worker] = run << 31 | self._source.head() >> 1  # one number, so that it is written at once
        if len({note for note in notes.tolist() if note >> 31 == run}) > 1:
            raise ValueError(
                "The source gives each worker other rows, or another order, so to share them out would lose rows. "
                "If it splits its rows among the workers by itself, pass shard_workers=False. If it shuffles, give "
                "it a seed, or use the stream's shuffle_buffer= instead."
            )

    def _open(self, reader: Reader, place: Place) -> _Rows:
        paused, self._paused = self._paused, None
        if paused is not None and paused[0] == _signature(reader, place):
            return paused[1]
        is_guess = self._seed_was_drawn and self._skips_epochs and self.shuffle_buffer and not place["unverified"]
        if is_guess and place["to_skip"]:
            raise ValueError(
                f"Epoch {place['epoch']} starts after the rows of the earlier epochs, but their order was drawn from "
                "torch's seed, so those rows could come again. Give the TextStream seed=0 in every run."
            )
        return islice(self._passes(reader, place), place["to_skip"], None)

    def _packer(self) -> Collator | None:
        return pools.packer_of(self.collator)

    def _text_field(self) -> str | None:
        field = (self.collator.field or "text") if isinstance(self.collator, Collator) else None
        return field if isinstance(field, str) else None

    def _passes(self, reader: Reader, place: Place) -> _Rows:
        """To the end of the pass; or with `steps_per_epoch`, without end."""
        yield from self._pass(reader, place, _Position(*(place[name] for name in _Position._fields)))
        if self.steps_per_epoch is None:
            return
        for number in count(place["passes"] + 1):
            rows = self._pass(reader, place | {"unverified": False}, _Position(number))
            if (first := next(rows, None)) is None:
                raise ValueError(
                    f"Worker {reader.worker} of rank {reader.rank} has no documents to fill steps_per_epoch with. "
                    "Use fewer workers, or leave out empty files."
                )
            yield first
            yield from rows

    def _pass(self, reader: Reader, place: Place, position: _Position) -> _Rows:
        documents, head = self._documents(reader, place, position)
        packer = self._packer()
        if packer is None:
            for number, document in enumerate(documents, position.documents + 1):
                yield document, _Position(position.passes, number, 0, 0, head)
            return
        taken = position.rows
        draws = _random("draws", place["seed"], *reader, position.passes).getrandbits(62)
        for pool in pools.pools(packer, documents, position.documents, position.tokens, draws):
            order = list(range(len(pool.rows["input_ids"])))
            if self.shuffle_buffer > 0:  # best fit sorts the rows by their longest document
                _random("rows", place["seed"], *reader, position.passes, pool.documents, pool.tokens).shuffle(order)
            if taken > len(order) and place["unverified"]:
                raise other_state()
            for number, row in enumerate(order[taken:], taken + 1):
                yield (pool, row), _Position(position.passes, pool.documents, pool.tokens, number, head)
            taken = 0
        if taken and place["unverified"]:
            raise other_state()

    def _documents(self, reader: Reader, place: Place, position: _Position) -> tuple[Iterator[Any], int]:
        """The rest of the pass, and the checksum of its head. Only reading can tell that a function's rows changed."""
        steps = None if place["whole_files"] else self.steps_per_epoch
        random = _random("order", place["seed"], *reader, position.passes)
        reader = reader if self.shard_workers else reader._replace(worker=0, workers=1)
        documents = self._source.documents(Pass(reader, steps, self.shuffle_buffer, random, self._text_field()))
        first = list(islice(documents, HEAD))
        documents, head = chain(first, documents), checksum(first)
        skipped = sum(1 for _ in islice(documents, position.documents))
        if place["unverified"] and (skipped < position.documents or position.head not in (0, head)):
            raise other_state()
        return documents, head


def _signature(reader: Reader, place: Place) -> tuple[Any, ...]:
    return os.getpid(), reader, *(place[name] for name in _COLUMNS if name not in ("epoch", "unverified"))


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a stream that an earlier release pickled. `_next` held each worker's next start."""
    starts = state.pop("_next").tolist()
    if "_parts" in state:  # the first release: a list of parts, and positions of version 1
        parts = [part[0] for part in state.pop("_parts")]
        state["_source"] = (parts[0], None) if len(parts) == 1 else ([part.path for part in parts], parts[0].field)
        starts = [[seed, epoch, workers, 0, 0, workers > 0, 0, *rest, 0] for seed, epoch, workers, *rest in starts]
    table = table_at(starts[0][1], _OWN_COLUMNS)
    table[:, -len(_COLUMNS) :] = table.new_tensor(starts)
    added = {"uneven_ranks": True, "shard_workers": True, "_skips_epochs": False, "_seed_was_drawn": False}
    return state | added | {"_table": table}


def _random(*key: object) -> Random:
    return Random(repr(key))
