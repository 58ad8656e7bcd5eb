"""`stages.segments` for kernels."""

from typing import Any, NamedTuple

import numpy as np

from tokenpipe.engines.numba.intrinsics import copy
from tokenpipe.engines.numba.jit import inline, stage_kernel
from tokenpipe.engines.numba.rows import SLACK
from tokenpipe.engines.numba.scratch import take

MOST_BYTES = 2**32 - 2 * SLACK
TOO_LONG = "A row can have up to 4 GiB of text. Split the longest one."


class Segments(NamedTuple):
    values: np.ndarray  # uint8, with SLACK after the text
    starts: np.ndarray  # uint32. One more than there are segments: the last is the size of the text
    ends: np.ndarray  # uint32
    anchors: np.ndarray  # int64
    settled: np.ndarray  # int32: the id of each anchor; empty while all are rows


@inline
def span(segments: Segments, number: int) -> tuple[int, int]:
    return np.int64(segments.starts[number]), np.int64(segments.ends[number])  # type: ignore[return-value]


@inline
def text_size(segments: Segments) -> int:
    return np.int64(segments.starts[len(segments.ends)])  # type: ignore[return-value]


@inline
def new_text(segments: Segments, most_bytes: int, scratch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Room for the values and the bounds that `rewritten` takes."""
    bounds = take(scratch, len(segments.starts), np.uint32)
    bounds[0] = 0
    return take(scratch, most_bytes + SLACK, np.uint8), bounds


@inline
def rewritten(segments: Segments, values: np.ndarray, bounds: np.ndarray, size: int) -> Segments:
    if size > MOST_BYTES:
        raise ValueError(TOO_LONG)
    return Segments(values, bounds, bounds[1:], segments.anchors, segments.settled)


@inline
def split_into(segments: Segments, starts: np.ndarray, ends: np.ndarray, offsets: np.ndarray) -> Segments:
    """`offsets` are those of each segment's pieces. `starts` and `ends` may be longer than needed."""
    anchors, count = segments.anchors, offsets[len(offsets) - 1]
    for anchor in range(len(anchors)):
        anchors[anchor] = offsets[anchors[anchor]]
    starts[count] = text_size(segments)
    return Segments(segments.values, starts[: count + 1], ends[:count], anchors, segments.settled)


@stage_kernel
def close_gaps(_: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    values, bounds = new_text(segments, text_size(segments), scratch)
    size = 0
    for number in range(len(segments.ends)):
        start, end = span(segments, number)
        copy(values, size, segments.values, start, end - start)
        size = bounds[number + 1] = size + end - start
    return rewritten(segments, values, bounds, size)
