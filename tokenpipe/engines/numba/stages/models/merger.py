"""The kernel of `stages.models.merger`.

A piece's symbols form a linked list. Each pair's rank is a leaf of a tree in which a node holds the least of its 32
children. So a short piece is one scan a merge, and a long one takes n log n. The children of node n are those from
32 (n + 1) on. A node's key is its rank and then its place among its siblings, so the leftmost of equals wins.

Each merge waits for the ranks of the pairs that it makes, and a large table of those does not fit in the cache.
So several pieces take turns, each in a lane: all ask for their ranks before any reads them.
"""

from typing import Any, NamedTuple

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba.intrinsics import least, prefetch
from tokenpipe.engines.numba.jit import Kernel, inline
from tokenpipe.engines.numba.memo import Pieces, one_by_one
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, longest_size
from tokenpipe.engines.numba.stages.lookup import ask_for_each, ask_for_rank, find, pair_of, rank_of, rank_of_pair
from tokenpipe.tables.merges import LOW_IDS, NO_MERGE, Merges

FAN_BITS = 5
FAN, NO_KEY = 1 << FAN_BITS, NO_MERGE << FAN_BITS
LANES, SHARED_ROOM = 32, 1 << 12
# A lane: its piece, where that has its symbols, and where in the room it has its tree, its leaves and its links.
# Then come the two pairs that wait for their ranks, each with its position.
LANE, PIECE, SYMBOLS, TREE, LEAVES, LINKS, WAITING = 9, 0, 1, 2, 3, 4, 5
FOLLOWING, PREVIOUS, NONE = 0, 1, 2**32 - 1


class Merger(NamedTuple):
    merges: Merges
    low_ranks: np.ndarray
    lanes: np.ndarray
    room: np.ndarray


@inline
def new_merger(merges: Merges, low_ranks: np.ndarray, segments: Segments, scratch: np.ndarray) -> Merger:
    room = take(scratch, SHARED_ROOM + _room_for(longest_size(segments)), np.uint32)
    return Merger(merges, low_ranks, take(scratch, LANES * LANE, np.int64), room)


def by_merging(spell: Kernel) -> Kernel:
    """A `tokenize` for the memo, from a function that writes a piece's first symbols from `ids[at]` on and counts them.

    Its model is a `Merger`, the tokens that are taken whole without merging (if any), and the alphabet for `spell`.
    """

    @one_by_one
    @inline
    def begin_each(tables: Any, values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int) -> int:
        whole, alphabet = tables
        ids[at] = find(whole, values, start, size)
        return 1 if ids[at] != UNKNOWN else spell(alphabet, values, start, size, ids, at)

    @inline
    def tokenize(model: Any, values: np.ndarray, pieces: Pieces, ids: np.ndarray) -> None:
        merger, whole, alphabet = model
        ask_for_each(whole, values, pieces.starts, pieces.sizes[: len(pieces.counts)])
        begin_each((whole, alphabet), values, pieces, ids)
        _merge(merger, pieces, ids)

    return tokenize


@inline
def _merge(merger: Merger, pieces: Pieces, ids: np.ndarray) -> None:
    """Merge each piece's symbols in place. They stand among the `ids`, and `pieces` counts them."""
    lanes, piece = merger.lanes, 0
    while piece < len(pieces.counts):
        end = used = 0
        while piece < len(pieces.counts) and end < len(lanes) and used <= SHARED_ROOM:
            count = pieces.counts[piece]
            if count > 1:
                lanes[end + PIECE], lanes[end + SYMBOLS], lanes[end + TREE] = piece, pieces.places[piece], used
                _start(merger, end, ids, count)
                end, used = end + LANE, used + _room_for(count)
            piece += 1
        while end:
            lane = 0
            while lane < end:
                if _merge_least(merger, lane, ids):
                    lane += LANE
                else:
                    pieces.counts[lanes[lane + PIECE]] = _close_up(merger, lane, ids)
                    end -= LANE
                    for field in range(WAITING):  # the last lane has not had its turn, so it waits for no rank
                        _put(lanes, lane + field, _get(lanes, end + field))
            for lane in range(0, end, LANE):
                _rank_waiting(merger, lane, 0)
                _rank_waiting(merger, lane, 2)


@inline
def _inner_nodes(count: int) -> int:
    """How many nodes stand above the leaves of so many symbols."""
    nodes, width = 0, FAN
    while width < count:
        nodes, width = nodes + width, width * FAN
    return nodes


@inline
def _room_for(count: int) -> int:
    return _inner_nodes(count) + 3 * count + FAN


@inline
def _start(merger: Merger, lane: int, ids: np.ndarray, count: int) -> None:
    """Link the symbols, and grow their tree."""
    merges, low_ranks, lanes, room = merger
    symbols, tree = _get(lanes, lane + SYMBOLS), _get(lanes, lane + TREE)
    leaves = lanes[lane + LEAVES] = tree + _inner_nodes(count)
    links = lanes[lane + LINKS] = leaves + count + FAN
    for position in range(count - 1):
        left, right = _get(ids, symbols + position), _get(ids, symbols + position + 1)
        rank = _get(low_ranks, left * LOW_IDS + right) if 0 <= left | right < LOW_IDS else rank_of(merges, left, right)
        _put(room, leaves + position, _key(rank, position))
        _put(room, links + 2 * position + FOLLOWING, position + 1)
        _put(room, links + 2 * (position + 1) + PREVIOUS, position)
    room[links + PREVIOUS] = room[links + 2 * (count - 1) + FOLLOWING] = NONE
    for position in range(count - 1, count - 1 + FAN):
        _put(room, leaves + position, NO_KEY)

    level = leaves - tree
    while level:
        level, count = level // FAN - 1, (count + FAN - 1) // FAN
        for node in range(level + count, level + ((count + FAN - 1) & -FAN)):
            _put(room, tree + node, NO_KEY)
        for node in range(level, level + count):
            _put(room, tree + node, _key_of_children(room, tree, node))


@inline
def _merge_least(merger: Merger, lane: int, ids: np.ndarray) -> bool:
    """Make the lane's next merge, if it has one."""
    merges, _, lanes, room = merger
    tree, leaves, links = _get(lanes, lane + TREE), _get(lanes, lane + LEAVES), _get(lanes, lane + LINKS)
    key = least(room, tree)
    if key >= NO_KEY:
        return False
    node = key & (FAN - 1)
    while tree + node < leaves:
        node = FAN * (node + 1) + (least(room, tree + FAN * (node + 1)) & (FAN - 1))
    left, symbols, merged = tree + node - leaves, _get(lanes, lane + SYMBOLS), _get(merges.results, key >> FAN_BITS)
    before, right = _get(room, links + 2 * left + PREVIOUS), _get(room, links + 2 * left + FOLLOWING)
    after = _get(room, links + 2 * right + FOLLOWING)
    _put(ids, symbols + left, merged)
    _put(room, links + 2 * left + FOLLOWING, after)
    _set_rank(room, tree, leaves, right, NO_MERGE)

    # For a missing neighbour `right` stands in, which is gone, and the pair becomes -1, which never merges.
    # That saves branches that cannot be predicted.
    opens, ends = before == NONE, after == NONE
    before, after = right if opens else before, right if ends else after
    _put(room, links + 2 * after + PREVIOUS, left)
    _ask(merger, lane, 0, pair_of(_get(ids, symbols + before), merged) | -opens, before)
    _ask(merger, lane, 2, pair_of(merged, _get(ids, symbols + after)) | -ends, left)
    return True


@inline
def _ask(merger: Merger, lane: int, side: int, pair: int, position: int) -> None:
    _put(merger.lanes, lane + WAITING + side, pair)
    _put(merger.lanes, lane + WAITING + side + 1, position)
    ask_for_rank(merger.merges, pair)


@inline
def _rank_waiting(merger: Merger, lane: int, side: int) -> None:
    merges, _, lanes, room = merger
    rank = rank_of_pair(merges, _get(lanes, lane + WAITING + side))
    prefetch(merges.results, rank * (rank != NO_MERGE))
    _set_rank(room, _get(lanes, lane + TREE), _get(lanes, lane + LEAVES), _get(lanes, lane + WAITING + side + 1), rank)


@inline
def _close_up(merger: Merger, lane: int, ids: np.ndarray) -> int:
    """Move the symbols that are left together, and count them."""
    symbols, links = _get(merger.lanes, lane + SYMBOLS), _get(merger.lanes, lane + LINKS)
    count = position = 0
    while position != NONE:
        _put(ids, symbols + count, _get(ids, symbols + position))
        count, position = count + 1, _get(merger.room, links + 2 * position + FOLLOWING)
    return count


@inline
def _set_rank(room: np.ndarray, tree: int, leaves: int, position: int, rank: int) -> None:
    _put(room, leaves + position, _key(rank, position))
    node = leaves - tree + position if leaves > tree else 0
    while node >= FAN:
        node = (node >> FAN_BITS) - 1
        key = _key_of_children(room, tree, node)
        if key == _get(room, tree + node):
            return
        _put(room, tree + node, key)


@inline
def _key_of_children(room: np.ndarray, tree: int, node: int) -> int:
    return _key(least(room, tree + FAN * (node + 1)) >> FAN_BITS, node)


@inline
def _key(rank: int, node: int) -> int:
    return (rank << FAN_BITS) | (node & (FAN - 1))


@inline
def _get(array: np.ndarray, index: int) -> int:
    """With an unsigned index, Numba does not look for a negative one."""
    return np.int64(array[np.uint64(index)])  # type: ignore[return-value]


@inline
def _put(array: np.ndarray, index: int, value: int) -> None:
    array[np.uint64(index)] = value
