"""A fast path for the regular expressions of well-known models, which `tables.patterns` lists.

Each byte gets its character's class. Blocks of these become bit masks, from which `pattern_masks` works out the bytes
that open a piece. It also lists the few places where that is not the whole story, and those are settled one by one.
"""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.blocks import BLOCK, equal, load_block, store_block, store_positions, translate
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, split_into, text_size
from tokenpipe.engines.numba.stages.pre_tokenizers.pattern_masks import FIRST, QUOTE, mark_pieces
from tokenpipe.engines.numba.utf8 import continues, previous_character, read_character, read_paged
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.jit.intrinsics import count_bits, get, load64, low_bits, lowest_bit, put
from tokenpipe.tables.classes import Classes
from tokenpipe.tables.patterns import (
    DEEPSEEK_RULES,
    GPT2_RULES,
    KIND,
    LOWER,
    NUMBER,
    O200K_RULES,
    UPPER,
    WHITE,
    Rules,
)
from tokenpipe.tables.unicode import DECODE


@stage_kernel
def split(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    rules, values, offsets, size = tables[0], segments.values, segments.starts, text_size(segments)
    bounds, piece_offsets = take(scratch, size + SLACK, np.uint32), take(scratch, len(offsets), np.int64)
    kinds, opens = take(scratch, size + SLACK, np.int8), take(scratch, (size + SLACK) // BLOCK, np.int64)
    _classify(rules.classes, values, offsets, kinds)
    settled = -1  # the end of the last contraction
    for place in bounds[: mark_pieces(rules, values, size, kinds, opens, bounds)]:
        at = np.int64(place)
        if get(values, at) == QUOTE:
            settled = _settle_contraction(rules, values, kinds, at, settled, opens)
        elif at >= settled:
            _settle(rules, values, kinds, at, opens)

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
            for index in (0, 1, (width + 1) >> 1, width - 1):
                put(kinds, at + index, kind)
    kinds[size] = 0
    for start in offsets:
        kinds[start] |= FIRST


@inline
def _settle(rules: Rules, values: np.ndarray, kinds: np.ndarray, at: int, opens: np.ndarray) -> None:
    kind = kinds[at]
    if kind & NUMBER:  # it opens a long run
        digits = 0
        while digits == 0 or kinds[at] == NUMBER:
            if digits % rules.most_digits == 0:
                _open(opens, at)
            at, digits = at + read_character(values, at)[1], digits + 1
    elif kind & WHITE and continues(values, at):  # it ends the last of its run
        _open(opens, previous_character(values, at + 1))
    elif kind & WHITE:  # it ends a line of whitespace, which therefore opens no piece
        while not _is_open(opens, at):
            at -= 1
        _close(opens, at)
    elif rules.family == DEEPSEEK_RULES:  # a letter takes the unmatched character before it
        _open(opens, previous_character(values, at))
    elif _capital_opens(kinds, at, opens):
        _open(opens, at)


@inline
def _capital_opens(kinds: np.ndarray, at: int, opens: np.ndarray) -> bool:
    """After a letter without case: if its piece already has a small letter, or if only capitals are left."""
    before, ahead = at - 1, at
    while not (kinds[before] & (UPPER | LOWER) or _is_open(opens, before)):
        before -= 1
    while kinds[ahead] == UPPER:
        ahead += 1
    return (kinds[before] & LOWER or kinds[ahead] & (KIND | FIRST)) != 0


@inline
def _settle_contraction(
    rules: Rules, values: np.ndarray, kinds: np.ndarray, at: int, settled: int, opens: np.ndarray
) -> int:
    """It is a piece by itself, or in o200k the end of a word that has none yet. Returns where the last one ends."""
    size = _contraction_size(values, kinds, at, rules.family != GPT2_RULES)
    if size == 0 or (rules.family == O200K_RULES and at == settled):
        return settled
    for inside in range(at + (rules.family != O200K_RULES), at + size):
        _close(opens, inside)
    _open(opens, at + size)
    return at + size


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
