"""The kernel of `layout.masking`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.dispatch import kernel_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba import memory
from tokenpipe.engines.numba.array_ragged import ArrayRagged, arrays
from tokenpipe.jit.compiler import fixed_kernel, inline, kernel
from tokenpipe.jit.intrinsics import fill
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
    inputs, labels = values[:size].astype(np.int32), np.empty(size, np.int64)
    _run(inputs, offsets[:-1], offsets[1:], keys, kinds, ordinary, how, labels)
    return ArrayRagged(inputs, offsets), ArrayRagged(labels, offsets)


def hide_in_batch(
    batch: dict[str, Tensor], keys: Tensor | None, kinds: Tensor, ordinary: Tensor, how: Masking
) -> Tensor:
    """`hide` in place, for a batch that a fused plan made. Returns the labels."""
    ids, mask = batch["input_ids"].numpy(), batch["attention_mask"].numpy()
    labels, bounds = memory.matrix(ids.shape, np.int64), np.empty((2, len(ids)), np.int64)
    _find_rows(mask, bounds, labels, how.ignore_index)
    _run(ids.ravel(), bounds[0], bounds[1], keys, kinds, ordinary, how, labels.ravel())
    return torch.from_numpy(labels)


def _run(
    ids: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    keys: Any,
    kinds: Tensor,
    ordinary: Tensor,
    how: Masking,
    labels: np.ndarray,
) -> None:
    row_keys = starts if keys is None else keys.cpu().numpy()
    units = np.empty(len(ids) + 1, np.int64)
    _hide(ids, starts, ends, row_keys, keys is None, kinds.cpu().numpy(), ordinary.cpu().numpy(), *how, units, labels)


@fixed_kernel
def _find_rows(mask: np.ndarray, bounds: np.ndarray, labels: np.ndarray, ignore_index: int) -> None:
    """Where each row's tokens start and end in the flat matrix. Its padding gets no label."""
    width = mask.shape[1]
    for row in range(len(mask)):
        length = 0
        for column in range(width):
            length += mask[row, np.uint64(column)]
        pads_first = length > 0 and not mask[row, 0]
        bounds[0, row] = row * width + (width - length) * pads_first
        bounds[1, row] = bounds[0, row] + length
        fill(labels[row], 0 if pads_first else length, width - length, ignore_index)


@inline
def _draw(key: int, position: int, purpose: int) -> int:
    return (_mix(key, position * 4 + purpose, 0) >> 33) & (NEVER - 1)


@kernel
def _hide(
    values: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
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
    labels: np.ndarray,
) -> None:
    for row in range(len(starts)):
        start, end = starts[row], ends[row]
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
                ids[rank] = mask_id if fate < masked else ordinary[_draw(key, rank, 3) % len(ordinary)]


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
