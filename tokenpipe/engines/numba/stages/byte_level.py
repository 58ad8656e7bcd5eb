"""The kernel of `stages.pre_tokenizers.byte_level`."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.jit import stage_kernel
from tokenpipe.engines.numba.segments import Segments, append, new_text, rewritten, span, text_size, trace


@stage_kernel
def add_prefix_space(_: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    text, size = new_text(segments, text_size(segments) + len(segments.ends), scratch), 0
    for number in range(len(segments.ends)):
        start, end = span(segments, number)
        if end > start and segments.values[start] != 0x20:
            text.values[size] = 0x20
            trace(text, size, 1, start, 0)
            size += 1
        size = text.bounds[number + 1] = append(text, size, segments.values, start, end)
    return rewritten(segments, text, size)
