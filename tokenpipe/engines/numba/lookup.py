"""The kernel of `stages.lookup`."""

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba.intrinsics import load64, low_bits
from tokenpipe.engines.numba.jit import inline
from tokenpipe.engines.numba.utf8 import continues, read_paged
from tokenpipe.tables.lexicon import BUCKET_SHIFT, Lexicon, mix
from tokenpipe.tables.merges import ID_BITS, NO_MERGE, Merges, first_slot
from tokenpipe.tables.prefixes import Prefixes, slot_of_four

_first_slot, _mix, _slot_of_four = inline(first_slot), inline(mix), inline(slot_of_four)


@inline
def read_chunk(values: np.ndarray, start: int, size: int, index: int) -> int:
    return load64(values, start + 8 * index) & low_bits(8 * (size - 8 * index))


@inline
def hash_span(values: np.ndarray, start: int, size: int, seed: int) -> int:
    total = size
    index = 0
    while 8 * index < size:
        total += _mix(read_chunk(values, start, size, index), index, seed)
        index += 1
    return total


@inline
def span_equals(values: np.ndarray, start: int, size: int, chunks: np.ndarray, at: int) -> bool:
    """Whether the span's chunks stand from `chunks[at]` on."""
    for index in range((size + 7) >> 3):
        if read_chunk(values, start, size, index) != load64(chunks, at + index * 8 // chunks.itemsize):
            return False
    return True


@inline
def find(lexicon: Lexicon, values: np.ndarray, start: int, size: int) -> int:
    if size > lexicon.longest:
        return UNKNOWN
    wanted = hash_span(values, start, size, lexicon.seed)
    bucket = (wanted >> BUCKET_SHIFT) & (len(lexicon.buckets) - 2)
    for entry in range(lexicon.buckets[bucket], lexicon.buckets[bucket + 1]):
        if lexicon.hashes[entry] == wanted and lexicon.sizes[entry] == size:
            same = span_equals(values, start, size, lexicon.chunks, lexicon.starts[entry])
            return lexicon.ids[entry] if same else UNKNOWN
    return UNKNOWN


@inline
def most_bytes(prefixes: Prefixes, values: np.ndarray, start: int, room: int) -> int:
    opening = load64(values, start)
    size = min(room, read_paged(prefixes.longest, ((opening & 255) << 8) | ((opening >> 8) & 255)))
    if size > 3:
        by_four = prefixes.longest_by_four[_slot_of_four(opening)]
        size = min(size, by_four) if by_four < 255 else size
    return size


@inline
def find_longest(prefixes: Prefixes, values: np.ndarray, start: int, room: int) -> tuple[int, int]:
    size = most_bytes(prefixes, values, start, room)
    while size > 0:
        if size == room or not continues(values, start + size):
            found = find(prefixes.lexicon, values, start, size)
            if found != UNKNOWN:
                return found, size
        size -= 1
    return UNKNOWN, 0


@inline
def rank_of(merges: Merges, left: int, right: int) -> int:
    pair = (np.int64(left) << ID_BITS) | right
    index = _first_slot(pair, merges.shift)
    while True:
        slot = merges.slots[np.uint64(index)]
        if slot < 0 or (slot >> ID_BITS) == pair:
            return slot & NO_MERGE  # which an empty slot has too
        index += 1
