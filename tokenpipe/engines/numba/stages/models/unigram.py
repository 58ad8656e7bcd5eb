"""The kernel of `stages.models.unigram` and `stages.models.viterbi`: a walk down the trie from each character.

A piece is cut into parts that no token crosses, which hit the memo far more often. A part's sums start from 0 and not
from those of the text before it, so they round in another way. That changes the path only where two sums nearly tie.
Such a part is marked, and its piece is then done again as a whole.
"""

from typing import Any, NamedTuple

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba.array_ragged import SLACK
from tokenpipe.engines.numba.memo import LONGEST, one_by_one, tokenize_pieces
from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, longest_size, span, text_size
from tokenpipe.engines.numba.stages.models.character_pairs import fall_back
from tokenpipe.engines.numba.stages.models.parts import cut_into_parts
from tokenpipe.engines.numba.utf8 import read_character
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.jit.intrinsics import copy, get, prefetch, put
from tokenpipe.stages.models.viterbi import LARGEST_SUM
from tokenpipe.tables.letters import Letters
from tokenpipe.tables.trie import CODE_BITS, HINT_BITS, ROOT, Trie, extended_hash, hint

NO_SLOT = -1
NEAR_TIE = 1 << 30  # added to the first id of a part
LONGEST_CUT = 1 << 16  # bytes in a piece whose rounding `margin_for` allows for
_extended_hash, _hint = inline(extended_hash), inline(hint)


class Model(NamedTuple):
    trie: Trie
    unknown_score: np.ndarray  # one float64
    byte_ids: np.ndarray
    unknown_id: int
    restarts: int  # whether sums are float32, and go back to 0
    longest: int  # characters in a token
    letters: Letters
    margin: np.ndarray  # one float64: sums that are closer nearly tie. It is 0 if pieces are not cut


def margin_for(scores: np.ndarray) -> float:
    """More than rounding can move two paths through a part against each other."""
    return LONGEST * LONGEST_CUT * max(float(np.abs(scores[np.isfinite(scores)]).max()), 1.0) * 2.0**-50


class Lattice(NamedTuple):
    """For each character of a piece, and for its end."""

    codes: np.ndarray
    places: np.ndarray  # in the text
    best: np.ndarray  # the highest sum of a path up to here
    winners: np.ndarray  # that path's last token: its slot << 32 | its first character


@inline
def new_lattice(segments: Segments, scratch: np.ndarray) -> Lattice:
    size = longest_size(segments) + 1
    codes, places = take(scratch, size, np.int32), take(scratch, size, np.uint32)
    return Lattice(codes, places, take(scratch, size, np.float64), take(scratch, size, np.int64))


@stage_kernel
def tokenize_unigram(tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> None:
    model, memo = tables[0]
    lattice, cuts = new_lattice(segments, scratch), model.margin[0] > 0
    offsets = take(scratch, len(bounds), np.uint32)
    parts = cut_into_parts(model.letters, segments, offsets, scratch) if cuts else segments
    part_ids = take(scratch, text_size(segments) + SLACK, np.int32) if cuts else ids
    part_bounds = take(scratch, len(parts.starts), np.uint32) if cuts else bounds
    tokenize_pieces(_tokenize, (model, lattice), LONGEST, memo, parts, part_ids, part_bounds)
    if cuts:
        _join_parts((model, lattice), segments, offsets, part_ids, part_bounds, ids, bounds)


@inline
def _join_parts(
    both: tuple[Model, Lattice],
    segments: Segments,
    offsets: np.ndarray,
    part_ids: np.ndarray,
    part_bounds: np.ndarray,
    ids: np.ndarray,
    bounds: np.ndarray,
) -> None:
    total, copied, shift = np.int64(part_bounds[-1]), 0, 0
    marked = _next_marked(part_ids, 0, total)
    for number in range(len(segments.ends)):
        first, last = get(part_bounds, get(offsets, number)), get(part_bounds, get(offsets, number + 1))
        start, end = span(segments, np.uint64(number))
        put(bounds, number, first + shift)
        if marked < last and marked == first:  # a piece's first part does start from 0
            part_ids[first] -= NEAR_TIE
            marked = _next_marked(part_ids, first + 1, total)
        if marked < last or end - start > LONGEST_CUT:
            copy(ids, copied + shift, part_ids, copied, first - copied)
            count = _tokenize_piece(both, segments.values, start, end - start, ids, first + shift)
            ids[first + shift] -= NEAR_TIE * (ids[first + shift] >= NEAR_TIE - 1)
            copied, shift, marked = last, shift + count - (last - first), _next_marked(part_ids, last, total)
    copy(ids, copied + shift, part_ids, copied, total - copied)
    bounds[len(segments.ends)] = total + shift


@inline
def _next_marked(ids: np.ndarray, at: int, end: int) -> int:
    while at < end and get(ids, at) < NEAR_TIE - 1:  # UNKNOWN is -1
        at += 1
    return at


@inline
def _tokenize_piece(
    both: tuple[Model, Lattice], values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int
) -> int:
    model, lattice = both
    length = read_piece(model.trie, values, start, start + size, lattice)
    closest = np.inf if size <= LONGEST else 0.0
    for first in range(length):
        closest = min(closest, _offer_tokens(model, lattice, first, length))

    # Turn the path round, so that each token is found at its first character, with its end.
    winners, end = lattice.winners, length
    winner = winners[end]
    while end:
        first = winner & 0xFFFFFFFF
        prefetch(model.trie.ids, max(winner >> 32, 0))
        winners[first], winner, end = winner - first + end, winners[first], first
    count = spell_path(model, lattice, length, values, ids, at)
    ids[at] += NEAR_TIE * (closest < model.margin[0])
    return count


@inline
def spell_path(model: Model, lattice: Lattice, length: int, values: np.ndarray, ids: np.ndarray, at: int) -> int:
    """Write the ids from `at` on, and count them. The `winners` have each token's slot << 32 | its end."""
    winners, places = lattice.winners, lattice.places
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
def read_piece(trie: Trie, values: np.ndarray, at: int, end: int, lattice: Lattice) -> int:
    """Set the lattice up, and count the characters. Meanwhile the likeliest nodes come into the cache."""
    length = one = two = three = opening = 0
    while at < end:
        code, size = read_character(values, at)
        lattice.codes[length], lattice.places[length], lattice.best[length + 1] = code, at, -np.inf
        opening, four = _extended_hash(opening, code), _extended_hash(three, code)
        one, two, three = _extended_hash(0, code), _extended_hash(one, code), _extended_hash(two, code)
        for hashed in (one, two, three, four, opening if length < 10 else one):
            prefetch(trie.keys, 2 * (hashed >> trie.shift))
        length, at = length + 1, at + size
    lattice.places[length], lattice.best[0] = end, 0.0
    return length


@inline
def _offer_tokens(model: Model, lattice: Lattice, first: int, length: int) -> float:
    """Extend the best path up to `first` by each token that begins there. Returns how close two sums came."""
    trie, codes, best = model.trie, lattice.codes, lattice.best
    reached = best[np.uint64(first)]
    if model.restarts and abs(reached) > LARGEST_SUM:
        for node in range(first, min(first + model.longest, length) + 1):
            best[node] = np.float32(best[node] - reached)
        reached = 0.0
    closest = np.inf
    state, slot = child(trie, 0, ROOT, np.int64(codes[np.uint64(first)]))
    if slot == NO_SLOT or np.isnan(trie.scores[np.uint64(2 * slot + 1)]):
        closest = _offer(model, lattice, first + 1, reached + model.unknown_score[0], NO_SLOT << 32 | first)
    end = first + 1
    while slot != NO_SLOT:
        gap = _offer(model, lattice, end, reached + trie.scores[np.uint64(2 * slot + 1)], slot << 32 | first)
        closest = gap if gap < closest else closest
        code = np.int64(codes[np.uint64(end)])
        if end == length or not trie.keys[np.uint64(2 * slot)] & _hint(code):
            break
        state, slot = child(trie, state, slot, code)
        end += 1
    return closest


@inline
def _offer(model: Model, lattice: Lattice, end: int, total: float, token: int) -> float:
    """Of equal sums the earlier stays, and NaN never wins."""
    node = np.uint64(end)
    total = np.float64(np.float32(total)) if model.restarts else total
    best, winner = lattice.best[node], lattice.winners[node]
    lattice.best[node], lattice.winners[node] = (total if total > best else best), (token if total > best else winner)
    return abs(total - best)


@inline
def child(trie: Trie, state: int, parent: int, code: int) -> tuple[int, int]:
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
        state, slot = child(trie, state, slot, np.int64(codes[at]))
        if slot == NO_SLOT:
            return UNKNOWN
    return trie.ids[slot]


@inline
def _id_of(model: Model, slot: int) -> int:
    return model.unknown_id if slot == NO_SLOT else model.trie.ids[np.uint64(slot)]
