"""A dataset of finished batches, streamed from files, that shards itself and resumes where it stopped."""

import os
from collections.abc import Callable, Iterator, Mapping
from itertools import count, islice
from operator import itemgetter
from typing import Any

import torch
from torch.utils.data import IterableDataset

from tokenpipe.collate.collator import Collator
from tokenpipe.core.checks import check_count, check_flag
from tokenpipe.core.forks import cached_property
from tokenpipe.core.ranks import differs_among_ranks
from tokenpipe.core.storage.urls import StorageOptions
from tokenpipe.data import frameworks
from tokenpipe.data.checksums import checksum
from tokenpipe.data.epochs import BatchSource, Place, Settings, loader_run, table_at
from tokenpipe.data.mixture import Mixed
from tokenpipe.data.order import random_for
from tokenpipe.data.packed import pools
from tokenpipe.data.packed.documents import Filler
from tokenpipe.data.passes import LANE_FIELDS, Passes, Position, Rows
from tokenpipe.data.sharding import Reader
from tokenpipe.data.sources import open_source, sample_in_memory
from tokenpipe.layout.draws import own_seed
from tokenpipe.readers.fields import Field

# A place is these numbers, the step, the rank and a position. Its reader stands `to_skip` rows after that position.
_PROGRESS = {
    "seed": 0,
    "epoch": 0,
    "workers": 0,  # how many there were; 0 before the first batch
    "taken": 0,  # rows in all epochs so far. With `steps_per_epoch`, it is the same on every rank
    "to_skip": 0,
    "whole_files": False,  # files are sharded as without `steps_per_epoch`: a position of version 1 counts on that
    "unverified": False,  # the position comes from a state, and the source has not been read since
    "old_order": False,  # as under the states of versions 1 and 2, which cannot seek
}


class TextStream(BatchSource, IterableDataset[Any]):
    """Batches from files, an iterable, or a function that gives one. Load it with `batch_size=None`.

    Paths and URLs are read by `read_texts`, with its options. `read_rows(path)` gives dicts.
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

    _state_key, _state_version = "passes", 3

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
        storage_options: StorageOptions = None,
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
        how = {"encoding": encoding, "format": format, "document": document, "storage_options": storage_options}
        self._source = open_source(source, field, **how)
        if isinstance(self._source, Mixed) and self._source.mixture.by == "tokens" and self._packer() is None:
            raise ValueError(
                "Weights are shares of tokens only in packed rows. Give the collator pack=, or leave by out."
            )
        lanes = range(len(self._source.lanes()[0]) if self._mixes_lanes() else 0)  # type: ignore[attr-defined]
        self._position = [*Position._fields, *(f"{name}_{lane}" for lane in lanes for name in LANE_FIELDS)]
        self._columns = [*_PROGRESS, *self._position]  # a worker's row ends with these: where its next epoch starts
        self.uneven_ranks = check_flag("uneven_ranks", uneven_ranks)
        self.shard_workers = check_flag("shard_workers", shard_workers)
        super().__init__(rank, world_size, 1 + len(self._columns))  # one is for `_check_workers_agree`
        drawn = torch.randint(1 << 62, [], device="cpu") if seed is None else check_count("seed", seed, 0) % (1 << 63)
        self._rows()[:, -len(self._columns)] = int(drawn)
        self._seed_was_drawn, self._skips_epochs = seed is None, False
        self._paused: tuple[tuple[Any, ...], Rows] | None = None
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
            "mixes_packed_rows": bool(packer) and self._mixes_lanes(),
            "checksum": self._source.checksum(),
        }

    def _start(self, reader: Reader, epoch: int) -> Place:
        if reader.world_size > 1 and self.steps_per_epoch is None and not self.uneven_ranks:
            raise ValueError(
                f"The {reader.world_size} ranks of this stream may get different numbers of batches, and then DDP "
                "hangs. Pass steps_per_epoch=. If no rank waits for another, as in evaluation or inside "
                "torch.distributed.algorithms.Join, pass uneven_ranks=True."
            )
        place = dict(zip(self._columns, self._rows()[reader.worker, -len(self._columns) :].tolist(), strict=True))
        if self._seed_was_drawn and not place["workers"] and self._ranks().processes > reader.world_size:
            place["seed"] = 0  # processes that have one rank must have one order, whatever torch's seed is in each
        if (place["epoch"], place["workers"]) != (epoch, reader.workers):  # go where an unbroken run would be
            taken = epoch * reader.batches_among(self.steps_per_epoch or 0) * self.batch_size
            progress = {"seed": place["seed"], "epoch": epoch, "workers": reader.workers, "taken": taken}
            position = self._pass_start(0 if self.steps_per_epoch else epoch)
            place = _PROGRESS | progress | {"to_skip": taken, "old_order": place["old_order"]} | position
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
            state = state | self._pass_start(0) | {"seed": seed, "to_skip": state["taken"]}
        state = state | {"old_order": True} if state["version"] < 3 else state
        if state["version"] == 1:
            steps = state["epoch"] * reader.batches_among(self.steps_per_epoch or 0) + state["step"]
            state = state | {"taken": steps * self.batch_size, "to_skip": 0, "whole_files": True, "head": 0}
        place = {name: state.get(name, 0) for name in [*self._columns, "step"]} | {
            "unverified": True,
            "rank": reader.rank,
        }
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
            place = place | progress | {"to_skip": 0, "unverified": False}
            place.update(zip(self._position, taken[-1][1], strict=False))  # the old order has no lanes
            self._note_next_start(reader, place)
            if place["step"] == steps:  # the next epoch in this process continues without reading from the start
                self._paused = self._signature(reader, place), rows
            yield [row for row, _ in taken], place

    def _batch(self, reader: Reader, place: Place, parts: list[Any]) -> Any:
        if self._packer() is not None:
            return pools.gather(self._fill, parts)
        if self._mixes_lanes() and (field := self._text_field()) and any(isinstance(row, Mapping) for row in parts):
            # Our collators take a batch of dicts or one of texts, but not both in one.
            parts = [{field: row} if isinstance(row, str | torch.Tensor) else row for row in parts]
        with own_seed(random_for("batch", place["seed"], *reader, place["epoch"], place["step"]).getrandbits(63)):
            return self.collator(parts)

    def _note_next_start(self, reader: Reader, place: Place) -> None:
        place = place | {"epoch": place["epoch"] + 1}
        if self.steps_per_epoch is None:
            place |= self._pass_start(place["passes"] + 1)
        self._rows()[reader.worker, -len(self._columns) :] = itemgetter(*self._columns)(place)

    def _check_workers_agree(self, reader: Reader, epoch: int) -> None:
        """Each worker notes how the source begins for it, and compares that with the notes of those before it."""
        if reader.workers == 1 or not self.shard_workers:
            return
        notes, run = self._rows()[: reader.workers, -1 - len(self._columns)], checksum([loader_run(), epoch])
        notes[reader.worker] = run << 31 | self._source.head() >> 1  # one number, so that it is written at once
        if len({note for note in notes.tolist() if note >> 31 == run}) > 1:
            raise ValueError(
                "The source gives each worker other rows, or another order, so to share them out would lose rows. "
                "If it splits its rows among the workers by itself, pass shard_workers=False. If it shuffles, give "
                "it a seed, or use the stream's shuffle_buffer= instead."
            )

    def _open(self, reader: Reader, place: Place) -> Rows:
        paused, self._paused = self._paused, None
        if paused is not None and paused[0] == self._signature(reader, place):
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

    @cached_property
    def _fill(self) -> Filler:
        return Filler(self.collator)  # type: ignore[arg-type]

    def _mixes_lanes(self) -> bool:
        return isinstance(self._source, Mixed) and (self._source.mixture.by != "rows" or self._packer() is None)

    def _pass_start(self, number: int) -> Place:
        return dict.fromkeys(self._position, 0) | {"passes": number}

    def _text_field(self) -> str | None:
        field = (self.collator.field or "text") if isinstance(self.collator, Collator) else None
        return field if isinstance(field, str) else None

    def _passes(self, reader: Reader, place: Place) -> Rows:
        """To the end of the pass; or with `steps_per_epoch`, without end."""
        yield from self._pass(reader, place)
        if self.steps_per_epoch is None:
            return
        for number in count(place["passes"] + 1):
            rows = self._pass(reader, place | {"unverified": False} | self._pass_start(number))
            if (first := next(rows, None)) is None:
                raise ValueError(
                    f"Worker {reader.worker} of rank {reader.rank} has no documents to fill steps_per_epoch with. "
                    "Use fewer workers, or leave out empty files."
                )
            yield first
            yield from rows

    def _pass(self, reader: Reader, place: Place) -> Rows:
        passes = Passes(
            self._packer(),
            reader if self.shard_workers else reader._replace(worker=0, workers=1),
            (place["seed"], *reader),
            None if place["whole_files"] else self.steps_per_epoch,
            self.shuffle_buffer,
            self._text_field(),
            not place["old_order"],
            bool(place["unverified"]),
        )
        source, numbers = self._source, [place[name] for name in self._position]
        if isinstance(source, Mixed) and self._mixes_lanes() and passes.seeks:
            return passes.mixed(*source.lanes(), source.when_exhausted == "repeat", numbers)
        return passes.rows(source, Position(*numbers[: len(Position._fields)]))

    def _signature(self, reader: Reader, place: Place) -> tuple[Any, ...]:
        return os.getpid(), reader, *(place[name] for name in self._columns if name not in ("epoch", "unverified"))


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a stream that an earlier release pickled. `_next` held each worker's next start."""
    starts, columns = state.pop("_next").tolist(), [*_PROGRESS, *Position._fields]
    if "_parts" in state:  # the first release: a list of parts, and positions of version 1
        parts = [part[0] for part in state.pop("_parts")]
        state["_source"] = (parts[0], None) if len(parts) == 1 else ([part.path for part in parts], parts[0].field)
        starts = [[seed, epoch, workers, 0, 0, workers > 0, 0, *rest, 0] for seed, epoch, workers, *rest in starts]
    table = table_at(starts[0][1], 1 + len(columns))
    table[:, -len(columns) :] = table.new_tensor([[*start[:7], True, *start[7:], 0, 0] for start in starts])
    added = {"uneven_ranks": True, "shard_workers": True, "_skips_epochs": False, "_seed_was_drawn": False}
    return state | added | {"_table": table, "_columns": columns, "_position": list(Position._fields)}
