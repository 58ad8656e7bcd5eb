"""The kernel of `stages.pre_tokenizers.scripts`."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, span, split_into, text_size
from tokenpipe.engines.numba.utf8 import read_character, read_paged
from tokenpipe.jit.compiler import stage_kernel


@stage_kernel
def split_by_script(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    scripts, most = tables[0], text_size(segments) + 1
    starts, ends = take(scratch, most, np.uint32), take(scratch, most, np.uint32)
    offsets = take(scratch, len(segments.starts), np.int64)
    count = offsets[0] = 0
    for number in range(len(segments.ends)):
        at, end = span(segments, number)
        current = 0
        while at < end:
            code, width = read_character(segments.values, at)
            script = read_paged(scripts, code)
            if script != 0 and script != current:
                if current:
                    ends[count - 1] = at
                starts[count], ends[count] = at, end
                count, current = count + 1, script
            at += width
        offsets[number + 1] = count
    return split_into(segments, starts, ends, offsets)
