"""The kernel of `stages.pre_tokenizers.fixed_length`."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, span, split_into, text_size
from tokenpipe.engines.numba.utf8 import continues
from tokenpipe.jit.compiler import stage_kernel


@stage_kernel
def split_by_length(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    length = tables[0]
    bounds, offsets = take(scratch, text_size(segments) + 1, np.uint32), take(scratch, len(segments.starts), np.int64)
    count = offsets[0] = 0
    for number in range(len(segments.ends)):
        start, end = span(segments, number)
        room = 0
        for at in range(start, end):
            if not continues(segments.values, at):
                if room == 0:
                    bounds[count], count, room = at, count + 1, length
                room -= 1
        offsets[number + 1] = count
    return split_into(segments, bounds, bounds[1:], offsets)
