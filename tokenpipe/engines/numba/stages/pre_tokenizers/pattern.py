"""The kernel of `stages.pre_tokenizers.split.Pattern`: a fast path for GPT-2's and cl100k's expressions.

Each byte gets its character's class. Comparing blocks of these with their neighbours gives a bit for each byte
that opens a piece, and a list of the few places where that is not the whole story; those are settled one by one.
"""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.blocks import BLOCK, equal, has, load_block, store_block, store_positions, translate
from tokenpipe.engines.numba.intrinsics import count_bits, load64, low_bits, lowest_bit
from tokenpipe.engines.numba.jit import inline, stage_kernel
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, split_into, text_size
from tokenpipe.engines.numba.utf8 import previous_character, read_character, read_paged
from tokenpipe.tables.classes import Classes
from tokenpipe.tables.patterns import KIND, NEWLINE, NUMBER, OTHER, SPACE, WHITE
from tokenpipe.tables.unicode import DECODE

FIRST = 32  # one more bit of a byte's class: it is the first of a segment, or past the last
QUOTE = ord("'")


@stage_kernel
def split(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    (classes, most_digits), values, offsets, size = tables[0], segments.values, segments.starts, text_size(segments)
    bounds, piece_offsets = take(scratch, size + SLACK, np.uint32), take(scratch, len(offsets), np.int64)
    kinds, opens = take(scratch, size + SLACK, np.int8), take(scratch, (size + SLACK) // BLOCK, np.int64)
    _classify(classes, values, offsets, kinds)
    for place in bounds[: _mark_edges(values, size, kinds, most_digits, opens, bounds)]:
        _settle(values, kinds, np.int64(place), most_digits, opens)

    segment = count = 0
    for base in range(0, size + 1, BLOCK):
        mask = opens[base // BLOCK] & low_bits(size - base)
        while segment < len(offsets) and offsets[segment] < base + BLOCK:
            piece_offsets[segment] = count + count_bits(mask & low_bits(offsets[segment] - base))
            segment += 1
        store_positions(bounds, count, base, mask)
        count += count_bits(mask)
    return split_into(segments, bounds, bounds[1:], piece_offsets)


@inline
def _classify(classes: Classes, values: np.ndarray, offsets: np.ndarray, kinds: np.ndarray) -> None:
    size = np.int64(offsets[-1])
    # Backwards, so that a character which crosses into the next block has the last word there.
    for base in range(size // BLOCK * BLOCK, -1, -BLOCK):
        block = translate(classes.of_byte, load_block(values, base))
        store_block(kinds, base, block)
        wide = equal(block, DECODE) & low_bits(size - base)
        while wide:
            at = base + lowest_bit(wide)
            wide &= wide - 1
            code, width = read_character(values, at)
            kind = read_paged(classes.of_code, code)
            kinds[np.uint64(at)] = kind
            if kind:
                for index in range(1, width):
                    kinds[at + index] = kind
    kinds[size] = 0
    for start in offsets:
        kinds[start] |= FIRST


@inline
def _mark_edges(
    values: np.ndarray, size: int, kinds: np.ndarray, most_digits: int, opens: np.ndarray, exceptions: np.ndarray
) -> int:
    """Set the bits that follow from a byte's neighbours. Returns the number of `exceptions`."""
    count = 0
    for base in range(0, size + 1, BLOCK):
        here, ahead = load_block(kinds, base), load_block(kinds, base + 1)
        last = kinds[base - 1] if base else 0
        white, number, other, first = has(here, WHITE), has(here, NUMBER), has(here, OTHER), has(here, FIRST)
        letter, newline = ~(white | number | other), has(here, NEWLINE)
        after_white, after_other = _after(white, last & WHITE, first), _after(other, last & OTHER, first)
        after_space = _after(has(here, SPACE), last & SPACE, first)
        edges = first | (white ^ after_white) | (other ^ after_other) | (number ^ _after(number, last & NUMBER, first))
        last_white = white & ~has(ahead, WHITE | FIRST)

        text = load_block(values, base)
        later = has(text, 0x80) & ~has(text, 0x40)  # bytes of a character
        unsettled = last_white & later
        if most_digits == 0:
            edges &= ~(after_space & ~white)
        else:
            last_white &= ~newline
            edges &= ~((after_space & other) | (letter & after_white & ~_after(newline, last & NEWLINE, first)))
            unsettled |= (number & edges) | newline | (letter & after_other)
        opens[base // BLOCK] = edges | (last_white & ~later)
        unsettled = (unsettled | (edges & equal(text, QUOTE))) & low_bits(size - base)
        if unsettled:
            store_positions(exceptions, count, base, unsettled)
            count += count_bits(unsettled)
    return count


@inline
def _after(mask: int, carried: int, first: int) -> int:
    """The bytes that follow one of `mask` in their segment."""
    return ((mask << 1) | (carried != 0)) & ~first


@inline
def _settle(values: np.ndarray, kinds: np.ndarray, at: int, most_digits: int, opens: np.ndarray) -> None:
    kind = kinds[at]
    if kind & OTHER:
        size = _contraction_size(values, kinds, at, most_digits > 0)
        if size:
            _close(opens, at + 1)
            _open(opens, at + size)
    elif kind & NEWLINE:
        _settle_newline(kinds, at, opens)
    elif kind & WHITE:
        _open(opens, previous_character(values, at + 1))
    elif kind & NUMBER:
        digits = 0
        while digits == 0 or kinds[at] == NUMBER:
            if digits % most_digits == 0:
                _open(opens, at)
            at, digits = at + read_character(values, at)[1], digits + 1
    elif _is_open(opens, previous_character(values, at)):  # a letter after a symbol
        _close(opens, at)


@inline
def _settle_newline(kinds: np.ndarray, at: int, opens: np.ndarray) -> None:
    if not kinds[at] & FIRST and kinds[at - 1] & OTHER:
        _close(opens, at)
        while kinds[at + 1] == (WHITE | NEWLINE):
            at += 1
        _open(opens, at + 1)
        return
    ahead = at + 1
    while (kinds[ahead] & (FIRST | KIND | NEWLINE)) == WHITE:
        ahead += 1
    if kinds[ahead] != (WHITE | NEWLINE):
        _open(opens, at + 1)


@inline
def _contraction_size(values: np.ndarray, kinds: np.ndarray, at: int, any_case: bool) -> int:
    if kinds[at + 1] & FIRST:
        return 0
    two = load64(values, at + 1) & 0xFFFF
    if any_case and two == 0xBFC5:  # the long s
        return 3
    two |= 0x2020 * any_case
    if (two & 255) in (ord("s"), ord("t"), ord("m"), ord("d")):
        return 2
    return 3 if not kinds[at + 2] & FIRST and two in (0x6572, 0x6576, 0x6C6C) else 0  # re, ve, ll


@inline
def _open(opens: np.ndarray, at: int) -> None:
    opens[at >> 6] |= 1 << (at & 63)


@inline
def _close(opens: np.ndarray, at: int) -> None:
    opens[at >> 6] &= ~(1 << (at & 63))


@inline
def _is_open(opens: np.ndarray, at: int) -> bool:
    return ((opens[at >> 6] >> (at & 63)) & 1) != 0
