"""Items in spans that no step looks across: rows at first, and then the segments that the stages make of them."""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from tokenpipe.engines.triton.jit import MOST_ITEMS, Block, inline

PIECE, GAP = tl.constexpr(1), tl.constexpr(2)


class Spans(NamedTuple):
    data: Tensor  # a buffer. In a kernel, `.values` would be an attribute of the tuple itself
    firsts: Tensor  # PIECE or GAP at the first item of each span, not 0 at `size`, and else 0
    size: Tensor  # one int32: how much of the buffer is in use


def spans_of(values: Tensor, offsets: Tensor) -> Spans:
    return Spans(values, new_marks(len(values), values).scatter_(0, offsets, 1), offsets[-1:].int())


def check_capacity(items: int) -> None:
    if items > MOST_ITEMS:
        raise ValueError(f"This batch may come to {items} items, and the kernels take {MOST_ITEMS}. Use fewer rows.")


def new_marks(capacity: int, beside: Tensor) -> Tensor:
    """A zero for each item and for the end."""
    check_capacity(capacity)
    return beside.new_zeros(capacity + 1, dtype=torch.int8)


def per_item(spans: Spans, dtype: torch.dtype) -> Tensor:
    """An empty buffer like the data."""
    return torch.empty_like(spans.data, dtype=dtype)


@inline
def is_first(spans: Spans, at: Block, live: Block) -> Block:
    return tl.load(spans.firsts + at, live, 0) != 0


@inline
def step(spans: Spans, at: Block, live: Block, STEP: tl.constexpr) -> tuple[Block, Block]:
    """Go one item on (1) or back (-1). A lane that would leave its span dies."""
    return at + STEP, live & ~is_first(spans, at + (STEP + 1) // 2, live)
