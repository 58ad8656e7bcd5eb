"""The kernel of `stages.models.sentencepiece_words`."""

from typing import Any

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba.segments import Segments, span
from tokenpipe.engines.numba.stages.lookup import find
from tokenpipe.engines.numba.stages.models.character_pairs import fall_back
from tokenpipe.jit.compiler import stage_kernel


@stage_kernel
def tokenize_words(tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> None:
    lexicon, unknown_id, byte_ids = tables[0]
    count = bounds[0] = 0
    for anchor in range(len(segments.anchors) - 1):
        after_unknown = False
        for number in range(segments.anchors[anchor], segments.anchors[anchor + 1]):
            start, end = span(segments, number)
            if start < end:
                found = find(lexicon, segments.values, start, end - start)
                if found == UNKNOWN and fall_back(byte_ids, segments.values, start, end - start, ids, count):
                    count += end - start
                elif found != UNKNOWN or not after_unknown:
                    ids[count] = unknown_id if found == UNKNOWN else found
                    count += 1
                after_unknown = found == UNKNOWN
            bounds[number + 1] = count
