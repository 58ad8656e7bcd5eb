"""The kernel of `stages.pre_tokenizers.byte_level`."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.intrinsics import copy
from tokenpipe.engines.numba.jit import stage_kernel
from tokenpipe.engines.numba.segments import Segments, new_text, rewritten, span, text_size


@stage_kernel
def add_prefix_space(_: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    values, bounds = new_text(segments, text_size(segments) + len(segments.ends), scratch)
    size = 0
    for number in range(len(segments.ends)):
        start, end = span(segments, number)
        values[size] = 0x20
        size += end > start and segments.values[start] != 0x20
        copy(values, size, segments.values, start, end - start)
        size = bounds[number + 1] = size + end - start
    return rewritten(segments, values, bounds, size)
