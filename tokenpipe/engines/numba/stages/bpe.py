"""The kernel of `stages.models.bpe` and `stages.models.merger`.

A piece's symbols form a linked list. Each pair's key, its rank and then its position, is a leaf of a tree in which
a node holds the least of 16. So a short piece is one scan a merge, and a long one takes n log n.
"""

from typing import Any

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba.jit import inline, stage_kernel
from tokenpipe.engines.numba.lookup import find, rank_of
from tokenpipe.engines.numba.memo import LONGEST, tokenize_pieces
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, longest_size
from tokenpipe.tables.merges import DROPPED, NO_MERGE, Merges

FAN = 16
NO_KEY = NO_MERGE << 32


@stage_kernel
def tokenize_bpe(tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> None:
    model, memo = tables[0]
    room = take(scratch, room_to_merge(segments), np.int64)
    tokenize_pieces(_tokenize, (model, room), LONGEST, memo, segments, ids, bounds)


@inline
def room_to_merge(segments: Segments) -> int:
    """For the longest piece: the tree, and two links a byte."""
    longest = longest_size(segments)
    return 3 * longest + longest // 8 + 10 * FAN


@inline
def _tokenize(model: Any, values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int) -> int:
    # `whole` holds the tokens that are taken without merging, if any. `byte_ranks` is the quick way to the first ranks.
    (merges, whole, byte_ids, byte_ranks), room = model
    symbols = ids[at : at + size]
    symbols[0] = find(whole, values, start, size)
    if symbols[0] != UNKNOWN:
        return 1
    count = last = 0
    for byte in values[start : start + size]:
        if byte_ids[byte] != DROPPED:
            symbols[count] = byte_ids[byte]
            if count:
                room[count - 1] = byte_ranks[(last << 8) | byte]
            count, last = count + 1, np.int64(byte)  # type: ignore[assignment]
    return merge(merges, symbols, count, room)


@inline
def merge(merges: Merges, symbols: np.ndarray, count: int, tree: np.ndarray) -> int:
    """Merge `count` symbols in place, and count those left. `tree` opens with the pairs' ranks."""
    if count < 2:
        return count
    links = count + count // 8 + 10 * FAN
    following, previous = tree[links : links + count], tree[links + count :]
    for position in range(np.uint64(count)):
        tree[position] = (tree[position] << 32) | np.int64(position)
        following[position], previous[position] = np.int64(position) + 1, np.int64(position) - 1

    top = _grow_tree(tree, count)
    while True:
        key = _least(tree, top)
        if key >= NO_KEY:
            break
        left = key & 0xFFFFFFFF
        right, before = following[left], previous[left]
        after = following[left] = following[right]
        merged = symbols[left] = merges.results[key >> 32]
        _set_key(tree, count, right, NO_MERGE)
        if after < count:
            previous[after] = left
        _set_key(tree, count, left, rank_of(merges, merged, symbols[after]) if after < count else NO_MERGE)
        if before >= 0:
            _set_key(tree, count, before, rank_of(merges, symbols[before], merged))

    found = position = 0
    while position < count:
        symbols[found] = symbols[position]
        found, position = found + 1, following[position]
    return found


@inline
def _whole_fans(count: int) -> int:
    return (count + FAN - 1) & -FAN


@inline
def _least(tree: np.ndarray, start: int) -> int:
    least = NO_KEY
    for index in range(FAN):
        least = min(least, tree[np.uint64(start + index)])
    return least


@inline
def _grow_tree(tree: np.ndarray, count: int) -> int:
    """Put levels on the keys of `count` symbols, the last of which has none. Returns where the top level starts."""
    level, filled = 0, count - 1
    while True:
        width = _whole_fans(count)
        for index in range(filled, width):
            tree[level + index] = NO_KEY
        if width == FAN:
            return level
        count = filled = width // FAN
        for node in range(count):
            tree[level + width + node] = _least(tree, level + node * FAN)
        level += width


@inline
def _set_key(tree: np.ndarray, count: int, position: int, rank: int) -> None:
    tree[np.uint64(position)] = (rank << 32) | position
    level = 0
    while count > FAN:
        width = _whole_fans(count)
        least = _least(tree, level + (position & -FAN))
        level, count, position = level + width, width // FAN, position // FAN
        if tree[level + position] == least:
            return
        tree[level + position] = least
