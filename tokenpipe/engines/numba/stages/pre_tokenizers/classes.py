"""The kernel of `stages.pre_tokenizers.classes`.

Classes become bit masks, 64 bytes at a time, and their edges are the pieces.
"""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.blocks import BLOCK, equal, load_block, store_positions, translate
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, split_into, text_size
from tokenpipe.engines.numba.utf8 import read_character, read_paged
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.jit.intrinsics import count_bits, low_bits, lowest_bit, top_bit
from tokenpipe.tables.classes import GAP, RUN, SOLO, Classes
from tokenpipe.tables.unicode import DECODE


@stage_kernel
def split(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    classes, values, offsets, size = tables[0], segments.values, segments.starts, text_size(segments)
    starts, ends = take(scratch, size + SLACK, np.uint32), take(scratch, size + SLACK, np.uint32)
    piece_offsets = take(scratch, len(offsets), np.int64)
    segment = opened = closed = 0
    next_gaps = next_runs = next_breaks = was_inside = was_run = 0  # what one block leaves to the next
    for base in range(0, size + 1, BLOCK):
        kinds = translate(classes.of_byte, load_block(values, base))
        live = low_bits(size - base)
        solos = equal(kinds, SOLO)
        gaps, next_gaps = equal(kinds, GAP) | ~live | next_gaps, 0
        runs, next_runs = equal(kinds, RUN) | next_runs, 0
        breaks, next_breaks = solos | (solos << 1) | next_breaks, top_bit(solos)

        wide = equal(kinds, DECODE) & live
        while wide:
            bit = lowest_bit(wide)
            wide &= wide - 1
            code, width = read_character(values, base + bit)
            kind = read_paged(classes.of_code, code)
            if kind == GAP:
                gaps, next_gaps = _add(gaps, next_gaps, (1 << width) - 1, bit)
            elif kind == SOLO:
                breaks, next_breaks = _add(breaks, next_breaks, (1 << width) | 1, bit)
            elif kind == RUN:
                runs, next_runs = _add(runs, next_runs, (1 << width) - 1, bit)

        edges, next_segment = bounds_in_block(offsets, segment, base)
        breaks, was_run = breaks | edges | (runs ^ ((runs << 1) | was_run)), top_bit(runs)
        after_inside, was_inside = (~gaps << 1) | was_inside, top_bit(~gaps)
        opens, closes = ~gaps & (breaks | ~after_inside), after_inside & (breaks | gaps)
        for index in range(segment, next_segment):
            piece_offsets[index] = opened + count_bits(opens & low_bits(offsets[index] - base))
        segment = next_segment
        store_positions(starts, opened, base, opens)
        store_positions(ends, closed, base, closes)
        opened += count_bits(opens)
        closed += count_bits(closes)
    return split_into(segments, starts, ends, piece_offsets)


@inline
def next_classed(classes: Classes, values: np.ndarray, at: int, end: int) -> int:
    """Where the first character from `at` on begins whose class is not 0, or else `end`."""
    while at < end:
        likely = ~equal(translate(classes.of_byte, load_block(values, at)), 0) & low_bits(end - at)
        while likely:
            start = at + lowest_bit(likely)
            if read_paged(classes.of_code, read_character(values, start)[0]):
                return start
            likely &= likely - 1
        at += BLOCK
    return end


@inline
def _add(mask: int, next_mask: int, bits: int, shift: int) -> tuple[int, int]:
    """Set `bits << shift` in a block's mask, and what does not fit in that of the next."""
    return mask | (bits << shift), next_mask | ((bits >> 1) >> (63 - shift))


@inline
def bounds_in_block(offsets: np.ndarray, segment: int, base: int) -> tuple[int, int]:
    """The mask of the offsets in this block, from `segment` on, and the first one past it."""
    mask = 0
    while segment < len(offsets) and offsets[segment] < base + BLOCK:
        mask |= 1 << (offsets[segment] - base)
        segment += 1
    return mask, segment
