"""`stages.segments` for kernels, and the two ways to change them."""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from tokenpipe.engines.triton.jit import Block, Pointer, block_positions, for_blocks, inline, kernel
from tokenpipe.engines.triton.scan import block_starts, places
from tokenpipe.engines.triton.spans import Spans, is_first, new_marks
from tokenpipe.tables import charmaps

UNSETTLED = tl.constexpr(-1)


class Segments(NamedTuple):
    spans: Spans
    offsets: Tensor  # of the rows, each of which opens a span
    # Added tokens stay in the text, as spans of their own.
    # For each byte this is UNSETTLED, or else it overrules the model.
    settled: Tensor | None = None


def split_at(text: Segments, marks: Tensor) -> Segments:
    """`marks` are 0, PIECE or GAP, and the end has one too. No stage but a model may follow a GAP."""
    return text._replace(spans=text.spans._replace(firsts=marks))


def rewrite(text: Segments, entries: Tensor, pool: Tensor, capacity: int) -> Segments:
    """Replace each byte outside the added tokens as its entry says, which has the form of a `CharMap`'s."""
    spans, offsets, settled = text
    if settled is not None:
        entries = torch.where(settled == UNSETTLED.value, entries, 0)
    starts = block_starts(entries, spans.size, _size_of)
    firsts = new_marks(capacity, pool)
    result = Spans(pool.new_empty(capacity), firsts, starts[-1:].clone())
    moved = torch.empty_like(spans.firsts, dtype=torch.int32)
    new_settled = None if settled is None else settled.new_empty(capacity)
    for_blocks(_rewrite, len(moved), spans, settled, entries, pool, starts, result, new_settled, moved)
    return Segments(result, moved[offsets].long(), new_settled)


@inline
def _size_of(entries: Block) -> Block:
    return tl.where(entries == 0, 1, entries & ((1 << charmaps.SIZE_BITS) - 1))


@kernel
def _rewrite(
    text: Spans,
    settled: Pointer | None,
    entries: Pointer,
    pool: Pointer,
    starts: Pointer,
    result: Spans,
    new_settled: Pointer | None,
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
        if settled is not None:
            tl.store(new_settled + to + index, tl.load(settled + at, due), due)
        index += 1
