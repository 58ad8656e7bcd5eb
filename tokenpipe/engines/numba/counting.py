"""Count the pieces that a pipeline's stages make, in a hash table whose keys are those of `memo.py`.

The kernel stands in the place of the model. What the table has no room for, it spells as `stages.models.spelling`
does, and Python counts that. A table that fills up is emptied into the counts, and a larger one takes its place.
"""

from collections import Counter
from typing import Any, NamedTuple, cast

import numpy as np

from tokenpipe.engines.numba.array_ragged import SLACK, ArrayRagged
from tokenpipe.engines.numba.intrinsics import copy, prefetch
from tokenpipe.engines.numba.jit import inline, stage_kernel
from tokenpipe.engines.numba.memo import SHORT, long_key, short_key
from tokenpipe.engines.numba.pipeline import NO_ALIGNER, Workspace
from tokenpipe.engines.numba.segments import Segments, span
from tokenpipe.engines.numba.stages.kernels import KERNELS, Binding
from tokenpipe.engines.numba.stages.lookup import read_chunk
from tokenpipe.engines.numba.utf8 import continues
from tokenpipe.stages.models.spelling import BYTE, LAST_BYTE, SEPARATOR, Spelling, separated, spelled_pieces, summed
from tokenpipe.stages.pipeline import Pipeline

FIRST_CAPACITY, GROWTH = 1 << 17, 4  # in pieces
AHEAD = 16  # pieces between asking for a slot and needing it
BYTES_PER_PIECE = 64  # pages cost nothing until they are used
# A slot, in int64. TAIL is 0 in an empty one, and START is a place in the text.
SLOT, KEY, TAIL, COUNT, START = 4, 0, 1, 2, 3
PIECES, TEXT_USED = 0, 1


class Table(NamedTuple):
    slots: np.ndarray
    text: np.ndarray  # the pieces as they came, each with a SEPARATOR after it
    homes: np.ndarray  # the slot of each of those
    usage: np.ndarray

    @classmethod
    def of(cls, capacity: int) -> "Table":
        slots = np.zeros(2 * capacity * SLOT + SLOT, np.int64)
        aligned = slots[-slots.ctypes.data % 32 // 8 :][: 2 * capacity * SLOT]
        return cls(
            aligned, np.empty(capacity * BYTES_PER_PIECE, np.uint8), np.empty(capacity, np.int64), np.zeros(2, np.int64)
        )

    def is_crowded(self) -> bool:
        return max(self.usage[PIECES], self.usage[TEXT_USED] // BYTES_PER_PIECE) > 0.75 * len(self.homes)

    def counts(self) -> dict[str, int]:
        counts = self.slots[self.homes[: self.usage[PIECES]] + COUNT]
        return dict(zip(separated(self.text[: self.usage[TEXT_USED]]), counts.tolist(), strict=True))


def compile_counter(pipeline: Pipeline) -> "TableCounter | None":
    stages: list[Any] = list(pipeline.stages)
    if not all(type(stage) in KERNELS for stage in stages):
        return None
    return TableCounter([KERNELS[type(stage)](stage) for stage in stages], pipeline)


class TableCounter:
    """The kernels' `definitions.PieceCounter`."""

    def __init__(self, stages: list[Binding], pipeline: Pipeline) -> None:
        self.stages, self.pipeline = stages, pipeline
        self.counts: Counter[str] = Counter()
        self._start(FIRST_CAPACITY)

    def add(self, text: ArrayRagged) -> None:
        if self.table.is_crowded():
            self.counts.update(self.table.counts())
            self._start(GROWTH * len(self.table.homes))
        ids, offsets, _, _ = self.workspace.encode(text.arrays, NO_ALIGNER)
        if offsets[-1]:
            self.counts.update(spelled_pieces(ArrayRagged(ids, offsets)))

    def total(self) -> Counter[str]:
        return summed([Counter(self.table.counts()), self.counts])

    def _start(self, capacity: int) -> None:
        self.table = Table.of(capacity)
        model = Binding(count, (self.table, int(cast(Spelling, self.pipeline.model).by_character)))
        self.workspace = Workspace([*self.stages, model], self.pipeline.needs_origins)


@stage_kernel
def count(tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> None:
    table, by_character = tables[0]
    values, total = segments.values, len(segments.ends)
    spelled = bounds[0] = 0
    for number in range(total):
        start, end = span(segments, np.uint64(min(number + AHEAD, total - 1)))
        key, tail = short_key(values, start, min(end - start, SHORT))
        prefetch(table.slots, _home(table, key, tail))
        start, end = span(segments, np.uint64(number))
        while start < end:
            stop = start + 1 if by_character else end
            while stop < end and continues(values, stop):
                stop += 1
            if not _add(table, values, start, stop - start):
                for at in range(start, stop):
                    ids[spelled] = values[at] + (LAST_BYTE if at == stop - 1 else BYTE)
                    spelled += 1
            start = stop
        bounds[np.uint64(number + 1)] = spelled


@inline
def _add(table: Table, values: np.ndarray, start: int, size: int) -> bool:
    """Count one piece, unless it is new and there is no room."""
    slots, text, homes, usage = table
    key, tail = short_key(values, start, size) if size <= SHORT else long_key(values, start, size)
    slot = _home(table, key, tail)
    while slots[np.uint64(slot + TAIL)] != 0:
        if ((slots[np.uint64(slot + KEY)] ^ key) | (slots[np.uint64(slot + TAIL)] ^ tail)) == 0 and (
            size <= SHORT or _same(values, start, text, slots[slot + START], size)
        ):
            slots[np.uint64(slot + COUNT)] += 1
            return True
        slot = (slot + SLOT) & (len(slots) - 1)
    pieces, used = usage[PIECES], usage[TEXT_USED]
    if pieces == len(homes) or used + size + SLACK > len(text):
        return False
    slots[slot + KEY], slots[slot + TAIL], slots[slot + COUNT], slots[slot + START] = key, tail, 1, used
    copy(text, used, values, start, size)
    text[used + size], homes[pieces] = SEPARATOR, slot
    usage[PIECES], usage[TEXT_USED] = pieces + 1, used + size + 1
    return True


@inline
def _home(table: Table, key: int, tail: int) -> int:
    mixed = (key + tail * 0x2545F4914F6CDD1D) * 0x5851F42D4C957F2D
    return ((((mixed >> 32) & 0xFFFFFFFF) * (len(table.slots) // SLOT)) >> 32) * SLOT  # by its highest bits


@inline
def _same(values: np.ndarray, start: int, text: np.ndarray, at: int, size: int) -> bool:
    for index in range((size + 7) >> 3):
        if read_chunk(values, start, size, index) != read_chunk(text, at, size, index):
            return False
    return True
