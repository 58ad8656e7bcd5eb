"""The kernel of `stages.models.identifiers`."""

from typing import Any

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba.memo import LONGEST, one_by_one, tokenize_pieces
from tokenpipe.engines.numba.segments import Segments
from tokenpipe.engines.numba.stages.models import word_level, wordpiece
from tokenpipe.jit.compiler import inline, stage_kernel

Model = tuple[word_level.Model, wordpiece.Model]


@stage_kernel
def tokenize_identifiers(
    tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray
) -> None:
    model, memo = tables[0]
    tokenize_pieces(_tokenize, model, LONGEST, memo, segments, ids, bounds)


@inline
def tokenize_piece(model: Model, values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int) -> int:
    count = wordpiece.tokenize_piece(model[1], values, start, size, ids, at)
    return word_level.tokenize_piece(model[0], values, start, size, ids, at) if ids[at] == UNKNOWN else count


_tokenize = one_by_one(tokenize_piece)
