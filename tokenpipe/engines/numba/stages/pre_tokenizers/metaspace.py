"""The kernel of `stages.pre_tokenizers.metaspace`."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.blocks import BLOCK, equal, load_block, store_positions
from tokenpipe.engines.numba.intrinsics import count_bits, low_bits
from tokenpipe.engines.numba.jit import stage_kernel
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, split_into, text_size
from tokenpipe.engines.numba.stages.pre_tokenizers.classes import bounds_in_block


@stage_kernel
def split_at_character(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    string, before, after = tables[0]
    values, starts, size = segments.values, segments.starts, text_size(segments)
    bounds, offsets = take(scratch, size + SLACK, np.uint32), take(scratch, len(starts), np.int64)
    segment = count = carried = 0
    for base in range(0, size + 1, BLOCK):
        found = -1
        for index in range(len(string)):
            found &= equal(load_block(values, base + index), string[index])
        opens = (found * before) | (((found << len(string)) | carried) * after)
        carried = (found >> (BLOCK - len(string))) & low_bits(len(string))
        edges, next_segment = bounds_in_block(starts, segment, base)
        opens = (opens | edges) & low_bits(size - base)
        for number in range(segment, next_segment):
            offsets[number] = count + count_bits(opens & low_bits(starts[number] - base))
        store_positions(bounds, count, base, opens)
        count, segment = count + count_bits(opens), next_segment
    return split_into(segments, bounds, bounds[1:], offsets)
