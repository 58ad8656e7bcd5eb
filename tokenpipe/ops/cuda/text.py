"""A text on its way to a model, and the one step that changes its bytes."""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from tokenpipe.ops.cuda.jit import Block, Pointer, block_positions, for_blocks, inline, kernel
from tokenpipe.ops.cuda.scan import block_starts, places
from tokenpipe.ops.cuda.spans import Spans, is_first, new_marks
from tokenpipe.tables import charmaps

UNCUT = tl.constexpr(-1)


class Text(NamedTuple):
    spans: Spans
    offsets: Tensor  # of the rows, each of which opens a span
    # Literals stay in the text, as spans of their own. For each byte this is UNCUT, or else it overrules the model.
    cuts: Tensor | None = None


def rewrite(text: Text, entries: Tensor, pool: Tensor, capacity: int) -> Text:
    """Replace each byte outside the literals as its entry says, which has the form of a `CharMap`'s."""
    spans, offsets, cuts = text
    if cuts is not None:
        entries = torch.where(cuts == UNCUT.value, entries, 0)
    starts = block_starts(entries, spans.size, _size_of)
    firsts = new_marks(capacity, pool)
    result = Spans(pool.new_empty(capacity), firsts, starts[-1:].clone())
    moved = torch.empty_like(spans.firsts, dtype=torch.int32)
    new_cuts = None if cuts is None else cuts.new_empty(capacity)
    for_blocks(_rewrite, len(moved), spans, cuts, entries, pool, starts, result, new_cuts, moved)
    return Text(result, moved[offsets].long(), new_cuts)


@inline
def _size_of(entries: Block) -> Block:
    return tl.where(entries == 0, 1, entries & ((1 << charmaps.SIZE_BITS) - 1))


@kernel
def _rewrite(
    text: Spans,
    cuts: Pointer | None,
    entries: Pointer,
    pool: Pointer,
    starts: Pointer,
    result: Spans,
    new_cuts: Pointer | None,
    moved: Pointer,
    BLOCK: tl.constexpr,
) -> None:
    at, end = block_positions(BLOCK), tl.load(text.size)
    live = at < end
    entry, byte = tl.load(entries + at, live, 0), tl.load(text.data + at, live, 0)
    size = tl.where(live, _size_of(entry), 0)
    to, first = places(starts, size), is_first(text, at, at <= end)
    tl.store(moved + at, to, first)
    tl.store(result.firsts + to, 1, first)  # spans that vanish mark the same byte, alike

    index, longest = 0, tl.max(size, 0)
    while index < longest:
        due = index < size
        replacement = tl.load(pool + (entry >> charmaps.SIZE_BITS) + index, due & (entry != 0), 0)
        tl.store(result.data + to + index, tl.where(entry == 0, byte, replacement), due)
        if cuts is not None:
            tl.store(new_cuts + to + index, tl.load(cuts + at, due), due)
        index += 1
