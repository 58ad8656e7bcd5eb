"""The kernel of `stages.pre_tokenizers.classes`.

Its result is a mark for each byte: 0, or that a PIECE or a GAP starts there.
"""

import triton.language as tl
from torch import Tensor

from tokenpipe.engines.triton.jit import Pointer, block_positions, for_blocks, kernel
from tokenpipe.engines.triton.spans import GAP, PIECE, Spans, is_first
from tokenpipe.engines.triton.utf8 import byte_at, continues, read_at
from tokenpipe.stages.pre_tokenizers.classes import ClassSplitter
from tokenpipe.tables import classes


def split(splitter: ClassSplitter, text: Spans) -> Tensor:
    """The end has a mark too, so the marks can serve as the `firsts` of narrower spans."""
    marks = text.firsts.new_empty(len(text.firsts))
    for_blocks(_split, len(marks), text, splitter.tables_on_device(marks)[0], marks)
    return marks


@kernel
def _split(text: Spans, table: Pointer, marks: Pointer, BLOCK: tl.constexpr) -> None:
    at, end = block_positions(BLOCK), tl.load(text.size)
    leads, first = (at < end) & ~continues(byte_at(text.data, at, at < end)), is_first(text, at, at <= end)
    kind, before = read_at(table, text.data, at, leads), read_at(table, text.data, at - 1, leads & ~first)
    breaks = first | (leads & ((kind != before) | (kind == classes.SOLO)))
    tl.store(marks + at, tl.where(breaks, tl.where(kind == classes.GAP, GAP, PIECE), 0), at <= end)
