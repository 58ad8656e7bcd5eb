"""The kernel of `stages.lookup`."""

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba.utf8 import continues, read_paged
from tokenpipe.jit.compiler import inline
from tokenpipe.jit.intrinsics import fill, get, load64, low_bits, prefetch
from tokenpipe.tables.lexicon import BUCKET_SHIFT, Lexicon, mix
from tokenpipe.tables.merges import ID_BITS, NO_MERGE, Merges, first_slot
from tokenpipe.tables.prefixes import Prefixes, slot_of_four

_first_slot, _mix, _slot_of_four = inline(first_slot), inline(mix), inline(slot_of_four)


@inline
def read_chunk(values: np.ndarray, start: int, size: int, index: int) -> int:
    return load64(values, start + 8 * index) & low_bits(8 * (size - 8 * index))


@inline
def hash_span(values: np.ndarray, start: int, size: int, seed: int) -> int:
    """Few spans have over two chunks, so those two take no branch."""
    total = size + _mix(read_chunk(values, start, size, 0), 0, seed) * (size > 0)
    total += _mix(load64(values, start + 8) & low_bits(8 * max(size - 8, 0)), 1, seed) * (size > 8)
    index = 2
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
    entry = _entry_of(lexicon, hash_span(values, start, size, lexicon.seed))
    return UNKNOWN if entry < 0 else _proved(lexicon, values, start, size, entry)


@inline
def find_each(lexicon: Lexicon, values: np.ndarray, starts: np.ndarray, sizes: np.ndarray, found: np.ndarray) -> None:
    """Fill `found`, which is int64. Each step asks for the memory that the next one reads."""
    if lexicon.longest == 0:
        return fill(found, 0, len(found), UNKNOWN)
    for span in range(np.uint64(len(found))):
        found[span] = hash_span(values, starts[span], min(sizes[span], lexicon.longest), lexicon.seed)
        prefetch(lexicon.buckets, _bucket(lexicon, found[span]))
    for span in range(np.uint64(len(found))):
        prefetch(lexicon.hashes, get(lexicon.buckets, _bucket(lexicon, found[span])))
    for span in range(np.uint64(len(found))):
        found[span] = entry = _entry_of(lexicon, found[span])
        for table in (lexicon.sizes, lexicon.starts, lexicon.ids):
            prefetch(table, max(entry, 0))
    for span in range(np.uint64(len(found))):
        prefetch(lexicon.chunks, get(lexicon.starts, max(found[span], 0)))
    for span in range(np.uint64(len(found))):
        found[span] = _proved(lexicon, values, starts[span], sizes[span], max(found[span], 0))


@inline
def _entry_of(lexicon: Lexicon, wanted: int) -> int:
    """The one entry with this hash, or -1."""
    bucket = _bucket(lexicon, wanted)
    entry, end = get(lexicon.buckets, bucket), get(lexicon.buckets, bucket + 1)
    entry += (get(lexicon.hashes, entry) != wanted) & (entry + 1 < end)  # few buckets have more, so without a branch
    while (entry + 1 < end) & (get(lexicon.hashes, entry) != wanted):
        entry += 1
    return entry | -np.int64((get(lexicon.hashes, entry) != wanted) | (entry == end))


@inline
def _proved(lexicon: Lexicon, values: np.ndarray, start: int, size: int, entry: int) -> int:
    """The entry's id if it has the span's bytes, or else UNKNOWN."""
    at = get(lexicon.starts, entry)
    differs = (get(lexicon.sizes, entry) ^ size) | (read_chunk(values, start, size, 0) ^ get(lexicon.chunks, at))
    differs |= (load64(values, start + 8) ^ get(lexicon.chunks, at + 1)) & low_bits(8 * max(size - 8, 0))
    if (size > 16) & (differs == 0):
        differs = np.int64(not span_equals(values, start, size, lexicon.chunks, at))
    return get(lexicon.ids, entry) | -np.int64(differs != 0)


@inline
def _bucket(lexicon: Lexicon, hashed: int) -> int:
    return (hashed >> BUCKET_SHIFT) & (len(lexicon.buckets) - 2)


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
def pair_of(left: int, right: int) -> int:
    return (np.int64(left) << ID_BITS) | right  # type: ignore[return-value]


@inline
def ask_for_rank(merges: Merges, pair: int) -> None:
    prefetch(merges.slots, _first_slot(pair, merges.shift))


@inline
def rank_of_pair(merges: Merges, pair: int) -> int:
    """NO_MERGE if it is absent or negative. With two slots a step, nearly every search takes the same branches."""
    index, wanted = _first_slot(pair, merges.shift), pair << ID_BITS
    while True:
        first, second = merges.slots[np.uint64(index)], merges.slots[np.uint64(index + 1)]
        rank = np.int64(min(np.uint64(first ^ wanted), np.uint64(second ^ wanted), np.uint64(NO_MERGE)))
        if ((rank - NO_MERGE) | first | second) < 0:  # it is found, or a slot is empty
            return rank  # type: ignore[return-value]
        index += 2


@inline
def rank_of(merges: Merges, left: int, right: int) -> int:
    return rank_of_pair(merges, pair_of(left, right))
