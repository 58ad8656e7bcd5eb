"""The kernel of `stages.models.spelling`."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.jit import stage_kernel
from tokenpipe.engines.numba.segments import Segments, span
from tokenpipe.stages.models.spelling import BYTE, LAST_BYTE


@stage_kernel
def spell(_: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> None:
    count = bounds[0] = 0
    for number in range(len(segments.ends)):
        start, end = span(segments, number)
        for at in range(start, end):
            ids[count] = segments.values[at] + (LAST_BYTE if at == end - 1 else BYTE)
            count += 1
        bounds[number + 1] = count
