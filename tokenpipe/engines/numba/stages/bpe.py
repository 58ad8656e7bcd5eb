"""The kernel of `stages.models.bpe`."""

from typing import Any

import numpy as np

from tokenpipe.core.ids import UNKNOWN
from tokenpipe.engines.numba.jit import inline, stage_kernel
from tokenpipe.engines.numba.lookup import ask_for_each, find
from tokenpipe.engines.numba.memo import LONGEST, Pieces, one_by_one, tokenize_pieces
from tokenpipe.engines.numba.segments import Segments
from tokenpipe.engines.numba.stages.merger import merge, new_merger
from tokenpipe.tables.merges import DROPPED


@stage_kernel
def tokenize_bpe(tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> None:
    (merges, low_ranks, whole, byte_ids), memo = tables[0]
    model = new_merger(merges, low_ranks, segments, scratch), whole, byte_ids
    tokenize_pieces(_tokenize, model, LONGEST, memo, segments, ids, bounds)


@inline
def _tokenize(model: Any, values: np.ndarray, pieces: Pieces, ids: np.ndarray) -> None:
    merger, whole, byte_ids = model
    ask_for_each(whole, values, pieces.starts, pieces.sizes[: len(pieces.counts)])
    _spell_each((whole, byte_ids), values, pieces, ids)
    merge(merger, pieces, ids)


@one_by_one
@inline
def _spell_each(model: Any, values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int) -> int:
    """Write the symbols to start from. `whole` holds the tokens that are taken without merging, if any."""
    whole, byte_ids = model
    ids[at] = find(whole, values, start, size)
    if ids[at] != UNKNOWN:
        return 1
    count = 0
    for byte in values[start : start + size]:
        ids[np.uint64(at + count)] = byte_ids[byte]
        count += byte_ids[byte] != DROPPED
    return count
