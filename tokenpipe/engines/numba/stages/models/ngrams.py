"""The kernels of `stages.models.ngrams`. Most n-grams are rare, so a memo would not help."""

from typing import Any

import numpy as np

from tokenpipe.core.ids import NO_TOKEN, ROW, UNKNOWN
from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.blocks import BLOCK, equal, load_block
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import NewText, Segments, append, rewritten, span, text_size, trace
from tokenpipe.engines.numba.stages.lookup import find_each, hash_span
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.jit.intrinsics import get, low_bits, put

AT_ONCE = 256  # pieces that are looked up together


@stage_kernel
def write_ngrams(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    longest, anchors, settled, total = tables[0], segments.anchors, segments.settled, len(segments.ends)
    words, runs = take(scratch, total, np.uint32), take(scratch, total, np.uint32)  # of one row
    most = (text_size(segments) + total) * (longest * (longest + 1) // 2)
    sources = take(scratch, (most + 1) * (len(segments.origins) > 0), np.int64)
    text = NewText(take(scratch, most + SLACK, np.uint8), take(scratch, total * longest + 1, np.uint32), sources)
    size = count = in_row = run = segment = text.bounds[0] = 0
    for anchor in range(len(anchors)):
        while segment < anchors[anchor]:
            start, end = span(segments, np.uint64(segment))
            if start < end:
                size, count = append(text, size, segments.values, start, end), count + 1
                put(text.bounds, count, size)
                put(words, in_row, segment)
                put(runs, in_row, run)
                in_row += 1
            segment += 1
        kind = settled[anchor] if len(settled) else ROW
        for more in range(1, longest if kind == ROW else 0):
            for first in range(in_row - more):
                if get(runs, first) == get(runs, first + more):
                    size, count = _append_words(text, size, segments, words, first, first + more), count + 1
                    put(text.bounds, count, size)
        anchors[anchor], in_row, run = count, in_row * (kind != ROW), run + (kind != NO_TOKEN)
    return rewritten(segments, NewText(text.values, text.bounds[: count + 1], sources), size)


@inline
def _append_words(text: NewText, size: int, segments: Segments, words: np.ndarray, first: int, last: int) -> int:
    for word in range(first, last + 1):
        start, end = span(segments, words[np.uint64(word)])
        size = append(text, size, segments.values, start, end) + 1
        put(text.values, size - 1, 0x20)
        trace(text, size - 1, 1, end - 1, 0)
    return size - 1


@stage_kernel
def look_up(tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> None:
    (lexicon, unknown_id, first_bucket, buckets), values, total = tables[0], segments.values, len(segments.ends)
    starts, sizes = take(scratch, AT_ONCE, np.int64), take(scratch, AT_ONCE, np.int64)
    found = take(scratch, AT_ONCE, np.int64)
    for first in range(0, total, AT_ONCE):
        count = min(AT_ONCE, total - first)
        for piece in range(count):
            put(starts, piece, get(segments.starts, first + piece))
            put(sizes, piece, get(segments.ends, first + piece) - get(starts, piece))
        find_each(lexicon, values, starts, sizes, found[:count])
        for piece in range(count):
            token_id, start, size = get(found, piece), get(starts, piece), get(sizes, piece)
            if buckets and token_id == UNKNOWN and _has_space(values, start, size):
                token_id = first_bucket + np.uint32(hash_span(values, start, size, 1) >> 32 & 0x7FFFFFFF) % buckets
            put(ids, first + piece, unknown_id if token_id == UNKNOWN else token_id)
    for piece in range(total + 1):
        put(bounds, piece, piece)


@inline
def _has_space(values: np.ndarray, start: int, size: int) -> bool:
    while size > 0 and not equal(load_block(values, start), 0x20) & low_bits(size):
        start, size = start + BLOCK, size - BLOCK
    return size > 0
