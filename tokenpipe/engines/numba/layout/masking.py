"""The kernel of `layout.masking`."""

import numpy as np
from torch import Tensor

from tokenpipe.core.dispatch import kernel_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba.array_ragged import ArrayRagged, arrays
from tokenpipe.engines.numba.intrinsics import copy, fill
from tokenpipe.engines.numba.jit import inline, kernel
from tokenpipe.layout.masking import Masking, hide
from tokenpipe.tables.lexicon import mix
from tokenpipe.tables.token_kinds import JOINS_NEXT, JOINS_PREVIOUS, SPECIAL

NEVER = 1 << 30
_mix = inline(mix)


@kernel_of(hide, ArrayRagged)
def _hide_tokens(
    rows: Ragged, keys: Tensor | None, kinds: Tensor, ordinary: Tensor, how: Masking
) -> tuple[Ragged, Ragged]:
    values, offsets = arrays(rows)
    size = offsets.item(-1)
    inputs, labels, units = np.empty(size, np.int32), np.empty(size, np.int64), np.empty(size + 1, np.int64)
    row_keys = np.empty(len(offsets) - 1, np.int64) if keys is None else keys.cpu().numpy()
    tables = kinds.cpu().numpy(), ordinary.cpu().numpy()
    _hide(values, offsets, row_keys, keys is None, *tables, *how, units, inputs, labels)
    return ArrayRagged(inputs, offsets), ArrayRagged(labels, offsets)


@inline
def _draw(key: int, position: int, purpose: int) -> int:
    return (_mix(key, position * 4 + purpose, 0) >> 33) & (NEVER - 1)


@kernel
def _hide(
    values: np.ndarray,
    offsets: np.ndarray,
    keys: np.ndarray,
    keyed_by_ids: bool,
    kinds: np.ndarray,
    ordinary: np.ndarray,
    chosen: int,
    masked: int,
    changed: int,
    span: int,
    whole_words: bool,
    mask_id: int,
    ignore_index: int,
    units: np.ndarray,
    inputs: np.ndarray,
    labels: np.ndarray,
) -> None:
    copy(inputs, 0, values, 0, len(inputs))
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        ids, draws, key = values[start:end], labels[start:end], keys[row]
        if keyed_by_ids:
            key = 0
            for rank in range(len(ids)):
                key += _mix(np.int64(ids[rank]), rank, 0)
        _number_units(ids, kinds, _draw(key, 0, 0) % span, span, whole_words, units)

        lowest = NEVER - 1
        for rank in range(len(ids)):
            draws[rank] = NEVER if kinds[np.uint64(ids[rank])] & SPECIAL else _draw(key, units[rank], 1)
            lowest = min(lowest, draws[rank])
        # Listed first: a branch for each token would be mispredicted.
        count, bound = 0, max(chosen - 1, lowest)
        for rank in range(len(ids)):
            units[np.uint64(count)] = (units[rank] << 32) | rank
            count += draws[rank] <= bound
        fill(labels, start, end - start, ignore_index)
        for entry in units[:count]:
            rank, fate = entry & 0xFFFFFFFF, _draw(key, entry >> 32, 2)
            labels[start + rank] = ids[rank]
            if fate < changed:
                inputs[start + rank] = mask_id if fate < masked else ordinary[_draw(key, rank, 3) % len(ordinary)]


@inline
def _number_units(
    ids: np.ndarray, kinds: np.ndarray, phase: int, span: int, whole_words: bool, units: np.ndarray
) -> None:
    if span == 1 and not whole_words:
        for rank in range(len(ids)):
            units[rank] = rank
        return
    unit, words, previous = 0, phase, 0
    for rank in range(len(ids)):
        kind = kinds[np.uint64(ids[rank])]
        words += not (whole_words & ((kind & JOINS_PREVIOUS) != 0) & ((previous & JOINS_NEXT) != 0))
        unit, words = (unit + 1, 1) if words > span else (unit, words)
        units[rank], previous = unit, kind
