"""The kernel of `ops.identifiers`."""

import numpy as np

from tokenpipe.ops.cpu import wordpiece, words
from tokenpipe.ops.cpu.jit import fixed_kernel, inline
from tokenpipe.ops.cpu.memo import LONGEST, Memo, tokenize_pieces
from tokenpipe.ops.cpu.splitter import Pieces
from tokenpipe.ops.stage import UNKNOWN

Model = tuple[words.Model, wordpiece.Model]


@fixed_kernel
def tokenize_identifiers(model: Model, memo: Memo, values: np.ndarray, pieces: Pieces, ids: np.ndarray) -> None:
    tokenize_pieces(_tokenize, model, LONGEST, memo, values, pieces, ids)


@inline
def _tokenize(model: Model, values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int) -> int:
    count = wordpiece._tokenize(model[1], values, start, size, ids, at)
    return words._tokenize(model[0], values, start, size, ids, at) if ids[at] == UNKNOWN else count
