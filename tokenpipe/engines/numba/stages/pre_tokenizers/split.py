"""The kernels of `stages.pre_tokenizers.split.MatchSplitter`. Each of its rules is a mask with all bits or none."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.blocks import BLOCK, has, load_block, store_positions
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, split_into, text_size
from tokenpipe.engines.numba.stages.finders import find_regex, find_string
from tokenpipe.engines.numba.stages.pre_tokenizers.classes import bounds_in_block
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.jit.intrinsics import count_bits, low_bits, top_bit
from tokenpipe.tables.regex.flags import INSIDE, OPENS


@stage_kernel
def split_string(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    (string, rules), found = tables[0], take(scratch, text_size(segments) + SLACK, np.int8)
    find_string(string, segments, found)
    return _split(found, rules, segments, scratch)


@stage_kernel
def split_regex(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    (regex, rules), found = tables[0], take(scratch, text_size(segments) + SLACK, np.int8)
    find_regex(regex, segments, scratch, found)
    return _split(found, rules, segments, scratch)


@inline
def _split(found: np.ndarray, rules: tuple[int, ...], segments: Segments, scratch: np.ndarray) -> Segments:
    cuts_before, cuts_after, cuts_between, keeps_matches, keeps_rest = rules
    offsets, size, leaves_gaps = segments.starts, text_size(segments), not keeps_matches & keeps_rest
    starts, piece_offsets = take(scratch, size + SLACK, np.uint32), take(scratch, len(offsets), np.int64)
    ends = take(scratch, size + SLACK, np.uint32) if leaves_gaps else starts[1:]
    segment = opened = closed = was_inside = was_kept = 0
    for base in range(0, size + 1, BLOCK):
        block = load_block(found, base)
        opens, inside = has(block, OPENS), has(block, INSIDE)
        after_inside, was_inside = (inside << 1) | was_inside, top_bit(inside)
        cuts, next_segment = bounds_in_block(offsets, segment, base)
        cuts |= opens & ((after_inside & cuts_between) | (~after_inside & cuts_before))
        cuts |= ~inside & (opens | (after_inside & cuts_after))

        kept = ((inside & keeps_matches) | (~inside & keeps_rest)) & low_bits(size - base)
        for index in range(segment, next_segment):
            piece_offsets[index] = opened + count_bits(cuts & kept & low_bits(offsets[index] - base))
        segment = next_segment
        store_positions(starts, opened, base, cuts & kept)
        opened += count_bits(cuts & kept)
        if leaves_gaps:
            closes, was_kept = cuts & ((kept << 1) | was_kept), top_bit(kept)
            store_positions(ends, closed, base, closes)
            closed += count_bits(closes)
    return split_into(segments, starts, ends, piece_offsets)
