"""The kernel of `stages.doubling`. It names the text's blocks as far as the searches need them, from left to right."""

import numpy as np

from tokenpipe.engines.numba.stages.lookup import rank_of
from tokenpipe.jit.compiler import inline
from tokenpipe.tables.doubling import EMPTY, Doubling
from tokenpipe.tables.merges import NO_MERGE


@inline
def room_for_blocks(table: Doubling) -> int:
    """`blocks` is a ring of the latest names. Its first item says how far the text has been named, and begins as 0."""
    return (table.levels << table.levels) + 1


@inline
def match_by_doubling(table: Doubling, blocks: np.ndarray, values: np.ndarray, start: int, end: int) -> int:
    """The number of the longest string that begins the span. No call starts before an earlier one."""
    named = blocks[0]
    for last in range(max(named, start), end):
        name = np.int64(values[last])
        for level in range(table.levels):
            blocks[_place(table, last, level)] = name
            if name != NO_MERGE and last + 1 - (2 << level) >= start:
                name = rank_of(table.merges, blocks[_place(table, last - (1 << level), level)], name)
            else:
                name = np.int64(NO_MERGE)
    blocks[0] = max(named, end)

    beginning = EMPTY
    for level in range(table.levels - 1, -1, -1):
        if start + (1 << level) <= end:
            longer = rank_of(table.merges, beginning, blocks[_place(table, start + (1 << level) - 1, level)])
            if longer != NO_MERGE:
                beginning, start = longer, start + (1 << level)
    return table.merges.results[beginning]


@inline
def _place(table: Doubling, last: int, level: int) -> int:
    """Of the block whose last byte is at `last`."""
    return 1 + (last & ((1 << table.levels) - 1)) * table.levels + level
