"""Run a pipeline's program in one call from Python, a chunk of rows at a time so that all stays in the cache.

a stage:     (tables, segments, scratch) -> segments
the model:   (tables, segments, scratch, ids, bounds), which fills in the ids and the bounds of each segment's
an aligner:  (tables, segments, bounds, text, encoded), which fills in the spans and words
"""

from typing import NamedTuple

import numpy as np

from tokenpipe.core.ids import ROW
from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.program import call_at, run_stages
from tokenpipe.engines.numba.scratch import reset, take
from tokenpipe.engines.numba.segments import MOST_BYTES, TOO_LONG, Segments, text_size
from tokenpipe.jit.compiler import inline, kernel

CHUNK_BYTES = 1 << 15


class Encoded(NamedTuple):
    ids: np.ndarray
    offsets: np.ndarray
    spans: np.ndarray  # two for each id: its first character, and the one after its last. Empty without an aligner
    words: np.ndarray  # likewise, one for each


@kernel
def run_program(
    program: np.ndarray,
    aligner: np.ndarray,
    needs_origins: int,
    text: tuple[np.ndarray, np.ndarray],
    row: int,
    scratch: np.ndarray,
    encoded: Encoded,
) -> int:
    """Encode from `row` on, until the ids have no more room. Returns the first row that is not done.

    While it works, the last of the encoded offsets holds that row too, for a caller that gets an error instead.
    """
    (values, offsets), (ids, id_offsets, spans, words) = text, encoded
    rows, model = len(offsets) - 1, len(program) - 1
    id_offsets[0] = 0
    while row < rows:
        id_offsets[rows], end = row, row + 1
        while end < rows and offsets[end + 1] - offsets[row] + 4 * (end - row) <= CHUNK_BYTES:
            end += 1
        segments = _segments_of(values, offsets[row : end + 1], needs_origins + len(aligner) > 0, scratch)
        segments = run_stages(program[:model], segments, scratch)

        # No token is shorter than a byte. The model leaves room before its ids, for the added tokens to go between.
        first = id_offsets[row] + len(segments.settled)
        if first + text_size(segments) + SLACK > len(ids):
            return row
        bounds = take(scratch, len(segments.starts), np.uint32)
        call_at(program[model, 0], None, (program[model, 1], segments, scratch, ids[first:], bounds))
        _place_anchors(segments, bounds, first, ids, id_offsets[row:])
        for step in range(len(aligner)):
            chunk = Encoded(ids, id_offsets[row : end + 1], spans, words)
            call_at(aligner[step, 0], None, (aligner[step, 1], segments, bounds, (values, offsets[row:]), chunk))
        row = end
    return row


@inline
def _segments_of(values: np.ndarray, offsets: np.ndarray, with_origins: bool, scratch: np.ndarray) -> Segments:
    text, size = values[offsets[0] :], offsets[len(offsets) - 1] - offsets[0]
    if size > MOST_BYTES:
        raise ValueError(TOO_LONG)
    reset(scratch)
    bounds, anchors = take(scratch, len(offsets), np.uint32), take(scratch, len(offsets), np.int64)
    for row in range(len(offsets)):
        bounds[row], anchors[row] = offsets[row] - offsets[0], row
    origins = take(scratch, (size + 1) * with_origins, np.int64)
    for row in range((len(offsets) - 1) * with_origins):
        character = -1
        for at in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
            character += (text[at] & 0xC0) != 0x80
            origins[at] = character
    return Segments(text, bounds, bounds[1:], anchors, take(scratch, 0, np.int32), origins, origins[:0])


@inline
def _place_anchors(segments: Segments, bounds: np.ndarray, first: int, ids: np.ndarray, offsets: np.ndarray) -> None:
    """`stages.segments.tokens_of_rows`. The model's ids begin at `first`, and move down to `offsets[0]`."""
    anchors, settled = segments.anchors, segments.settled
    count, row = offsets[0], 0
    for anchor in range(1, len(anchors)):
        start, end = first + bounds[anchors[anchor - 1]], first + bounds[anchors[anchor]]
        if start != count:
            for index in range(end - start):
                ids[np.uint64(count + index)] = ids[np.uint64(start + index)]
        count += end - start
        if len(settled) == 0 or settled[anchor] == ROW:
            row += 1
            offsets[row] = count
        elif settled[anchor] >= 0:
            ids[count] = settled[anchor]
            count += 1
