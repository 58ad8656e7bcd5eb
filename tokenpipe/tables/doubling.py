"""Find the longest of some strings at a position, in steps that grow only with the logarithm of their length.

Texts get numbers as names. A byte is its own name, and a table of merges names two names side by side. It holds:

- each block of 2, 4, 8... bytes that stands in a string at a multiple of its size, as its two halves;
- each beginning of a string, as a shorter one and a block: 13 bytes are 12 and 1, those 8 and 4, and those none and 8.

So a search names the blocks of the text, and tries to add one of each size, from the largest down. Searches that
overlap share their blocks, so a text that nearly matches everywhere takes linear time too.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.core.ragged import join_bytes
from tokenpipe.tables.merges import ID_BITS, NO_MERGE, Merges, build_merges

EMPTY = 256  # the name of the beginning that has no bytes


class Doubling(NamedTuple):
    merges: Merges  # a pair's rank is its name. `results` has the longest string that a beginning begins with
    sizes: np.ndarray  # by the number of a string; and 0 for UNKNOWN
    levels: int  # how many sizes of block there are


def build_doubling(numbers: Mapping[bytes, int]) -> Doubling:
    """No string is empty."""
    values, offsets = join_bytes(list(numbers))
    sizes, here = np.diff(offsets), np.arange(len(values), dtype=np.int64)
    before = here - np.repeat(offsets[:-1], sizes)  # bytes of its string before each byte
    room, levels = np.repeat(sizes, sizes) - before, int(sizes.max(initial=1)).bit_length()
    pairs = [np.full(EMPTY + 1, (EMPTY << ID_BITS) | EMPTY, np.int64)]  # they use up the ranks that are names already

    def named(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        new, names = np.unique((left << ID_BITS) | right, return_inverse=True)
        names += sum(map(len, pairs))
        if names.max(initial=0) >= NO_MERGE:
            raise ValueError(f"The added tokens have {len(values):,} bytes in all, which is too many.")
        pairs.append(new)
        return names

    blocks = [values.astype(np.int64)]  # by level, and by the position of the first byte
    for half in 1 << np.arange(levels - 1, dtype=np.int64):
        at = np.flatnonzero((before % (2 * half) == 0) & (room >= 2 * half))
        blocks.append(np.zeros_like(here))
        blocks[-1][at] = named(blocks[-2][at], blocks[-2][at + half])
    beginnings = np.zeros_like(here)  # by the position of the last byte
    for level in reversed(range(levels)):
        size = 1 << level
        at = np.flatnonzero((before + 1) % (2 * size) == size)
        beginnings[at] = named(np.where(before[at] < size, EMPTY, beginnings[at - size]), blocks[level][at + 1 - size])

    all_pairs, given = np.concatenate(pairs), np.fromiter(numbers.values(), np.int64)
    results = np.full(len(all_pairs), UNKNOWN, np.int64)
    results[beginnings[offsets[1:] - 1]] = given
    latest = np.maximum.accumulate(here * ((results[beginnings] != UNKNOWN) | (before == 0)))
    results[beginnings] = results[beginnings[latest]]
    size_of_number = np.zeros(given.max(initial=0) + 2, np.int64)
    size_of_number[given] = sizes
    return Doubling(
        build_merges(np.stack([all_pairs >> ID_BITS, all_pairs & NO_MERGE, results])), size_of_number, levels
    )
