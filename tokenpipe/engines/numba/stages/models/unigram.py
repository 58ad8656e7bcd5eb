"""The kernel of `stages.models.unigram` and `stages.models.viterbi`: a walk down the trie from each character."""

from typing import Any, NamedTuple

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba.intrinsics import prefetch
from tokenpipe.engines.numba.jit import inline, stage_kernel
from tokenpipe.engines.numba.memo import LONGEST, one_by_one, tokenize_pieces
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, longest_size
from tokenpipe.engines.numba.stages.models.character_pairs import fall_back
from tokenpipe.engines.numba.utf8 import read_character
from tokenpipe.stages.models.viterbi import LARGEST_SUM
from tokenpipe.tables.trie import CODE_BITS, HINT_BITS, ROOT, Trie, extended_hash, hint

NO_SLOT = -1
_extended_hash, _hint = inline(extended_hash), inline(hint)


class Model(NamedTuple):
    trie: Trie
    unknown_score: np.ndarray  # one float64
    byte_ids: np.ndarray
    unknown_id: int
    restarts: int  # whether sums are float32, and go back to 0
    longest: int  # characters in a token


class Lattice(NamedTuple):
    """For each character of a piece, and for its end."""

    codes: np.ndarray
    places: np.ndarray  # in the text
    best: np.ndarray  # the highest sum of a path up to here
    winners: np.ndarray  # that path's last token: its slot << 32 | its first character


@stage_kernel
def tokenize_unigram(tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> None:
    model, memo = tables[0]
    size = longest_size(segments) + 1
    codes, places = take(scratch, size, np.int32), take(scratch, size, np.uint32)
    lattice = Lattice(codes, places, take(scratch, size, np.float64), take(scratch, size, np.int64))
    tokenize_pieces(_tokenize, (model, lattice), LONGEST, memo, segments, ids, bounds)


@inline
def _tokenize_piece(
    both: tuple[Model, Lattice], values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int
) -> int:
    model, lattice = both
    length = _read(model.trie, values, start, start + size, lattice)
    for first in range(length):
        _offer_tokens(model, lattice, first, length)

    # Turn the path round, so that each token is found at its first character, with its end.
    winners, places, end = lattice.winners, lattice.places, length
    winner = winners[end]
    while end:
        first = winner & 0xFFFFFFFF
        winners[first], winner, end = winner - first + end, winners[first], first

    count = first = 0
    while first < length:
        found, end = _id_of(model, winners[first] >> 32), winners[first] & 0xFFFFFFFF
        if found == model.unknown_id:
            while end < length and _id_of(model, winners[end] >> 32) == found:
                end = winners[end] & 0xFFFFFFFF
            found, width = _find(model.trie, lattice.codes, first, end), np.int64(places[end]) - places[first]
            if found == UNKNOWN and fall_back(model.byte_ids, values, np.int64(places[first]), width, ids, at + count):
                count, first = count + width, end
                continue
        ids[at + count] = model.unknown_id if found == UNKNOWN else found
        count, first = count + 1, end
    return count


_tokenize = one_by_one(_tokenize_piece)


@inline
def _read(trie: Trie, values: np.ndarray, at: int, end: int, lattice: Lattice) -> int:
    """Set the lattice up, and count the characters. Meanwhile the nodes of one to three of them come into the cache."""
    length = one = two = 0
    while at < end:
        code, size = read_character(values, at)
        lattice.codes[length], lattice.places[length], lattice.best[length + 1] = code, at, -np.inf
        one, two, three = _extended_hash(0, code), _extended_hash(one, code), _extended_hash(two, code)
        prefetch(trie.keys, 2 * (one >> trie.shift))
        prefetch(trie.keys, 2 * (two >> trie.shift))
        prefetch(trie.keys, 2 * (three >> trie.shift))
        length, at = length + 1, at + size
    lattice.places[length], lattice.best[0] = end, 0.0
    return length


@inline
def _offer_tokens(model: Model, lattice: Lattice, first: int, length: int) -> None:
    """Extend the best path up to `first` by each token that begins there."""
    trie, codes, best = model.trie, lattice.codes, lattice.best
    reached = best[np.uint64(first)]
    if model.restarts and abs(reached) > LARGEST_SUM:
        for node in range(first, min(first + model.longest, length) + 1):
            best[node] = np.float32(best[node] - reached)
        reached = 0.0
    state, slot = _child(trie, 0, ROOT, np.int64(codes[np.uint64(first)]))
    if slot == NO_SLOT or np.isnan(trie.scores[np.uint64(2 * slot + 1)]):
        _offer(model, lattice, first + 1, reached + model.unknown_score[0], NO_SLOT << 32 | first)
    end = first + 1
    while slot != NO_SLOT:
        _offer(model, lattice, end, reached + trie.scores[np.uint64(2 * slot + 1)], slot << 32 | first)
        code = np.int64(codes[np.uint64(end)])
        if end == length or not trie.keys[np.uint64(2 * slot)] & _hint(code):
            break
        state, slot = _child(trie, state, slot, code)
        end += 1


@inline
def _offer(model: Model, lattice: Lattice, end: int, total: float, token: int) -> None:
    """Of equal sums the earlier stays, and NaN never wins."""
    node = np.uint64(end)
    total = np.float64(np.float32(total)) if model.restarts else total
    best, winner = lattice.best[node], lattice.winners[node]
    lattice.best[node], lattice.winners[node] = (total if total > best else best), (token if total > best else winner)


@inline
def _child(trie: Trie, state: int, parent: int, code: int) -> tuple[int, int]:
    """From a node's hash and slot to those of its child, or NO_SLOT."""
    state = _extended_hash(state, code)
    slot, wanted = state >> trie.shift, parent << CODE_BITS | code
    while True:
        key = trie.keys[np.uint64(2 * slot)]
        if key >> HINT_BITS == wanted:
            return state, slot
        if key < 0:
            return state, NO_SLOT
        slot += 1


@inline
def _find(trie: Trie, codes: np.ndarray, first: int, end: int) -> int:
    state, slot = 0, ROOT
    for at in range(first, end):
        state, slot = _child(trie, state, slot, np.int64(codes[at]))
        if slot == NO_SLOT:
            return UNKNOWN
    return trie.ids[slot]


@inline
def _id_of(model: Model, slot: int) -> int:
    return model.unknown_id if slot == NO_SLOT else model.trie.ids[np.uint64(slot)]
