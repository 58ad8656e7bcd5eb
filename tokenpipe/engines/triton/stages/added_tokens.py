"""The kernels of `stages.added_tokens`.

The longest added token is looked for at every byte. Matches that overlap form a cluster, which is mostly just one of
them. The lane of its first byte walks through it, and takes each match that starts after the last one it took.
"""

import torch
import triton.language as tl

from tokenpipe.core import ids
from tokenpipe.engines.triton.jit import Block, Pointer, any_lane, block_positions, for_blocks, inline, kernel
from tokenpipe.engines.triton.segments import UNSETTLED, Segments
from tokenpipe.engines.triton.spans import Spans, per_item, step
from tokenpipe.engines.triton.stages.lookup import Lexicon, find_longest, prefixes_of
from tokenpipe.engines.triton.utf8 import byte_at, read_at
from tokenpipe.stages.added_tokens import AddedTokenMatcher
from tokenpipe.tables import literals


def match(matcher: AddedTokenMatcher, text: Segments) -> Segments:
    """The text with its added tokens entered in `settled`, and set apart as spans."""
    spans, offsets, settled = text
    token_ids, flags, opens, neighbours = matcher.tables_on_device(offsets)
    lexicon, longest = prefixes_of(matcher.longest, offsets)
    numbers, sizes, taken = (per_item(spans, torch.int32) for _ in range(3))
    settled = torch.full_like(taken, UNSETTLED.value) if settled is None else settled

    for_blocks(_match, len(settled), spans, settled, opens, lexicon, longest, numbers, sizes)
    rules = token_ids, flags, neighbours if len(neighbours) else None
    for_blocks(_choose, len(settled), spans, numbers, sizes, lexicon.longest, *rules, taken.fill_(-1), settled)
    if len(neighbours):
        for_blocks(_strip, len(settled), spans, taken, flags, neighbours, settled, literals.LSTRIP, -1)
        for_blocks(_strip, len(settled), spans, taken, flags, neighbours, settled, literals.RSTRIP, 1)
    uncut = settled == UNSETTLED.value
    spans.firsts[1:-1] |= uncut[1:] != uncut[:-1]
    return Segments(spans, offsets, settled)


@kernel
def _match(
    text: Spans,
    settled: Pointer,
    opens: Pointer,
    table: Lexicon,
    longest: Pointer,
    numbers: Pointer,
    sizes: Pointer,
    BLOCK: tl.constexpr,
) -> None:
    at = block_positions(BLOCK)
    live = at < tl.load(text.size)
    likely = live & (tl.load(opens + byte_at(text.data, at, live)) != 0)
    likely &= tl.load(settled + at, likely, 0) == UNSETTLED
    room, last, inside = tl.zeros_like(at), at, likely
    while any_lane(inside):
        room += inside.to(tl.int32)
        last, inside = step(text, last, inside & (room < table.longest), 1)
    number, size = find_longest(table, longest, text.data, at, room, likely)
    tl.store(numbers + at, number, size > 0)
    tl.store(sizes + at, size, live)


@kernel
def _choose(
    text: Spans,
    numbers: Pointer,
    sizes: Pointer,
    longest: int,
    token_ids: Pointer,
    flags: Pointer,
    neighbours: Pointer | None,
    taken: Pointer,
    settled: Pointer,
    BLOCK: tl.constexpr,
) -> None:
    """Besides `settled`, gives each byte of an accepted match its token's number, in `taken`."""
    at = block_positions(BLOCK)
    walking = tl.load(sizes + at, at < tl.load(text.size), 0) > 0
    back = 1
    while any_lane(walking & (back < longest)):
        walking &= tl.load(sizes + at - back, walking & (at >= back), 0) <= back
        back += 1

    cluster_end, match_end, number = at, at, tl.full(at.shape, -1, tl.int32)
    while any_lane(walking):
        size = tl.load(sizes + at, walking, 0)
        opens = (size > 0) & (at >= match_end)
        number = tl.where(opens, tl.load(numbers + at, opens, 0), number)
        cluster_end, match_end = tl.maximum(cluster_end, at + size), tl.where(opens, at + size, match_end)
        if neighbours is not None:
            alone = opens & ((tl.load(flags + number, opens, 0) & literals.SINGLE_WORD) != 0)
            in_word = _is_beside(neighbours, text, at, alone, literals.WORD, -1)
            in_word |= _is_beside(neighbours, text, at + size - 1, alone, literals.WORD, 1)
            number = tl.where(in_word, -1, number)
        inside = walking & (at < match_end) & (number >= 0)
        tl.store(taken + at, number, inside)
        tl.store(settled + at, tl.load(token_ids + number, opens & inside, ids.NO_TOKEN), inside)
        at += 1
        walking &= at < cluster_end


@kernel
def _strip(
    text: Spans,
    taken: Pointer,
    flags: Pointer,
    neighbours: Pointer,
    settled: Pointer,
    flag: int,
    STEP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Let the added tokens with this flag take the whitespace on one side."""
    at = block_positions(BLOCK)
    number = tl.load(taken + at, at < tl.load(text.size), -1)
    walking = (tl.load(flags + number, number >= 0, 0) & flag) != 0
    while any_lane(walking):
        walking = _is_beside(neighbours, text, at, walking, literals.SPACE, STEP)
        at += STEP
        walking &= tl.load(taken + at, walking, 0) < 0
        tl.store(settled + at, ids.NO_TOKEN, walking)


@inline
def _is_beside(neighbours: Pointer, text: Spans, at: Block, live: Block, kind: int, STEP: tl.constexpr) -> Block:
    at, live = step(text, at, live, STEP)
    return live & (read_at(neighbours, text.data, at, live) == kind)
