"""The kernel of `ops.wordpiece`."""

import numpy as np

from tokenpipe.ops.cpu.jit import fixed_kernel, inline
from tokenpipe.ops.cpu.lookup import find_longest
from tokenpipe.ops.cpu.memo import LONGEST, Memo, tokenize_pieces
from tokenpipe.ops.cpu.splitter import Pieces
from tokenpipe.ops.cpu.utf8 import continues
from tokenpipe.tables.prefixes import Prefixes

Model = tuple[Prefixes, Prefixes, int, int]


@fixed_kernel
def tokenize_wordpieces(model: Model, memo: Memo, values: np.ndarray, pieces: Pieces, ids: np.ndarray) -> None:
    tokenize_pieces(_tokenize, model, LONGEST, memo, values, pieces, ids)


@inline
def _tokenize(model: Model, values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int) -> int:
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


@inline
def _count_characters(values: np.ndarray, start: int, size: int) -> int:
    count = 0
    for index in range(start, start + size):
        count += not continues(values, index)
    return count
