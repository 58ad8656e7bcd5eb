"""`stages.segments` for kernels."""

from typing import Any, NamedTuple

import numpy as np

from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.scratch import take
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.jit.intrinsics import copy, copy16

MOST_BYTES = 2**32 - 2 * SLACK
TOO_LONG = "A row can have up to 4 GiB of text. Split the longest one."


class Segments(NamedTuple):
    values: np.ndarray  # uint8, with SLACK after the text
    starts: np.ndarray  # uint32. One more than there are segments: the last is the size of the text
    ends: np.ndarray  # uint32
    anchors: np.ndarray  # int64
    settled: np.ndarray  # int32: the id of each anchor; empty while all are rows
    origins: np.ndarray  # int64, in characters from the start of each row; empty unless they were asked for
    spans: np.ndarray  # int64: for each anchor, the origins of its first and last byte. Empty if `settled` or those are


@inline
def span(segments: Segments, number: int) -> tuple[int, int]:
    return np.int64(segments.starts[number]), np.int64(segments.ends[number])  # type: ignore[return-value]


@inline
def text_size(segments: Segments) -> int:
    return np.int64(segments.starts[len(segments.ends)])  # type: ignore[return-value]


@inline
def longest_size(segments: Segments) -> int:
    longest = np.uint32(0)
    for number in range(len(segments.ends)):
        longest = max(longest, np.uint32(segments.ends[number] - segments.starts[number]))
    return np.int64(longest)  # type: ignore[return-value]


@inline
def spelled_at(values: np.ndarray, at: int, string: np.ndarray, count: int) -> bool:
    index = 0
    while index < count and values[at + index] == string[index]:
        index += 1
    return index == count


class NewText(NamedTuple):
    """What a stage that rewrites the text fills in: the bytes, where each segment ends, and by `trace` the sources."""

    values: np.ndarray
    bounds: np.ndarray
    sources: np.ndarray  # empty unless there are origins


@inline
def new_text(segments: Segments, most_bytes: int, scratch: np.ndarray) -> NewText:
    bounds = take(scratch, len(segments.starts), np.uint32)
    bounds[0] = 0
    sources = take(scratch, most_bytes + 1 if len(segments.origins) else 0, np.int64)
    return NewText(take(scratch, most_bytes + SLACK, np.uint8), bounds, sources)


@inline
def trace(text: NewText, at: int, count: int, source: int, step: int) -> None:
    """`count` new bytes from `at` on stand for the old byte at `source` (step 0), or for those from there on (1)."""
    if len(text.sources):
        sources = text.sources[at:]
        for index in range(count):
            sources[np.uint64(index)] = source + index * step


@inline
def append(text: NewText, size: int, values: np.ndarray, start: int, end: int) -> int:
    """Copy old bytes after the first `size` new ones. Returns the new size."""
    if end - start <= 16:
        copy16(text.values, size, values, start)
    else:
        copy(text.values, size, values, start, end - start)
    trace(text, size, end - start, start, 1)
    return size + end - start


@inline
def rewritten(segments: Segments, text: NewText, size: int) -> Segments:
    if size > MOST_BYTES:
        raise ValueError(TOO_LONG)
    origins = text.sources
    if len(origins):
        for at in range(np.uint64(size)):
            origin = segments.origins[np.uint64(max(origins[at], ~origins[at]))]
            origins[at] = origin if origins[at] >= 0 else min(origin, ~origin)
    anchors, settled, spans = segments.anchors, segments.settled, segments.spans
    return Segments(text.values, text.bounds, text.bounds[1:], anchors, settled, origins, spans)


@inline
def split_into(segments: Segments, starts: np.ndarray, ends: np.ndarray, offsets: np.ndarray) -> Segments:
    """`offsets` are those of each segment's pieces. `starts` and `ends` may be longer than needed."""
    anchors, count = segments.anchors, offsets[len(offsets) - 1]
    for anchor in range(len(anchors)):
        anchors[anchor] = offsets[anchors[anchor]]
    starts[count] = text_size(segments)
    values, _, _, _, settled, origins, spans = segments
    return Segments(values, starts[: count + 1], ends[:count], anchors, settled, origins, spans)


@stage_kernel
def close_gaps(_: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    text, size = new_text(segments, text_size(segments), scratch), 0
    for number in range(len(segments.ends)):
        start, end = span(segments, number)
        size = text.bounds[number + 1] = append(text, size, segments.values, start, end)
    return rewritten(segments, text, size)
