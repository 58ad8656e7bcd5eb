"""The kernels of `stages.decoders`. The segments are tokens, and the anchors their rows."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, append, new_text, rewritten, span, spelled_at, text_size
from tokenpipe.engines.numba.utf8 import is_valid
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.jit.intrinsics import load64, store64

BYTE_TOKEN, BYTE_TOKEN_MASK = int.from_bytes(b"<0x\0\0>", "little"), 0xFF0000FFFFFF
REPLACEMENT_CHARACTER = 0xBDBFEF


@stage_kernel
def fuse_tokens(_: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    anchors, bounds, count = segments.anchors, take(scratch, len(segments.anchors), np.uint32), 0
    for row in range(len(anchors)):
        first, anchors[row] = anchors[row], count
        bounds[count] = segments.starts[first]
        count += row + 1 < len(anchors) and anchors[row + 1] > first
    return _joined(segments, segments.values, bounds[: count + 1])


@stage_kernel
def join_bytes(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    (digits, keeps_valid), anchors, text = tables[0], segments.anchors, new_text(segments, text_size(segments), scratch)
    token = count = size = 0
    for row in range(1, len(anchors)):
        while token < anchors[row]:
            run = 0
            while token + run < anchors[row] and _byte_of(digits, segments, token + run) >= 0:
                text.values[size + run] = _byte_of(digits, segments, token + run)
                run += 1
                if keeps_valid and run == _width(text.values[size]):  # then each character is a run
                    break
            if run == 0:
                start, end = span(segments, token)
                size = text.bounds[count + 1] = append(text, size, segments.values, start, end)
                count += 1
            elif is_valid(text.values, size, size + run):
                size = text.bounds[count + 1] = size + run
                count += 1
            else:
                run = 1 if keeps_valid else run
                for _ in range(run):
                    store64(text.values, size, REPLACEMENT_CHARACTER)
                    size = text.bounds[count + 1] = size + 3
                    count += 1
            token += max(run, 1)
        anchors[row] = count
    return _joined(segments, text.values, text.bounds[: count + 1])


@stage_kernel
def replace_end(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    old, old_size, new, new_size, at_start, whole = tables[0]  # both are padded, for copies of 16 bytes
    values, size = segments.values, 0
    text = new_text(segments, text_size(segments) + len(segments.ends) * new_size, scratch)
    for token in range(len(segments.ends)):
        start, end = span(segments, token)
        fits = end - start == old_size if whole else end - start >= old_size
        found = fits and spelled_at(values, start if at_start else end - old_size, old, old_size)
        size = append(text, size, new, 0, new_size * found * at_start)
        size = append(text, size, values, start + old_size * found * at_start, end - old_size * found * (1 - at_start))
        size = text.bounds[token + 1] = append(text, size, new, 0, new_size * found * (1 - at_start))
    return rewritten(segments, text, size)


@stage_kernel
def strip_opening(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    repeats, anchors, values = tables[0], segments.anchors, segments.values
    text, size = new_text(segments, text_size(segments), scratch), 0
    for row in range(len(anchors) - 1):
        is_opening = True
        for token in range(anchors[row], anchors[row + 1]):
            start, end = span(segments, token)
            cut = is_opening and start < end and values[start] == 0x20
            is_opening = is_opening and start + cut * repeats == end
            size = text.bounds[token + 1] = append(text, size, values, start + cut, end)
    return rewritten(segments, text, size)


@inline
def _width(lead: int) -> int:
    return 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0)


@inline
def _byte_of(digits: np.ndarray, segments: Segments, token: int) -> int:
    """The value of a token such as <0x0A>; negative for any other."""
    start, end = span(segments, token)
    word = load64(segments.values, start)
    if (word & BYTE_TOKEN_MASK) != BYTE_TOKEN or end - start != 6:
        return -1
    return (digits[(word >> 24) & 255] << 4) | digits[(word >> 32) & 255]


@inline
def _joined(segments: Segments, values: np.ndarray, bounds: np.ndarray) -> Segments:
    return Segments(values, bounds, bounds[1:], segments.anchors, segments.settled, segments.origins, segments.spans)
