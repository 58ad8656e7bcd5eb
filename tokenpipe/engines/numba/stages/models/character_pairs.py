"""The kernel of `stages.models.character_pairs`."""

from typing import Any

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba.memo import LONGEST, tokenize_pieces
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments
from tokenpipe.engines.numba.stages.models.merger import by_merging, new_merger
from tokenpipe.engines.numba.stages.models.parts import cut_into_parts
from tokenpipe.engines.numba.utf8 import read_character, read_paged
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.tables.letters import CONTINUES, ENDS, PLACES, Letters
from tokenpipe.tables.merges import DROPPED


@stage_kernel
def tokenize_character_pairs(
    tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray
) -> None:
    (merges, whole, letters, cuts), memo = tables[0]
    parts = cut_into_parts(letters, segments, bounds, scratch) if cuts else segments
    part_bounds = take(scratch, len(parts.starts), np.uint32) if cuts else bounds
    model = new_merger(merges, parts, scratch), whole, letters
    tokenize_pieces(_tokenize, model, LONGEST, memo, parts, ids, part_bounds)
    for number in range(len(bounds) * cuts):
        bounds[number] = part_bounds[bounds[number]]


@inline
def spell(letters: Letters, values: np.ndarray, start: int, size: int, ids: np.ndarray, first: int) -> int:
    symbols, end = ids[first : first + size], start + size
    count, at, holds_unknown = 0, start, False
    while at < end:
        code, width = read_character(values, at)
        place = CONTINUES * (at > start) + ENDS * (at + width == end)
        symbol = letters.ids[read_paged(letters.of_code, code) * PLACES + place]
        spelled = symbol == UNKNOWN and letters.falls_back[place] != 0
        if spelled and fall_back(letters.byte_ids, values, at, width, symbols, count):
            count += width
        else:
            if holds_unknown and not (symbol == UNKNOWN and letters.fuses):
                symbols[count] = letters.missing_id
                count += 1
            holds_unknown = symbol == UNKNOWN and letters.missing_id != DROPPED
            symbols[count] = symbol
            count += symbol != UNKNOWN
        at += width
    if holds_unknown:
        symbols[count] = letters.missing_id
    return count + holds_unknown


_tokenize = by_merging(spell)


@inline
def fall_back(byte_ids: np.ndarray, values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int) -> bool:
    """Write the ids of these bytes from `ids[at]` on, and say whether all have one."""
    for index in range(size):
        ids[at + index] = byte_ids[values[start + index]]
        if ids[at + index] == UNKNOWN:
            return False
    return True
