"""`stages.normalizers.edits` for kernels. Until `aligned`, the sources of a new text hold its characters' weights."""

import numpy as np

from tokenpipe.engines.numba.segments import NewText, Segments, append, rewritten, span, trace
from tokenpipe.engines.numba.utf8 import continues, read_character
from tokenpipe.jit.compiler import inline


@inline
def keep(text: NewText, size: int, values: np.ndarray, start: int, end: int) -> int:
    """`append`, with a weight of 1 for each character."""
    new_size = append(text, size, values, start, end)
    trace(text, size, end - start, 1, 0)
    return new_size


@inline
def aligned(segments: Segments, text: NewText, size: int) -> Segments:
    """`rewritten`, for a text with weights."""
    for number in range(len(segments.ends) if len(text.sources) else 0):
        unused = last_used = source = span(segments, number)[0]
        for at in range(np.int64(text.bounds[number]), np.int64(text.bounds[number + 1])):
            if not continues(text.values, at):
                source = unused if text.sources[at] else last_used
                for _ in range(text.sources[at]):
                    last_used, unused = unused, unused + read_character(segments.values, unused)[1]
            text.sources[at] = source
    return rewritten(segments, text, size)
