"""The kernel of `stages.pre_tokenizers.metaspace`."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.blocks import BLOCK, equal, load_block, store_positions
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, split_into, text_size
from tokenpipe.engines.numba.stages.pre_tokenizers.classes import bounds_in_block
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.jit.intrinsics import count_bits, load64, low_bits


@stage_kernel
def split_at_character(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    string, before, after = tables[0]
    values, starts, size = segments.values, segments.starts, text_size(segments)
    if not after and _only_opens_segments(string, segments):  # as it does after a split at spaces
        return segments
    bounds, offsets = take(scratch, size + SLACK, np.uint32), take(scratch, len(starts), np.int64)
    segment = count = carried = 0
    for base in range(0, size + 1, BLOCK):
        found = _found(string, values, base)
        opens = (found * before) | (((found << len(string)) | carried) * after)
        carried = (found >> (BLOCK - len(string))) & low_bits(len(string))
        edges, next_segment = bounds_in_block(starts, segment, base)
        opens = (opens | edges) & low_bits(size - base)
        for number in range(segment, next_segment):
            offsets[number] = count + count_bits(opens & low_bits(starts[number] - base))
        store_positions(bounds, count, base, opens)
        count, segment = count + count_bits(opens), next_segment
    return split_into(segments, bounds, bounds[1:], offsets)


@inline
def _found(string: np.ndarray, values: np.ndarray, base: int) -> int:
    found = -1
    for index in range(len(string)):
        found &= equal(load_block(values, base + index), string[index])
    return found


@inline
def _only_opens_segments(string: np.ndarray, segments: Segments) -> bool:
    """Whether each segment opens with the character, and has it nowhere else."""
    values, size, count, spelled = segments.values, text_size(segments), 0, 0
    for base in range(0, size, BLOCK):
        count += count_bits(_found(string, values, base) & low_bits(size - base))
    if count != len(segments.ends):
        return False
    for index in range(len(string)):
        spelled |= string[index] << 8 * index
    for number in range(np.uint64(count)):
        start = np.int64(segments.starts[number])
        count -= (start < segments.ends[number]) & (load64(values, start) & low_bits(8 * len(string)) == spelled)
    return count == 0
