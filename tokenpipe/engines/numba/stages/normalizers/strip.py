"""The kernel of `stages.normalizers.strip`."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, span, split_into
from tokenpipe.engines.numba.utf8 import previous_character, read_character, read_paged
from tokenpipe.jit.compiler import stage_kernel
from tokenpipe.tables.literals import SPACE


@stage_kernel
def strip(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    (kinds, left, right), values, most = tables[0], segments.values, len(segments.starts)
    starts, ends = take(scratch, most, np.uint32), take(scratch, most, np.uint32)
    offsets = take(scratch, most, np.int64)
    count = offsets[0] = 0
    for number in range(len(segments.ends)):
        start, end = span(segments, number)
        while left and start < end:
            code, width = read_character(values, start)
            if read_paged(kinds, code) != SPACE:
                break
            start += width
        while right and start < end:
            last = previous_character(values, end)
            if read_paged(kinds, read_character(values, last)[0]) != SPACE:
                break
            end = last
        starts[count], ends[count] = start, end
        count = offsets[number + 1] = count + (start < end)
    return split_into(segments, starts, ends, offsets)
