"""The kernels of `stages.finders`. Each fills `found` with the flags of the text's bytes, and zeros after them."""

import numpy as np

from tokenpipe.engines.numba.blocks import BLOCK, equal, load_block
from tokenpipe.engines.numba.intrinsics import fill, low_bits, lowest_bit
from tokenpipe.engines.numba.jit import inline
from tokenpipe.engines.numba.segments import Segments, text_size
from tokenpipe.tables.regex.flags import INSIDE, OPENS


@inline
def find_string(string: np.ndarray, segments: Segments, found: np.ndarray) -> None:
    values, size, length = segments.values, text_size(segments), len(string)
    fill(found, 0, len(found), 0)
    segment = 0
    for base in range(0, size - length + 1, BLOCK):
        likely = equal(load_block(values, base), string[0]) & low_bits(size - length + 1 - base)
        likely &= equal(load_block(values, base + length - 1), string[length - 1])
        while likely:
            at = base + lowest_bit(likely)
            likely &= likely - 1
            while segments.ends[segment] <= at:
                segment += 1
            same = 0
            while same < length and not found[at] and values[at + same] == string[same]:
                same += 1
            if same == length and at + length <= segments.ends[segment]:
                fill(found, at, length, INSIDE)
                found[at] |= OPENS
