"""The kernel of `stages.added_tokens`."""

from typing import Any

import numpy as np

from tokenpipe.core.ids import ROW, UNKNOWN
from tokenpipe.engines.numba.blocks import BLOCK, equal, load_block, translate
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, append, new_text, rewritten, span, text_size
from tokenpipe.engines.numba.stages.doubling import match_by_doubling, room_for_blocks
from tokenpipe.engines.numba.stages.lookup import most_bytes
from tokenpipe.engines.numba.utf8 import previous_character, read_character, read_paged
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.jit.intrinsics import copy16, low_bits, lowest_bit
from tokenpipe.tables.literals import LSTRIP, RSTRIP, SINGLE_WORD, SPACE, WORD, LiteralSet


@inline
def _candidates(opens: np.ndarray, values: np.ndarray, at: int, end: int) -> int:
    return equal(translate(opens, load_block(values, at)), 1) & low_bits(end - at)


@stage_kernel
def match(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    literals, values, old = tables[0], segments.values, segments.anchors
    most = 0
    for base in range(0, text_size(segments), BLOCK):
        likely = _candidates(literals.opens, values, base, text_size(segments))
        while likely:
            at, likely = base + lowest_bit(likely), likely & (likely - 1)
            most += most_bytes(literals.prefixes, values, at, text_size(segments) - at) > 0
    if most == 0:
        return segments

    bounds = take(scratch, len(segments.starts) + most, np.uint32)
    rest = new_text(segments, text_size(segments), scratch)
    anchors, settled = take(scratch, len(old) + most, np.int64), take(scratch, len(old) + most, np.int32)
    spans = take(scratch, 2 * len(anchors) * (len(segments.origins) > 0), np.int64)
    blocks = take(scratch, room_for_blocks(literals.doubling), np.int64)
    size = found = passed = bounds[0] = blocks[0] = 0
    for segment in range(len(segments.starts)):
        while passed < len(old) and old[passed] == segment:
            anchors[passed + found] = segment + found
            settled[passed + found] = segments.settled[passed] if len(segments.settled) else ROW
            if len(segments.spans):
                copy16(spans, 2 * (passed + found), segments.spans, 2 * passed)
            passed += 1
        if segment == len(segments.ends):
            break
        first, end = span(segments, segment)
        kept_from, flags = first, 0
        while True:
            start, stop, number = _next_literal(literals, blocks, values, first, kept_from, end)
            while flags & RSTRIP and kept_from < start and _kind_at(literals, values, kept_from) == SPACE:
                kept_from += read_character(values, kept_from)[1]
            if len(spans) and kept_from > first:  # the token before has its end only now
                spans[2 * (passed + found) - 1] = segments.origins[kept_from - 1]
            flags = 0 if number == UNKNOWN else literals.flags[number]
            while flags & LSTRIP and start > kept_from and _kind_before(literals, values, start) == SPACE:
                start = previous_character(values, start)
            size = bounds[segment + found + 1] = append(rest, size, values, kept_from, start)
            if number == UNKNOWN:
                break
            anchors[passed + found], settled[passed + found] = segment + found + 1, literals.ids[number]
            if len(spans):
                spans[2 * (passed + found)] = segments.origins[start]
            kept_from, found = stop, found + 1
    if found == 0:
        return segments
    bounds, count = bounds[: len(segments.starts) + found], len(old) + found
    origins = rewritten(segments, rest, size).origins
    return Segments(rest.values, bounds, bounds[1:], anchors[:count], settled[:count], origins, spans)


@inline
def _next_literal(
    literals: LiteralSet, blocks: np.ndarray, values: np.ndarray, first: int, at: int, end: int
) -> tuple[int, int, int]:
    """The span and number of the first literal from `at` on, or the segment's end and UNKNOWN."""
    while at < end:
        skipped = lowest_bit(_candidates(literals.opens, values, at, end))
        at += skipped
        if skipped == BLOCK:
            continue
        room = most_bytes(literals.prefixes, values, at, end - at)
        number = match_by_doubling(literals.doubling, blocks, values, at, at + room) if room else UNKNOWN
        stop = at + max(literals.doubling.sizes[number], 1)
        if number != UNKNOWN and not (
            literals.flags[number] & SINGLE_WORD
            and (
                (at > first and _kind_before(literals, values, at) == WORD)
                or (stop < end and _kind_at(literals, values, stop) == WORD)
            )
        ):
            return at, stop, number
        at = stop
    return end, end, UNKNOWN


@inline
def _kind_at(literals: LiteralSet, values: np.ndarray, at: int) -> int:
    return read_paged(literals.neighbours, read_character(values, at)[0])


@inline
def _kind_before(literals: LiteralSet, values: np.ndarray, at: int) -> int:
    return _kind_at(literals, values, previous_character(values, at))
