"""Placing what each item yields, which may be nothing, end to end.

It takes two passes: one sums each block, and after a running sum of those, the other knows where its block begins.
"""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.engines.triton.jit import Block, Kernel, Pointer, block_positions, blocks, for_blocks, inline, kernel
from tokenpipe.engines.triton.spans import Spans, is_first, per_item


class Selection(NamedTuple):
    positions: Tensor  # a buffer: those of the marks, and then that of the end
    total: Tensor  # one int32


def block_starts(items: Tensor, size: Tensor, yields: Kernel) -> Tensor:
    """How much the items yield before each block, and last in all. The end has a block too."""
    totals = items.new_zeros(blocks(len(items) + 1) + 1, dtype=torch.int32)
    for_blocks(_sum_blocks, len(items), items, size, totals, yields)
    return totals.cumsum_(0)


@kernel
def _sum_blocks(items: Pointer, size: Pointer, totals: Pointer, yields: tl.constexpr, BLOCK: tl.constexpr) -> None:
    at = block_positions(BLOCK)
    live = at < tl.load(size)
    counts = tl.where(live, yields(tl.load(items + at, live, 0)).to(tl.int32), 0)
    tl.store(totals + tl.program_id(0) + 1, tl.sum(counts, 0))


@inline
def places(starts: Pointer, counts: Block) -> Block:
    """Where the yield of each item of this program's block begins."""
    counts = counts.to(tl.int32)
    return tl.load(starts + tl.program_id(0)) + tl.cumsum(counts, 0) - counts


@inline
def is_marked(marks: Block) -> Block:
    return marks != 0


def select(marks: Tensor, size: Tensor) -> tuple[Selection, Tensor]:
    """The marked ones among the first `size` positions. Also returns their `block_starts`."""
    starts = block_starts(marks, size, is_marked)
    positions = marks.new_empty(len(marks) + 1, dtype=torch.int32)
    for_blocks(_select, len(marks) + 1, marks, size, starts, positions)
    return Selection(positions, starts[-1:].clone()), starts


@kernel
def _select(marks: Pointer, size: Pointer, starts: Pointer, positions: Pointer, BLOCK: tl.constexpr) -> None:
    at, end = block_positions(BLOCK), tl.load(size)
    marked = tl.load(marks + at, at < end, 0) != 0
    tl.store(positions + places(starts, marked), at, marked | (at == end))


@inline
def is_token(slots: Block) -> Block:
    return slots != ids.NO_TOKEN


def compact(spans: Spans, offsets: Tensor, keeps: Kernel) -> tuple[Tensor, Tensor]:
    """The values that `keeps` holds true of, in a new buffer, and their offsets. Each old offset opens a span."""
    kept, moved = per_item(spans, spans.data.dtype), torch.empty_like(spans.firsts, dtype=torch.int32)
    for_blocks(_compact, len(moved), spans, block_starts(spans.data, spans.size, keeps), kept, moved, keeps)
    return kept, moved[offsets].long()


@kernel
def _compact(
    spans: Spans, starts: Pointer, kept: Pointer, moved: Pointer, keeps: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    at, end = block_positions(BLOCK), tl.load(spans.size)
    values = tl.load(spans.data + at, at < end, 0)
    chosen = (at < end) & keeps(values)
    to = places(starts, chosen)
    tl.store(kept + to, values, chosen)
    tl.store(moved + at, to, is_first(spans, at, at <= end))
