"""The kernel of `stages.pre_tokenizers.byte_level`."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.segments import Segments, new_text, rewritten, span, text_size, trace
from tokenpipe.jit.compiler import stage_kernel


@stage_kernel
def spell_bytes(tables: Any, segments: Segments, scratch: np.ndarray) -> Segments:
    spellings, text, size = tables[0], new_text(segments, 2 * text_size(segments), scratch), 0
    for number in range(len(segments.ends)):
        start, end = span(segments, number)
        for at in range(start, end):
            entry = 2 * np.int64(segments.values[at])
            text.values[size], text.values[size + 1] = spellings[entry], spellings[entry + 1]
            count = 1 + (spellings[entry + 1] != 0)
            trace(text, size, count, at, 0)
            size += count
        text.bounds[number + 1] = size
    return rewritten(segments, text, size)
