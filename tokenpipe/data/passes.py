"""One reader's pass over a stream's source, from any position in it: its rows, each with the position after it."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from tokenpipe.collate import Collator
from tokenpipe.data.checksums import checksum
from tokenpipe.data.epochs import other_state
from tokenpipe.data.mixture import check_can_go_on, phase_of
from tokenpipe.data.order import permuted, random_for
from tokenpipe.data.packed.pools import pools
from tokenpipe.data.sharding import Reader
from tokenpipe.data.sources import HEAD, Pass, Run, StreamSource, read_runs
from tokenpipe.layout.packing import packed_length

_FETCHED_ROWS = 64  # at a time, from a source that is indexed


class Position(NamedTuple):
    """A position in a reader's endless sequence of passes. With packing: the token where a pool begins, and a row."""

    passes: int = 0
    documents: int = 0  # after the cursor
    tokens: int = 0
    rows: int = 0
    head: int = 0  # a checksum of the first documents; 0 if it is not known
    part: int = 0  # the cursor, which stays at 0 in a source that cannot seek
    skipped: int = 0


Rows = Iterator[tuple[Any, tuple[int, ...]]]
LANE_FIELDS = [*Position._fields, "given"]  # of a source of a mixture. It has given so much since the weights changed


class Passes(NamedTuple):
    """All that a reader's passes depend on."""

    packer: Collator | None
    reader: Reader  # whose share is read
    key: tuple[int, ...]  # of its random draws
    steps: int | None
    shuffle_buffer: int
    text_field: str | None
    seeks: bool
    is_unverified: bool  # the position comes from a state, and the source has not been read since

    def rows(self, source: StreamSource, position: Position) -> Rows:
        """A row of a packer is a pool, and its number there."""
        key, cursor = (*self.key, position.passes), (position.part, position.skipped)
        runs, head, has_items = self._runs(source, position)
        if self.packer is None:
            for cursor, items, first in runs:
                for number, row in enumerate(_rows_of(source, items) if has_items else items, first + 1):
                    yield row, (position.passes, number, 0, 0, head, *cursor)
            return
        taken, start = position.rows, (cursor, position.documents, position.tokens)
        draws = random_for("draws", *key).getrandbits(62)
        for pool in pools(self.packer, source if has_items else None, runs, start, draws):
            order = list(range(len(pool.sizes)))
            if self.shuffle_buffer and has_items:  # best fit sorts the rows by their longest document
                order = permuted(np.array(order), len(order), *key, pool.documents, pool.tokens, pool.cursor).tolist()
            elif self.shuffle_buffer:
                random_for("rows", *key, pool.documents, pool.tokens).shuffle(order)
            if taken > len(order) and self.is_unverified:
                raise other_state()
            before, after = (position.passes, pool.documents, pool.tokens), (head, *pool.cursor)
            for number, row in enumerate(order[taken:], taken + 1):
                yield (pool, row), (*before, number, *after)
            taken = 0
        if taken and self.is_unverified:
            raise other_state()

    def mixed(
        self, sources: list[StreamSource], stages: dict[int, list[float]], repeats: bool, numbers: list[int]
    ) -> Rows:
        """The next row is from the source that is furthest behind its share.

        `numbers` are a `Position`, whose `rows` count those given, and then the `LANE_FIELDS` of each source.
        """
        rank, world_size, worker, workers = self.key[1:]
        unit = 1 if self.packer is None else packed_length(self.packer.layout())
        lead, starts = unit * phase_of(Reader(rank, world_size, worker, workers)), list(stages)
        last_weights, width = stages[starts[-1]], len(LANE_FIELDS)
        places = range(len(Position._fields), len(numbers), width)
        lanes = {
            number: _Lane(self, source, number, numbers[0], Position(*numbers[at : at + width - 1]), repeats)
            for number, (source, at) in enumerate(zip(sources, places, strict=True))
            if any(weights[number] for weights in stages.values())
        }
        given, count = numbers[places[0] + width - 1 :: width], Position(*numbers[: places[0]]).rows
        is_endless = repeats and self.steps is not None
        while is_endless or not all(lane.has_ended() for number, lane in lanes.items() if last_weights[number]):
            stage, earlier = (bisect_right(starts, row * world_size * workers) - 1 for row in (count, count - 1))
            given, weights = given if stage == earlier else [0] * len(given), stages[starts[stage]]
            due = [number for number, lane in lanes.items() if weights[number] and (repeats or not lane.has_ended())]
            number = min(due, key=lambda number: (given[number] + lead) / weights[number])
            row = lanes[number].take()
            given[number] += 1 if self.packer is None else row[0].sizes[row[1]]
            numbers[places[number] : places[number] + width - 1], count = lanes[number].position, count + 1
            numbers[places[0] + width - 1 :: width], numbers[Position._fields.index("rows")] = given, count
            yield row, tuple(numbers)

    def _runs(self, source: StreamSource, position: Position) -> tuple[Iterator[Run], int, bool]:
        """The rest of the pass, the checksum of its head, and whether the runs are of `chunks`."""
        random = random_for("order", *self.key, position.passes)
        one_pass = Pass(self.reader, self.steps, self.shuffle_buffer, random, self.text_field)
        readers = self.reader.world_size * self.reader.workers
        if (chunks := source.chunks(readers, self.shuffle_buffer) if self.seeks else None) is not None:
            runs, head = read_runs(chunks, one_pass, (position.part, position.skipped)), source.sample()
        else:  # only reading can tell that a function's rows changed
            documents = source.documents(one_pass)
            first = list(islice(documents, HEAD))
            runs, head = iter([Run((0, 0), chain(first, documents))]), checksum(first)
        run = next(runs, Run((0, 0), iter(())))
        skipped = sum(1 for _ in islice(run.items, position.documents))
        if self.is_unverified and (skipped < position.documents or position.head not in (0, head)):
            raise other_state()
        return chain([run._replace(first=skipped)], runs), head, chunks is not None


def _rows_of(source: StreamSource, items: Iterator[Any]) -> Iterator[Any]:
    return chain.from_iterable(map(source.rows_of, iter(lambda: list(islice(items, _FETCHED_ROWS)), [])))


class _Lane:
    """One reader's share of one source of a mixture, over and over. It reads a row ahead, to know where a pass ends."""

    def __init__(
        self, passes: Passes, source: StreamSource, number: int, outer_pass: int, position: Position, repeats: bool
    ) -> None:
        self.passes, self.source, self.number = passes._replace(key=(*passes.key, outer_pass, number)), source, number
        self.position: tuple[int, ...] = position
        self.ahead: Any = None
        if position.passes and not (repeats and source.can_repeat):
            return
        if repeats and source.can_repeat and passes.reader != Reader(0, 1, 0, 1):
            unpacked = self.passes._replace(packer=None, shuffle_buffer=0, is_unverified=False)
            if next(unpacked.rows(source, Position()), None) is None:  # to keep its weight, this reader repeats it all
                self.passes = self.passes._replace(reader=Reader(0, 1, 0, 1))
        self._start()

    def has_ended(self) -> bool:
        return self.position[0] > 0 or self.ahead is None

    def take(self) -> Any:
        if self.ahead is None:
            check_can_go_on(self.source, self.number, self.position[0] == 0)
            self._start()
        if self.ahead is None:
            check_can_go_on(self.source, self.number, True)
        (row, self.position), self.ahead = self.ahead, next(self.rows, None)
        if self.ahead is None:
            self.position = Position(self.position[0] + 1)
        return row

    def _start(self) -> None:
        self.rows = self.passes.rows(self.source, Position(*self.position))
        self.ahead, self.passes = next(self.rows, None), self.passes._replace(is_unverified=False)
