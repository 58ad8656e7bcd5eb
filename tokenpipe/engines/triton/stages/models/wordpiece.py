"""The kernel of `stages.models.wordpiece`: a lane covers one of the words that are not a token."""

import triton.language as tl
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.engines.triton.jit import MOST_ITEMS, Block, Pointer, any_lane, for_pieces, inline, kernel
from tokenpipe.engines.triton.scan import Selection
from tokenpipe.engines.triton.spans import Spans
from tokenpipe.engines.triton.stages.lookup import Lexicon, find_longest, prefixes_of
from tokenpipe.engines.triton.stages.models.word_level import hard_pieces, hard_spans, look_up
from tokenpipe.engines.triton.utf8 import byte_at, width_of
from tokenpipe.stages.models.wordpiece import LongestPieces


def tokenize_wordpieces(model: LongestPieces, text: Spans) -> Tensor:
    first, later = prefixes_of(model.first, text.data), prefixes_of(model.later, text.data)
    most = min(model.most_characters, MOST_ITEMS)
    surely_allowed = first[0]._replace(longest=min(first[0].longest, most))
    whole = look_up(surely_allowed, text, model.unknown_id)
    for_pieces(_cover, len(text.data), *first, *later, most, text.data, *hard_pieces(whole), whole.slots)
    return whole.slots


@kernel
def _cover(
    first: Lexicon,
    first_longest: Pointer,
    later: Lexicon,
    later_longest: Pointer,
    most_characters: int,
    values: Pointer,
    hard: Selection,
    bounds: Pointer,
    slots: Pointer,
    LANES: tl.constexpr,
) -> None:
    """A word's first slot holds the unknown id, and keeps it unless the whole word can be covered."""
    turn = tl.program_id(0) * LANES
    while turn < tl.load(hard.total):
        start, size = hard_spans(hard, bounds, turn, LANES)
        allowed = (size > 0) & ~_is_too_long(values, start, size, most_characters)
        head, done = find_longest(first, first_longest, values, start, size, allowed)
        covering = (done > 0) & (done < size)
        while any_lane(covering):
            found, taken = find_longest(later, later_longest, values, start + done, size - done, covering)
            tl.store(slots + start + done, found, taken > 0)
            done += taken
            covering = (taken > 0) & (done < size)
        tl.store(slots + start, head, allowed & (done == size))

        tl.debug_barrier()
        in_vain = tl.where(done < size, done - 1, 0)
        while any_lane(in_vain > 0):
            tl.store(slots + start + in_vain, ids.NO_TOKEN, in_vain > 0)
            in_vain -= 1
        turn += tl.num_programs(0) * LANES


@inline
def _is_too_long(values: Pointer, start: Block, size: Block, most_characters: int) -> Block:
    """Walks on for as long as more bytes are left than characters are allowed."""
    done, allowed, undecided = tl.zeros_like(size), most_characters, size > most_characters
    while any_lane(undecided & (allowed > 0)):
        done += width_of(byte_at(values, start + done, undecided))
        allowed -= 1
        undecided &= size - done > allowed
    return undecided
