"""The kernels of `stages.models.sampling`. They run the loops of `stages.models.draws`, on one thread."""

from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from tokenpipe.engines.numba.scratch import take
from tokenpipe.engines.numba.segments import Segments, longest_size, span
from tokenpipe.engines.numba.stages.models import bpe, character_pairs
from tokenpipe.engines.numba.stages.models.unigram import NO_SLOT, Lattice, Model, new_lattice, read_piece, spell_path
from tokenpipe.engines.numba.stages.models.unigram import child as child_of
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.jit.intrinsics import get, put
from tokenpipe.stages.models import draws
from tokenpipe.tables.merges import DROPPED
from tokenpipe.tables.trie import ROOT, hint

for function in draws.FUNCTIONS:
    register_jitable(_nrt=False, error_model="numpy", forceinline=True)(function)
_hint = inline(hint)


@stage_kernel
def drop_byte_merges(tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> None:
    _drop_merges(bpe.spell, tables[0], segments, scratch, ids, bounds)


@stage_kernel
def drop_letter_merges(
    tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray
) -> None:
    _drop_merges(character_pairs.spell, tables[0], segments, scratch, ids, bounds)


@numba.njit(inline="always")
def _drop_merges(
    spell: Any, tables: Any, segments: Segments, scratch: np.ndarray, ids: Any, bounds: np.ndarray
) -> None:
    (merges, alphabet, dropout), state = tables
    room, count = take(scratch, 9 * longest_size(segments), np.int64), 0
    for number in range(len(segments.ends)):
        start, end = span(segments, number)
        first, bounds[number] = count, count
        last = first + spell(alphabet, segments.values, start, end - start, ids, first)
        draws.merge_with_dropout(
            ids, first, last, (merges.slots, merges.results, merges.shift), dropout[0], state, room
        )
        for at in range(first, last):
            put(ids, count, get(ids, at))
            count += get(ids, at) != DROPPED
    bounds[len(segments.ends)] = count


@stage_kernel
def draw_paths(tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> None:
    (model, alpha), state = tables[0]
    lattice, size, count = new_lattice(segments, scratch), longest_size(segments) + 1, 0
    most = size * min(model.longest + 1, size)  # tokens in a piece. Pages cost nothing until they are used
    firsts, ends, slots = take(scratch, size, np.int64), take(scratch, most, np.int32), take(scratch, most, np.int32)
    weights = take(scratch, most, np.float64)
    for number in range(len(segments.ends)):
        start, end = span(segments, number)
        length, bounds[number] = read_piece(model.trie, segments.values, start, end, lattice), count
        _list_tokens(model, lattice, length, alpha[0], firsts, ends, slots, weights)
        draws.draw_path(length, firsts, ends, weights, state, lattice.best)
        at = 0
        while at < length:
            token = get(firsts, at)
            lattice.winners[at], at = get(slots, token) << 32 | get(ends, token), get(ends, token)
        count += spell_path(model, lattice, length, segments.values, ids, count)
    bounds[len(segments.ends)] = count


@inline
def _list_tokens(
    model: Model,
    lattice: Lattice,
    length: int,
    alpha: float,
    firsts: np.ndarray,
    ends: np.ndarray,
    slots: np.ndarray,
    weights: np.ndarray,
) -> None:
    """For `draw_path`, with each one's slot in the trie."""
    trie, count = model.trie, 0
    for first in range(length):
        put(firsts, first, count)
        hashed, slot = child_of(trie, 0, ROOT, get(lattice.codes, first))
        if slot == NO_SLOT or np.isnan(trie.scores[np.uint64(2 * slot + 1)]):
            ends[count], slots[count], weights[count] = first + 1, NO_SLOT, model.unknown_score[0] * alpha
            count += 1
        end = first + 1
        while slot != NO_SLOT:
            score, code, at = trie.scores[np.uint64(2 * slot + 1)], get(lattice.codes, end), np.uint64(count)
            ends[at], slots[at], weights[at] = end, slot, score * alpha
            count += not np.isnan(score)
            if end == length or not get(trie.keys, 2 * slot) & _hint(code):
                break
            hashed, slot = child_of(trie, hashed, slot, code)
            end += 1
    put(firsts, length, count)
