"""The kernels of `stages.pre_tokenizers.split.Pattern`.

Whether a character opens a piece follows from a few of its neighbours.
"""

import torch
import triton.language as tl
from torch import Tensor

from tokenpipe.engines.triton.jit import Block, Pointer, any_lane, block_positions, for_blocks, inline, kernel
from tokenpipe.engines.triton.segments import Segments, rewrite
from tokenpipe.engines.triton.spans import PIECE, Spans, is_first, per_item, step
from tokenpipe.engines.triton.utf8 import byte_at, character_start, continues, read_at, width_of
from tokenpipe.stages.pre_tokenizers.split import Pattern
from tokenpipe.tables import charmaps, patterns

LINE_END = tl.constexpr(patterns.WHITE | patterns.NEWLINE)


def split_by_pattern(pattern: Pattern, text: Spans) -> Tensor:
    """Marks, as `classes.split` gives them."""
    kinds, marks = per_item(text, torch.int8), text.firsts.clone()
    for_blocks(_classify, len(kinds), text, pattern.tables_on_device(kinds)[0], kinds)
    for_blocks(_mark, len(kinds), text, kinds, marks, pattern.most_digits > 0)
    if pattern.most_digits > 0:
        for_blocks(_mark_digits, len(kinds), text, kinds, pattern.most_digits, marks)
    return marks


@kernel
def _classify(text: Spans, table: Pointer, kinds: Pointer, BLOCK: tl.constexpr) -> None:
    at = block_positions(BLOCK)
    live = at < tl.load(text.size)
    tl.store(kinds + at, read_at(table, text.data, at, live), live)


@kernel
def _mark(text: Spans, kinds: Pointer, marks: Pointer, CL100K: tl.constexpr, BLOCK: tl.constexpr) -> None:
    at = block_positions(BLOCK)
    live = at < tl.load(text.size)
    byte = byte_at(text.data, at, live)
    leads = live & ~continues(byte)
    kind, previous = tl.load(kinds + at, leads, 0), _kind_beside(text, kinds, at, leads, -1)
    white = (kind & patterns.WHITE) != 0
    last_white = white & ((_kind_beside(text, kinds, at + width_of(byte) - 1, white, 1) & patterns.WHITE) == 0)
    after_space = ~white & ((previous & patterns.SPACE) != 0)
    first = is_first(text, at, leads)
    opens = first | ((kind & patterns.KIND) != (previous & patterns.KIND))

    if CL100K:
        opens &= ~((after_space & (kind == patterns.OTHER)) | ((kind == LINE_END) & (previous == patterns.OTHER)))
        opens |= (_is_blank(kind) & last_white) | _follows_last_line(text, kinds, at, _is_blank(kind), previous)
        opens &= ~_is_led(text, kinds, at, leads & ~first & (kind == patterns.LETTER), previous)
    else:
        opens = (opens & ~after_space) | last_white

    for back in tl.static_range(1, 4):
        size = _contraction_size(text, kinds, at - back, leads & (at >= back), CL100K)
        opens = (opens & (size <= back)) | (size == back)
    tl.store(marks + at, tl.where(leads & opens, PIECE, 0), live)


@kernel
def _mark_digits(text: Spans, kinds: Pointer, most_digits: int, marks: Pointer, BLOCK: tl.constexpr) -> None:
    """The lane of a number's first byte walks through it."""
    at = block_positions(BLOCK)
    walking = tl.load(kinds + at, at < tl.load(text.size), 0) == patterns.NUMBER
    walking &= _kind_beside(text, kinds, at, walking, -1) != patterns.NUMBER
    digits = tl.zeros_like(at)
    while any_lane(walking):
        tl.store(marks + at, PIECE, walking & (digits % most_digits == 0))
        at += width_of(byte_at(text.data, at, walking))
        walking &= _kind_beside(text, kinds, at - 1, walking, 1) == patterns.NUMBER
        digits += 1


@inline
def _kind_beside(text: Spans, kinds: Pointer, at: Block, live: Block, STEP: tl.constexpr) -> Block:
    """Beyond its span, a character has whitespace of no special sort for a neighbour."""
    at, live = step(text, at, live, STEP)
    return tl.load(kinds + at, live, patterns.WHITE)


@inline
def _is_blank(kind: Block) -> Block:
    return (kind & LINE_END) == patterns.WHITE


@inline
def _follows_last_line(text: Spans, kinds: Pointer, at: Block, blank: Block, previous: Block) -> Block:
    """Whether a blank comes after line ends that close a piece: the last of their whitespace, or a symbol's."""
    after_line = blank & (previous == LINE_END)
    closed, ahead, walking = after_line, at, after_line
    while any_lane(walking):
        ahead, walking = step(text, ahead, walking, 1)
        kind = tl.load(kinds + ahead, walking, 0)
        closed, walking = closed & (kind != LINE_END), _is_blank(kind)
    walking = after_line & ~closed
    while any_lane(walking):
        kind = _kind_beside(text, kinds, at, walking, -1)
        closed, walking, at = closed | (kind == patterns.OTHER), kind == LINE_END, at - 1
    return closed


@inline
def _is_led(text: Spans, kinds: Pointer, at: Block, letter: Block, previous: Block) -> Block:
    """Whether a letter's word takes the character before it."""
    after_symbol = letter & (previous == patterns.OTHER)
    lone_symbol = _opens_symbols(text, kinds, character_start(text.data, at - 1, after_symbol), after_symbol)
    return lone_symbol | (letter & _is_blank(previous))


@inline
def _opens_symbols(text: Spans, kinds: Pointer, at: Block, symbol: Block) -> Block:
    return symbol & ((_kind_beside(text, kinds, at, symbol, -1) & (patterns.OTHER | patterns.SPACE)) == 0)


@inline
def _contraction_size(text: Spans, kinds: Pointer, at: Block, live: Block, ANY_CASE: tl.constexpr) -> Block:
    """The bytes of 's 't 'm 'd 're 've or 'll, where its apostrophe opens a piece; else 0."""
    size, quote = tl.zeros_like(at), byte_at(text.data, at, live) == 0x27
    if any_lane(quote):
        _, has_one = step(text, at, _opens_symbols(text, kinds, at, quote), 1)
        _, has_two = step(text, at + 1, has_one, 1)
        pair = byte_at(text.data, at + 1, has_one) * 256 + byte_at(text.data, at + 2, has_two)
        if ANY_CASE:
            size = tl.where(pair == 0xC5BF, 3, 0)  # the long s
            pair |= 0x2020
        one = pair >> 8
        size = tl.where((one == 0x73) | (one == 0x74) | (one == 0x6D) | (one == 0x64), 2, size)
        size = tl.where((pair == 0x7265) | (pair == 0x7665) | (pair == 0x6C6C), 3, size)
    return size


def add_prefix_space(text: Segments) -> Segments:
    values, firsts, _ = text.spans
    every_byte = torch.arange(256, dtype=torch.uint8, device=values.device)
    pool = torch.stack([torch.full_like(every_byte, 0x20), every_byte], 1).flatten()
    spaced = (values.int() << (1 + charmaps.SIZE_BITS)) | 2
    return rewrite(text, torch.where((firsts[:-1] != 0) & (values != 0x20), spaced, 0), pool, 2 * len(values))
