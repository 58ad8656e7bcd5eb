"""Merging a piece that is too long for a lane of `merger.py`, in n log n steps.

Its symbols form a linked list. Each pair's rank is a leaf of a tree in which a node holds the least of its 32 children.
The children of node n are those from 32 (n + 1) on. A node's key is its rank and then its place among its siblings, so
the leftmost of equals wins.
"""

import numpy as np

from tokenpipe.engines.numba.stages.lookup import rank_of
from tokenpipe.jit.compiler import inline
from tokenpipe.jit.intrinsics import fill, get, least, put
from tokenpipe.tables.merges import NO_MERGE, Merges

FAN_BITS = 5
FAN, NO_KEY = 1 << FAN_BITS, NO_MERGE << FAN_BITS
FOLLOWING, PREVIOUS, NONE = 0, 1, 2**32 - 1


@inline
def room_for(count: int) -> int:
    return _inner_nodes(count) + 3 * count + FAN


@inline
def merge_long(merges: Merges, symbols: np.ndarray, room: np.ndarray) -> int:
    """Merge the symbols in place, and count those that are left."""
    leaves = _inner_nodes(len(symbols))
    links = room[leaves + len(symbols) + FAN :]
    _start(merges, symbols, room, leaves, links)
    while least(room, 0) < NO_KEY:
        key = least(room, 0)
        node = key & (FAN - 1)
        while node < leaves:
            node = FAN * (node + 1) + (least(room, FAN * (node + 1)) & (FAN - 1))
        left, merged = node - leaves, get(merges.results, key >> FAN_BITS)
        before, right = get(links, 2 * left + PREVIOUS), get(links, 2 * left + FOLLOWING)
        after = get(links, 2 * right + FOLLOWING)
        put(symbols, left, merged)
        put(links, 2 * left + FOLLOWING, after)
        _set_rank(room, leaves + right, NO_MERGE)
        _set_rank(room, leaves + left, NO_MERGE if after == NONE else rank_of(merges, merged, get(symbols, after)))
        if after != NONE:
            put(links, 2 * after + PREVIOUS, left)
        if before != NONE:
            _set_rank(room, leaves + before, rank_of(merges, get(symbols, before), merged))

    count = position = 0
    while position != NONE:
        put(symbols, count, get(symbols, position))
        count, position = count + 1, get(links, 2 * position + FOLLOWING)
    return count


@inline
def _inner_nodes(count: int) -> int:
    """How many nodes stand above the leaves of so many symbols."""
    nodes, width = 0, FAN
    while width < count:
        nodes, width = nodes + width, width * FAN
    return nodes


@inline
def _start(merges: Merges, symbols: np.ndarray, tree: np.ndarray, leaves: int, links: np.ndarray) -> None:
    """Link the symbols, and grow their tree."""
    count = len(symbols)
    for position in range(count - 1):
        rank = rank_of(merges, get(symbols, position), get(symbols, position + 1))
        put(tree, leaves + position, _key(rank, position))
        put(links, 2 * position + FOLLOWING, position + 1)
        put(links, 2 * (position + 1) + PREVIOUS, position)
    links[PREVIOUS] = links[2 * (count - 1) + FOLLOWING] = NONE
    fill(tree, leaves + count - 1, FAN, NO_KEY)

    level = leaves
    while level:
        level, count = level // FAN - 1, (count + FAN - 1) // FAN
        fill(tree, level + count, -count % FAN, NO_KEY)
        for node in range(level, level + count):
            put(tree, node, _key_of_children(tree, node))


@inline
def _set_rank(tree: np.ndarray, node: int, rank: int) -> None:
    key = _key(rank, node)
    while key != get(tree, node):
        put(tree, node, key)
        if node >= FAN:
            node = (node >> FAN_BITS) - 1
            key = _key_of_children(tree, node)


@inline
def _key_of_children(tree: np.ndarray, node: int) -> int:
    return _key(least(tree, FAN * (node + 1)) >> FAN_BITS, node)


@inline
def _key(rank: int, node: int) -> int:
    return (rank << FAN_BITS) | (node & (FAN - 1))
