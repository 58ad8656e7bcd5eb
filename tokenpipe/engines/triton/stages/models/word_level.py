"""The kernel of `stages.models.word_level`.

It is also the first step of WordPiece and BPE: most pieces are one token.
"""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.engines.triton.jit import Block, Pointer, for_pieces, inline, kernel
from tokenpipe.engines.triton.scan import Selection, select
from tokenpipe.engines.triton.spans import PIECE, Spans
from tokenpipe.engines.triton.stages.lookup import Lexicon, find


class Whole(NamedTuple):
    slots: Tensor
    pieces: Selection  # and the gaps between them
    missed: Tensor  # for each of those, whether it is a piece that was not found


def look_up(lexicon: Lexicon, text: Spans, missing_id: int) -> Whole:
    marks = text.firsts[:-1]
    slots = torch.full_like(text.data, ids.NO_TOKEN, dtype=torch.int32)
    whole = Whole(slots, select(marks, text.size)[0], torch.empty_like(marks))
    for_pieces(_look_up, len(slots), lexicon, text.data, marks, missing_id, *whole)
    return whole


def hard_pieces(whole: Whole) -> tuple[Selection, Tensor]:
    """The missed pieces side by side, so that no lane idles. These are the first arguments of `hard_spans`."""
    return select(whole.missed, whole.pieces.total)[0], whole.pieces.positions


@inline
def hard_spans(hard: Selection, bounds: Pointer, first: int, LANES: tl.constexpr) -> tuple[Block, Block]:
    """The start and size of a piece for each lane. Past the last one, the size is 0."""
    index = first + tl.arange(0, LANES)
    live = index < tl.load(hard.total)
    piece = bounds + tl.load(hard.positions + index, live, 0)
    start = tl.load(piece, live, 0)
    return start, tl.load(piece + 1, live, 0) - start


@kernel
def _look_up(
    table: Lexicon,
    values: Pointer,
    marks: Pointer,
    missing_id: int,
    slots: Pointer,
    pieces: Selection,
    missed: Pointer,
    LANES: tl.constexpr,
) -> None:
    first, count = tl.program_id(0) * LANES, tl.load(pieces.total)
    while first < count:
        index = first + tl.arange(0, LANES)
        start = tl.load(pieces.positions + index, index < count, 0)
        live = tl.load(marks + start, index < count, 0) == PIECE
        found = find(table, values, start, tl.load(pieces.positions + index + 1, live, 0) - start, live)
        tl.store(slots + start, tl.where(found == ids.UNKNOWN, missing_id, found), live)
        tl.store(missed + index, live & (found == ids.UNKNOWN), index < count)
        first += tl.num_programs(0) * LANES
