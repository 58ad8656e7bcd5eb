"""The kernel of `ops.pattern`.

Each byte gets its character's class. Comparing blocks of these with their neighbours gives a bit for each byte
that opens a piece, and a list of the few places where that is not the whole story; those are settled one by one.
"""

import numpy as np

from tokenpipe.ops.cpu.blocks import BLOCK, equal, has, load_block, store_block, store_positions, translate
from tokenpipe.ops.cpu.intrinsics import copy, count_bits, load64, low_bits, lowest_bit
from tokenpipe.ops.cpu.jit import fixed_kernel, inline, kernel
from tokenpipe.ops.cpu.rows import SLACK, Arrays
from tokenpipe.ops.cpu.splitter import Pieces, new_positions
from tokenpipe.ops.cpu.utf8 import previous_character, read_character, read_paged
from tokenpipe.tables.classes import Classes
from tokenpipe.tables.patterns import KIND, NEWLINE, NUMBER, OTHER, SPACE, WHITE
from tokenpipe.tables.unicode import DECODE

FIRST = 32  # one more bit of a byte's class: it is the first of a row, or past the last
CONTINUES = 1  # what _CONTINUATIONS gives for the later bytes of a character
_CONTINUATIONS = ((np.arange(256) & 0xC0) == 0x80).astype(np.int8)
QUOTE = ord("'")


def split_by_pattern(classes: Classes, most_digits: int, values: np.ndarray, offsets: np.ndarray) -> Pieces:
    bounds, piece_offsets = new_positions(offsets), np.empty(len(offsets), np.int64)
    kinds, opens = np.empty(len(bounds), np.int8), np.empty(len(bounds) // BLOCK, np.int64)
    _split(classes, most_digits, values, offsets, kinds, opens, bounds, piece_offsets)
    return bounds, bounds[1:], piece_offsets


@fixed_kernel
def _split(
    classes: Classes,
    most_digits: int,
    values: np.ndarray,
    offsets: np.ndarray,
    kinds: np.ndarray,
    opens: np.ndarray,
    bounds: np.ndarray,
    piece_offsets: np.ndarray,
) -> None:
    size = offsets[-1]
    _classify(classes, values, offsets, kinds)
    for doubt in bounds[: _mark_edges(values, size, kinds, most_digits, opens, bounds)]:
        _settle(values, kinds, np.int64(doubt), most_digits, opens)

    row = count = 0
    for base in range(0, size + 1, BLOCK):
        mask = opens[base // BLOCK] & low_bits(size - base)
        while row < len(offsets) and offsets[row] < base + BLOCK:
            piece_offsets[row] = count + count_bits(mask & low_bits(offsets[row] - base))
            row += 1
        store_positions(bounds, count, base, mask)
        count += count_bits(mask)
    bounds[count] = size


@inline
def _classify(classes: Classes, values: np.ndarray, offsets: np.ndarray, kinds: np.ndarray) -> None:
    size = offsets[-1]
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
    values: np.ndarray, size: int, kinds: np.ndarray, most_digits: int, opens: np.ndarray, doubts: np.ndarray
) -> int:
    """Set the bits that follow from a byte's neighbours. Returns the number of `doubts`."""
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
        later = equal(translate(_CONTINUATIONS, text), CONTINUES)
        doubtful = last_white & later
        if most_digits == 0:
            edges &= ~(after_space & ~white)
        else:
            last_white &= ~newline
            edges &= ~((after_space & other) | (letter & after_white & ~_after(newline, last & NEWLINE, first)))
            doubtful |= (number & edges) | newline | (letter & after_other)
        opens[base // BLOCK] = edges | (last_white & ~later)
        doubtful = (doubtful | (edges & equal(text, QUOTE))) & low_bits(size - base)
        if doubtful:
            store_positions(doubts, count, base, doubtful)
            count += count_bits(doubtful)
    return count


@inline
def _after(mask: int, carried: int, first: int) -> int:
    """The bytes that follow one of `mask` in their row."""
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


def add_prefix_space(values: np.ndarray, offsets: np.ndarray) -> Arrays:
    result = np.empty(offsets.item(-1) + len(offsets) + SLACK, np.uint8), np.empty(len(offsets), np.int64)
    _add_prefix_space(values, offsets, *result)
    return result


@kernel
def _add_prefix_space(values: np.ndarray, offsets: np.ndarray, result: np.ndarray, new_offsets: np.ndarray) -> None:
    size = new_offsets[0] = 0
    for row in range(len(offsets) - 1):
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        result[size] = 0x20
        size += length > 0 and values[start] != 0x20
        copy(result, size, values, start, length)
        size = new_offsets[row + 1] = size + length
