"""The kernel of `ops.words`."""

import numpy as np

from tokenpipe.ops.cpu.jit import fixed_kernel, inline
from tokenpipe.ops.cpu.lookup import find
from tokenpipe.ops.cpu.memo import SHORT, Memo, tokenize_pieces
from tokenpipe.ops.cpu.splitter import Pieces
from tokenpipe.ops.stage import UNKNOWN
from tokenpipe.tables.lexicon import Lexicon

Model = tuple[Lexicon, int]


@fixed_kernel
def tokenize_words(model: Model, memo: Memo, values: np.ndarray, pieces: Pieces, ids: np.ndarray) -> None:
    # For a long word, the memo would be no quicker than the lexicon.
    tokenize_pieces(_tokenize, model, SHORT, memo, values, pieces, ids)


@inline
def _tokenize(model: Model, values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int) -> int:
    lexicon, unknown_id = model
    found = find(lexicon, values, start, size)
    ids[at] = unknown_id if found == UNKNOWN else found
    return 1
