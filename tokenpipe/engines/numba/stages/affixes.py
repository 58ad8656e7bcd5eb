"""The kernels of `stages.affixes`."""

from typing import Any

import numpy as np

from tokenpipe.core.ids import ROW
from tokenpipe.engines.numba.blocks import BLOCK, equal, load_block
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, append, new_text, rewritten, span, spelled_at, text_size, trace
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.jit.intrinsics import copy16, count_bits, get, low_bits, lowest_bit


@stage_kernel
def add_prefix(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    prefix, count, unless_present, only_first = tables[0]  # the prefix is padded, for copies of 16 bytes
    values, total = segments.values, len(segments.ends)
    opens_row = take(scratch, (total + 1) * only_first, np.uint8)
    if only_first:
        _mark_first_segments(segments, opens_row)
    text, size = new_text(segments, text_size(segments) + total * count, scratch), 0
    for number in range(total):
        start, end = span(segments, np.uint64(number))
        wanted = end > start and not (only_first and not opens_row[number])
        if wanted and unless_present:
            wanted = get(values, start) != 0x20 and not spelled_at(values, start, prefix, count)
        if wanted:
            copy16(text.values, size, prefix, 0)
            for done in range(16, count, 16):
                copy16(text.values, size + done, prefix, done)
            trace(text, size, count, start, 0)
            size += count
        size = text.bounds[np.uint64(number + 1)] = append(text, size, values, start, end)
    return rewritten(segments, text, size)


@inline
def _mark_first_segments(segments: Segments, opens_row: np.ndarray) -> None:
    origins = segments.origins
    for number in range(len(segments.ends)):
        start, end = span(segments, number)
        opens_row[number] = len(origins) > 0 and end > start and max(origins[start], ~origins[start]) == 0
    for anchor in range(len(segments.anchors) * (len(origins) == 0)):
        if len(segments.settled) == 0 or segments.settled[anchor] == ROW:
            opens_row[segments.anchors[anchor]] = 1


@stage_kernel
def replace_byte(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    old, new, count = tables[0]
    values, total, starts = segments.values, text_size(segments), segments.starts
    found = 0
    for base in range(0, total, BLOCK):
        found += count_bits(equal(load_block(values, base), old) & low_bits(total - base))
    if found == 0:
        return segments

    text = new_text(segments, total + found * count, scratch)
    size = done = segment = 0
    for base in range(0, total + 1, BLOCK):
        mask = equal(load_block(values, base), old) & low_bits(total - base)
        while segment < len(starts) and starts[segment] < base + BLOCK:
            bound = np.int64(starts[segment])
            text.bounds[segment] = bound + size - done + count_bits(mask & low_bits(bound - base)) * (count - 1)
            segment += 1
        while mask:
            at = base + lowest_bit(mask)
            mask &= mask - 1
            size = append(text, size, values, done, at)
            copy16(text.values, size, new, 0)
            trace(text, size, count, at, 0)
            size, done = size + count, at + 1
    return rewritten(segments, text, append(text, size, values, done, total))
