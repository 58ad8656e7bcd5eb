"""The kernels of `stages.normalizers.replace`."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.blocks import BLOCK, has, load_block
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import NewText, Segments, append, new_text, rewritten, span, text_size, trace
from tokenpipe.engines.numba.stages.finders import find_regex, find_string
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.jit.intrinsics import count_bits, lowest_bit
from tokenpipe.tables.regex.flags import EMPTY_AFTER, INSIDE, OPENS


@stage_kernel
def replace_string(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    (string, content), found = tables[0], take(scratch, text_size(segments) + SLACK, np.int8)
    find_string(string, segments, found)
    return _replace(found, content, segments, scratch)


@stage_kernel
def replace_regex(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    (regex, content), found = tables[0], take(scratch, text_size(segments) + SLACK, np.int8)
    find_regex(regex, segments, scratch, found)
    return _replace(found, content, segments, scratch)


@inline
def _replace(found: np.ndarray, content: np.ndarray, segments: Segments, scratch: np.ndarray) -> Segments:
    most = 0
    for base in range(0, text_size(segments), BLOCK):
        block = load_block(found, base)
        most += count_bits(has(block, OPENS)) + count_bits(has(block, EMPTY_AFTER))
    if most == 0:
        return segments

    text, size = new_text(segments, text_size(segments) + most * len(content), scratch), 0
    for number in range(len(segments.ends)):
        start, end = span(segments, number)
        done, at = start, _next_match(found, start, end)
        while at < end:
            size = append(text, size, segments.values, done, at)
            done = at + ((found[at] & INSIDE) != 0)
            while (found[done] & (OPENS | INSIDE)) == INSIDE:
                done += 1
            size = _put(text, size, content, done - 1 if done > start else ~start)
            at = _next_match(found, max(done, at + 1), end)
        size = append(text, size, segments.values, done, end)
        if end > start and found[end - 1] & EMPTY_AFTER:
            size = _put(text, size, content, end - 1)
        text.bounds[number + 1] = size
    return rewritten(segments, text, size)


@inline
def _next_match(found: np.ndarray, at: int, end: int) -> int:
    """Where it begins, which is `end` or later if there is none."""
    while at < end:
        opens = has(load_block(found, at), OPENS)
        at += lowest_bit(opens)
        if opens:
            break
    return at


@inline
def _put(text: NewText, size: int, content: np.ndarray, source: int) -> int:
    for index in range(len(content)):
        text.values[size + index] = content[index]
    trace(text, size, len(content), source, 0)
    return size + len(content)
