"""The kernel of `ops.splitter`: classes become bit masks, 64 bytes at a time, and their edges are the pieces."""

import numpy as np

from tokenpipe.ops.cpu.blocks import BLOCK, equal, load_block, store_positions, translate
from tokenpipe.ops.cpu.intrinsics import count_bits, low_bits, lowest_bit, top_bit
from tokenpipe.ops.cpu.jit import fixed_kernel, inline
from tokenpipe.ops.cpu.rows import SLACK
from tokenpipe.ops.cpu.utf8 import read_character, read_paged
from tokenpipe.tables.classes import GAP, RUN, SOLO, Classes
from tokenpipe.tables.unicode import DECODE

Pieces = tuple[np.ndarray, np.ndarray, np.ndarray]  # starts, ends, offsets; the first two with SLACK
MOST_BYTES = 2**32 - 2 * SLACK


def split(classes: Classes, values: np.ndarray, offsets: np.ndarray) -> Pieces:
    starts = new_positions(offsets)
    pieces = starts, np.empty(len(starts), np.uint32), np.empty(len(offsets), np.int64)
    _split(classes, values, offsets, *pieces)
    return pieces


def new_positions(offsets: np.ndarray) -> np.ndarray:
    size = offsets.item(-1)
    if size > MOST_BYTES:
        raise ValueError(f"One call takes up to 4 GiB of text, not {size} bytes. Pass fewer rows.")
    return np.empty(size + SLACK, np.uint32)


@fixed_kernel
def _split(
    classes: Classes,
    values: np.ndarray,
    offsets: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    piece_offsets: np.ndarray,
) -> None:
    size = offsets[-1]
    row = opened = closed = 0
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

        row_starts, next_row = _rows_in_block(offsets, row, base)
        breaks, was_run = breaks | row_starts | (runs ^ ((runs << 1) | was_run)), top_bit(runs)
        after_inside, was_inside = (~gaps << 1) | was_inside, top_bit(~gaps)
        opens, closes = ~gaps & (breaks | ~after_inside), after_inside & (breaks | gaps)
        for index in range(row, next_row):
            piece_offsets[index] = opened + count_bits(opens & low_bits(offsets[index] - base))
        row = next_row
        store_positions(starts, opened, base, opens)
        store_positions(ends, closed, base, closes)
        opened += count_bits(opens)
        closed += count_bits(closes)


@inline
def _add(mask: int, next_mask: int, bits: int, shift: int) -> tuple[int, int]:
    """Set `bits << shift` in a block's mask, and what does not fit in that of the next."""
    return mask | (bits << shift), next_mask | ((bits >> 1) >> (63 - shift))


@inline
def _rows_in_block(offsets: np.ndarray, row: int, base: int) -> tuple[int, int]:
    """The mask of the offsets in this block, from `row` on, and the first row past it."""
    mask = 0
    while row < len(offsets) and offsets[row] < base + BLOCK:
        mask |= 1 << (offsets[row] - base)
        row += 1
    return mask, row
