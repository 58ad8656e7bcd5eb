"""Count the pieces that a pipeline's stages make, in a hash table whose keys are those of `memo.py`.

The kernel stands in the place of the model. What the table has no room for, it spells as `stages.models.spelling`
does. That is then added to a larger table, which takes the place of the full one.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from tokenpipe.engines.numba.array_ragged import SLACK, ArrayRagged
from tokenpipe.engines.numba.memo import SHORT, hash_of, key_of, same_bytes
from tokenpipe.engines.numba.pipeline import NO_ALIGNER, CompiledPipeline
from tokenpipe.engines.numba.segments import Segments, span
from tokenpipe.engines.numba.stages.kernels import Binding, bindings_of
from tokenpipe.engines.numba.stages.lookup import hash_span
from tokenpipe.engines.numba.utf8 import continues
from tokenpipe.jit.compiler import inline, kernel, stage_kernel
from tokenpipe.jit.intrinsics import copy, prefetch
from tokenpipe.stages.models.spelling import BYTE, LAST_BYTE, Spelling, spelled_pieces
from tokenpipe.stages.pipeline import Pipeline
from tokenpipe.tables.strings import Counts, Strings

FIRST_CAPACITY, GROWTH = 1 << 17, 4  # in pieces
AHEAD = 16  # pieces between asking for a slot and needing it
BYTES_PER_PIECE = 64  # pages cost nothing until they are used
# A slot, in int64. TAIL is 0 in an empty one, and START is a place in the text.
SLOT, KEY, TAIL, COUNT, START = 4, 0, 1, 2, 3
PIECES, TEXT_USED = 0, 1


class Table(NamedTuple):
    slots: np.ndarray
    text: np.ndarray  # the pieces as they came
    homes: np.ndarray  # the slot of each of those
    usage: np.ndarray

    @classmethod
    def of(cls, capacity: int) -> "Table":
        slots = np.zeros(2 * capacity * SLOT + SLOT, np.int64)
        aligned = slots[-slots.ctypes.data % 32 // 8 :][: 2 * capacity * SLOT]
        return cls(
            aligned, np.empty(capacity * BYTES_PER_PIECE, np.uint8), np.empty(capacity, np.int64), np.zeros(2, np.int64)
        )

    def counts(self) -> Counts:
        homes = self.homes[: self.usage[PIECES]]
        offsets = np.append(self.slots[homes + START], self.usage[TEXT_USED])
        return Counts(Strings(self.text, offsets), self.slots[homes + COUNT])


def compile_counter(pipeline: Pipeline) -> "TableCounter | None":
    stages = bindings_of(list(pipeline.stages))
    return None if stages is None else TableCounter(stages, pipeline)


class TableCounter:
    """The kernels' `definitions.PieceCounter`."""

    def __init__(self, stages: list[Binding], pipeline: Pipeline) -> None:
        self.stages, self.pipeline = stages, pipeline
        self._start(FIRST_CAPACITY)

    def add(self, text: ArrayRagged) -> None:
        ids, offsets, _, _ = self.compiled.idle[0].encode(text.arrays, NO_ALIGNER)
        if offsets[-1] and len(left_over := spelled_pieces(ArrayRagged(ids, offsets))):
            known, capacity = self.table.counts(), GROWTH * len(self.table.homes)
            strings = known.strings + left_over
            while capacity < max(len(strings), (len(strings.data) + SLACK) // BYTES_PER_PIECE + 1):
                capacity *= GROWTH
            self._start(capacity)
            counts = np.pad(known.counts, (0, len(left_over)), constant_values=1)
            _add_each(self.table, np.pad(strings.data, (0, SLACK)), strings.offsets, counts)

    def total(self) -> Counts:
        return self.table.counts()

    def _start(self, capacity: int) -> None:
        self.table = Table.of(capacity)
        model = Binding(count, (self.table, int(cast(Spelling, self.pipeline.model).by_character)))
        self.compiled = CompiledPipeline([*self.stages, model], self.pipeline.needs_origins)


@kernel
def _add_each(table: Table, values: np.ndarray, offsets: np.ndarray, counts: np.ndarray) -> None:
    for number in range(len(counts)):
        _add(table, values, offsets[number], offsets[number + 1] - offsets[number], counts[number])


@stage_kernel
def count(tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> None:
    table, by_character = tables[0]
    values, total = segments.values, len(segments.ends)
    spelled = bounds[0] = 0
    for number in range(total):
        start, end = span(segments, np.uint64(min(number + AHEAD, total - 1)))
        key, tail = key_of(values, start, end - start)
        prefetch(table.slots, _home(table, key, tail))
        start, end = span(segments, np.uint64(number))
        while start < end:
            stop = start + 1 if by_character else end
            while stop < end and continues(values, stop):
                stop += 1
            if not _add(table, values, start, stop - start, 1):
                for at in range(start, stop):
                    ids[spelled] = values[at] + (LAST_BYTE if at == stop - 1 else BYTE)
                    spelled += 1
            start = stop
        bounds[np.uint64(number + 1)] = spelled


@inline
def _add(table: Table, values: np.ndarray, start: int, size: int, times: int) -> bool:
    """Count one piece, unless it is new and there is no room."""
    slots, text, homes, usage = table
    key, tail = key_of(values, start, size) if size <= SHORT else (hash_span(values, start, size, 1), -size)
    slot = _home(table, key, tail)
    while slots[np.uint64(slot + TAIL)] != 0:
        if ((slots[np.uint64(slot + KEY)] ^ key) | (slots[np.uint64(slot + TAIL)] ^ tail)) == 0 and (
            size <= SHORT or same_bytes(values, start, text, slots[slot + START], size)
        ):
            slots[np.uint64(slot + COUNT)] += times
            return True
        slot = (slot + SLOT) & (len(slots) - 1)
    pieces, used = usage[PIECES], usage[TEXT_USED]
    if pieces == len(homes) or used + size + SLACK > len(text):
        return False
    slots[slot + KEY], slots[slot + TAIL], slots[slot + COUNT], slots[slot + START] = key, tail, times, used
    copy(text, used, values, start, size)
    homes[pieces], usage[PIECES], usage[TEXT_USED] = slot, pieces + 1, used + size
    return True


@inline
def _home(table: Table, key: int, tail: int) -> int:
    return ((((hash_of(key, tail) >> 32) & 0xFFFFFFFF) * (len(table.slots) // SLOT)) >> 32) * SLOT
