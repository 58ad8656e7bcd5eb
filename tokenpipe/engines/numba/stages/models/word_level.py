"""The kernel of `stages.models.word_level`."""

from typing import Any

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba.memo import SHORT, one_by_one, tokenize_pieces
from tokenpipe.engines.numba.segments import Segments
from tokenpipe.engines.numba.stages.lookup import find
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.tables.lexicon import Lexicon

Model = tuple[Lexicon, int]


@stage_kernel
def tokenize_words(tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> None:
    model, memo = tables[0]
    # For a long word, the memo would be no quicker than the lexicon.
    tokenize_pieces(_tokenize, model, SHORT, memo, segments, ids, bounds)


@inline
def tokenize_piece(model: Model, values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int) -> int:
    lexicon, unknown_id = model
    found = find(lexicon, values, start, size)
    ids[at] = unknown_id if found == UNKNOWN else found
    return 1


_tokenize = one_by_one(tokenize_piece)
