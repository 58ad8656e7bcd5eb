"""The kernel of `stages.models.merger`.

Each merge waits for the ranks of the pairs that it makes, and a large table of those does not fit in the cache. So many
pieces take turns, each in a lane: all ask for their ranks before any reads them.

A lane has up to 64 symbols, and a bit for each that is left. A pair's key is its rank and then its position, so one
scan finds the next merge, and the leftmost of equals wins.
"""

from typing import Any, NamedTuple

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba.memo import Pieces
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, longest_size
from tokenpipe.engines.numba.stages.lookup import ask_for_rank, find_each, pair_of, rank_of, rank_of_pair
from tokenpipe.engines.numba.stages.models.long_merger import merge_long, room_for
from tokenpipe.jit.compiler import Kernel, inline
from tokenpipe.jit.intrinsics import get, highest_bit, least, low_bits, lowest_bit, prefetch, put
from tokenpipe.tables.merges import LOW_IDS, NO_MERGE, Merges

POSITION_BITS, SCAN = 6, 32  # `least` scans so many keys
WIDTH, NO_KEY = 1 << POSITION_BITS, NO_MERGE << POSITION_BITS
LANES = 64
LANE, LEFT, SYMBOLS, KEYS, PIECE = 4, 0, 1, 2, 3  # the bits, where the symbols and the keys are, and the piece's number


class Merger(NamedTuple):
    merges: Merges
    low_ranks: np.ndarray
    lanes: np.ndarray
    busy: np.ndarray  # the lanes that may have a merge left
    waiting: np.ndarray  # the pairs that wait for their ranks, each with the place of its key
    keys: np.ndarray
    room: np.ndarray  # for a long piece


@inline
def new_merger(tables: tuple[Merges, np.ndarray], segments: Segments, scratch: np.ndarray) -> Merger:
    lanes, busy = take(scratch, LANES * LANE, np.int64), take(scratch, LANES, np.int64)
    waiting, keys = take(scratch, 4 * LANES, np.int64), take(scratch, LANES * WIDTH, np.uint32)
    room = take(scratch, room_for(longest_size(segments)), np.uint32)
    return Merger(*tables, lanes, busy, waiting, keys, room)


def by_merging(spell: Kernel) -> Kernel:
    """A `tokenize` for the memo, from a function that writes a piece's first symbols from `ids[at]` on and counts them.

    Its model is a `Merger`, the tokens that are taken whole without merging (if any), and the alphabet for `spell`.
    """

    @inline
    def tokenize(model: Any, values: np.ndarray, pieces: Pieces, ids: np.ndarray) -> None:
        (merger, whole, alphabet), (starts, sizes, places, counts) = model, pieces
        find_each(whole, values, starts, sizes, counts)
        lanes = used = 0
        for piece in range(np.uint64(len(counts))):
            at, count = places[piece], 1
            put(ids, at, counts[piece])
            if counts[piece] == UNKNOWN:
                count = spell(alphabet, values, starts[piece], sizes[piece], ids, at)
            if count > WIDTH:
                count = merge_long(merger.merges, ids[at : at + count], merger.room)
            elif count > 1:
                used, lanes = _start(merger, lanes, np.int64(piece), ids, at, count, used), lanes + 1
            counts[piece] = count
            if lanes == LANES or piece + 1 == len(counts):
                _merge(merger, lanes, ids)
                _close_up(merger, lanes, ids, counts)
                lanes = used = 0

    return tokenize


@inline
def _start(merger: Merger, number: int, piece: int, ids: np.ndarray, at: int, count: int, keys_at: int) -> int:
    """Put a piece in a lane. Returns where the next lane's keys go."""
    lanes, keys, lane, end = merger.lanes, merger.keys, number * LANE, keys_at
    put(merger.busy, number, lane)
    put(lanes, lane + LEFT, low_bits(count))
    put(lanes, lane + SYMBOLS, at)
    put(lanes, lane + KEYS, keys_at)
    put(lanes, lane + PIECE, piece)
    while end < keys_at + count:
        for place in range(SCAN):
            put(keys, end + place, NO_KEY)
        end += SCAN
    for position in range(count - 1):
        left, right = get(ids, at + position), get(ids, at + position + 1)
        is_low = 0 <= left | right < LOW_IDS
        rank = get(merger.low_ranks, left * LOW_IDS + right) if is_low else rank_of(merger.merges, left, right)
        put(keys, keys_at + position, rank << POSITION_BITS | position)
    return end


@inline
def _merge(merger: Merger, count: int, ids: np.ndarray) -> None:
    """Make all the merges of so many lanes, in place."""
    merges, _, lanes, busy, waiting, keys, _ = merger
    while count:
        turns, count = count, 0
        for turn in range(turns):
            lane = get(busy, turn)
            keys_at, left_bits = get(lanes, lane + KEYS), get(lanes, lane + LEFT)
            key = least(keys, keys_at)
            if left_bits >> SCAN:
                key = min(key, least(keys, keys_at + SCAN))
            if key < NO_KEY:
                _merge_pair(merger, lane, key, ids, 4 * count)
                put(busy, count, lane)
                count += 1
        for place in range(0, 4 * count, 2):
            rank, where = rank_of_pair(merges, get(waiting, place)), get(waiting, place + 1)
            prefetch(merges.results, rank * (rank != NO_MERGE))
            put(keys, where >> POSITION_BITS, rank << POSITION_BITS | (where & (WIDTH - 1)))


@inline
def _merge_pair(merger: Merger, lane: int, key: int, ids: np.ndarray, at: int) -> None:
    lanes, left, merged = merger.lanes, key & (WIDTH - 1), get(merger.merges.results, key >> POSITION_BITS)
    symbols, keys_at, bits = get(lanes, lane + SYMBOLS), get(lanes, lane + KEYS), get(lanes, lane + LEFT)
    earlier, later = bits & ((1 << left) - 1), bits & (-2 << left)
    right, later = lowest_bit(later), later & (later - 1)
    put(lanes, lane + LEFT, bits ^ (1 << right))
    put(ids, symbols + left, merged)
    put(merger.keys, keys_at + right, NO_KEY)
    # For a missing neighbour `right` stands in, which is gone, and the pair becomes -1, which never merges.
    # That saves branches that cannot be predicted.
    before, after = highest_bit(earlier | (earlier == 0) << right), lowest_bit(later | (later == 0) << right)
    _ask(merger, at, pair_of(get(ids, symbols + before), merged) | -(earlier == 0), keys_at, before)
    _ask(merger, at + 2, pair_of(merged, get(ids, symbols + after)) | -(later == 0), keys_at, left)


@inline
def _ask(merger: Merger, asked: int, pair: int, keys_at: int, position: int) -> None:
    """Let a pair wait for its rank."""
    ask_for_rank(merger.merges, pair)
    put(merger.waiting, asked, pair)
    put(merger.waiting, asked + 1, (keys_at + position) << POSITION_BITS | position)


@inline
def _close_up(merger: Merger, count: int, ids: np.ndarray, counts: np.ndarray) -> None:
    """Move the symbols that are left together, and count them."""
    for lane in range(0, count * LANE, LANE):
        symbols, bits, kept = get(merger.lanes, lane + SYMBOLS), get(merger.lanes, lane + LEFT), 0
        while bits:
            put(ids, symbols + kept, get(ids, symbols + lowest_bit(bits)))
            bits, kept = bits & (bits - 1), kept + 1
        put(counts, get(merger.lanes, lane + PIECE), kept)
