"""The kernel of `stages.models.wordpiece`."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.memo import LONGEST, one_by_one, tokenize_pieces
from tokenpipe.engines.numba.segments import Segments
from tokenpipe.engines.numba.stages.lookup import find_longest
from tokenpipe.engines.numba.utf8 import continues
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.tables.prefixes import Prefixes

Model = tuple[Prefixes, Prefixes, int, int]


@stage_kernel
def tokenize_wordpieces(
    tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray
) -> None:
    model, memo = tables[0]
    tokenize_pieces(_tokenize, model, LONGEST, memo, segments, ids, bounds)


@inline
def tokenize_piece(model: Model, values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int) -> int:
    first, later, most_characters, unknown_id = model
    count = done = 0
    if size <= most_characters or _count_characters(values, start, size) <= most_characters:
        while done < size:
            found, taken = find_longest(later if done else first, values, start + done, size - done)
            if taken == 0:
                break
            ids[at + count] = found
            count, done = count + 1, done + taken
    if done < size:
        ids[at] = unknown_id
        return 1
    return count


_tokenize = one_by_one(tokenize_piece)


@inline
def _count_characters(values: np.ndarray, start: int, size: int) -> int:
    count = 0
    for index in range(start, start + size):
        count += not continues(values, index)
    return count
