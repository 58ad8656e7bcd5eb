"""The kernel of `stages.models.bpe`."""

from typing import Any

import numpy as np

from tokenpipe.engines.numba.memo import LONGEST, tokenize_pieces
from tokenpipe.engines.numba.segments import Segments
from tokenpipe.engines.numba.stages.models.merger import by_merging, new_merger
from tokenpipe.jit.compiler import inline, stage_kernel
from tokenpipe.tables.merges import DROPPED


@stage_kernel
def tokenize_bpe(tables: Any, segments: Segments, scratch: np.ndarray, ids: np.ndarray, bounds: np.ndarray) -> None:
    (merges, whole, byte_ids), memo = tables[0]
    model = new_merger(merges, segments, scratch), whole, byte_ids
    tokenize_pieces(_tokenize, model, LONGEST, memo, segments, ids, bounds)


@inline
def spell(byte_ids: np.ndarray, values: np.ndarray, start: int, size: int, ids: np.ndarray, at: int) -> int:
    count = 0
    for byte in values[start : start + size]:
        ids[np.uint64(at + count)] = byte_ids[byte]
        count += byte_ids[byte] != DROPPED
    return count


_tokenize = by_merging(spell)
