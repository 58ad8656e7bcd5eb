"""The kernel of `stages.models.character_pairs`."""

from typing import Any

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba.blocks import BLOCK, has, load_block, translate
from tokenpipe.engines.numba.intrinsics import low_bits, lowest_bit
from tokenpipe.engines.numba.jit import inline, stage_kernel
from tokenpipe.engines.numba.memo import LONGEST, SHORT, tokenize_pieces
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, span, text_size
from tokenpipe.engines.numba.stages.models.merger import by_merging, new_merger
from tokenpipe.engines.numba.utf8 import previous_character, read_character, read_paged
from tokenpipe.tables.letters import CONTINUES, ENDS, MAY_OPEN_A_PART, PLACES, Letters
from tokenpipe.tables.merges import DROPPED, reach_slot

_reach_slot = inline(reach_slot)


@stage_kernel
def tokenize_character_pairs(
    tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray
) -> None:
    (merges, low_ranks, whole, letters, cuts), memo = tables[0]
    parts = _parts(letters, cuts, segments, bounds, scratch)
    part_bounds, merger = take(scratch, len(parts.starts), np.uint32), new_merger(merges, low_ranks, parts, scratch)
    tokenize_pieces(_tokenize, (merger, whole, letters), LONGEST, memo, parts, ids, part_bounds)
    for number in range(len(bounds)):
        bounds[number] = part_bounds[bounds[number]]


@inline
def _parts(letters: Letters, cuts: int, segments: Segments, offsets: np.ndarray, scratch: np.ndarray) -> Segments:
    """Also fills in the `offsets` of each segment's parts."""
    values, most = segments.values, text_size(segments) * cuts + len(segments.starts)
    starts, ends, count = take(scratch, most, np.uint32), take(scratch, most, np.uint32), np.uint64(0)
    for number in range(len(segments.ends)):
        start, end = span(segments, number)
        offsets[number], starts[count] = count, start
        for base in range(start + 1, end if cuts and end - start > SHORT else 0, BLOCK):
            tried = has(translate(MAY_OPEN_A_PART, load_block(values, base)), 1) & low_bits(end - base)
            while tried:
                at = base + lowest_bit(tried)
                tried &= tried - 1
                left, right = _letter(letters, values, previous_character(values, at)), _letter(letters, values, at)
                ends[count] = starts[count + np.uint64(1)] = at
                count += np.uint64(letters.reach[np.uint64(_reach_slot(left, right))] == 0)
        ends[count] = end
        count += np.uint64(1)
    offsets[len(segments.ends)], starts[count] = count, text_size(segments)
    total = np.int64(count)
    return Segments(values, starts[: total + 1], ends[:total], *segments[3:])


@inline
def _letter(letters: Letters, values: np.ndarray, at: int) -> int:
    return read_paged(letters.of_code, read_character(values, at)[0])


@inline
def _spell(letters: Letters, values: np.ndarray, start: int, size: int, ids: np.ndarray, first: int) -> int:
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


_tokenize = by_merging(_spell)


@inline
def fall_back(byte_ids: np.ndarray, values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int) -> bool:
    """Write the ids of these bytes from `ids[at]` on, and say whether all have one."""
    for index in range(size):
        ids[at + index] = byte_ids[values[start + index]]
        if ids[at + index] == UNKNOWN:
            return False
    return True
