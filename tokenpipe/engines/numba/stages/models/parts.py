"""Cut pieces between two characters that stand side by side in no token, so that the parts hit the memo."""

import numpy as np

from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.blocks import BLOCK, has, load_block, store_positions, translate
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, text_size
from tokenpipe.engines.numba.stages.pre_tokenizers.classes import bounds_in_block
from tokenpipe.engines.numba.utf8 import previous_character, read_character, read_paged
from tokenpipe.jit.compiler import inline
from tokenpipe.jit.intrinsics import count_bits, get, low_bits, lowest_bit, top_bit
from tokenpipe.tables.letters import MAY_OPEN_A_PART, Letters
from tokenpipe.tables.merges import reach_slot

_reach_slot = inline(reach_slot)
OPENS, CLOSES = 1, 2
# A cut is also tried after a symbol of ASCII.
TRIED = (MAY_OPEN_A_PART * np.where(np.arange(256, dtype=np.int64) < 0x80, OPENS | CLOSES, OPENS)).astype(np.int8)


@inline
def cut_into_parts(letters: Letters, segments: Segments, offsets: np.ndarray, scratch: np.ndarray) -> Segments:
    """The segments have no gaps. This fills in the `offsets` of each one's parts."""
    values, starts, size = segments.values, segments.starts, text_size(segments)
    bounds = take(scratch, size + SLACK, np.uint32)
    segment = count = closed = 0
    for base in range(0, size + 1, BLOCK):
        kinds, (cuts, next_segment) = translate(TRIED, load_block(values, base)), bounds_in_block(starts, segment, base)
        closes = has(kinds, CLOSES)
        tried, closed = (has(kinds, OPENS) | closes << 1 | closed) & ~cuts & low_bits(size - base), top_bit(closes)
        while tried:
            bit = lowest_bit(tried)
            tried &= tried - 1
            left = _letter(letters, values, previous_character(values, base + bit))
            cuts |= np.int64(get(letters.reach, _reach_slot(left, _letter(letters, values, base + bit))) == 0) << bit
        cuts &= low_bits(size - base)
        for number in range(np.uint64(segment), np.uint64(next_segment)):
            offsets[number] = count + count_bits(cuts & ((1 << (starts[number] & (BLOCK - 1))) - 1))
        store_positions(bounds, count, base, cuts)
        count, segment = count + count_bits(cuts), next_segment
    bounds[count] = size
    return Segments(values, bounds[: count + 1], bounds[1 : count + 1], *segments[3:])


@inline
def _letter(letters: Letters, values: np.ndarray, at: int) -> int:
    return read_paged(letters.of_code, read_character(values, at)[0])
