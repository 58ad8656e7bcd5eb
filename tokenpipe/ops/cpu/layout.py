"""The kernels of `ops.layout`."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from tokenpipe.ops.cpu.intrinsics import copy, fill
from tokenpipe.ops.cpu.jit import inline, kernel
from tokenpipe.ops.cpu.rows import ArrayRagged, arrays
from tokenpipe.ops.cpu.threads import for_spans, thread_count
from tokenpipe.ops.layout import Layout, Template, padded_width
from tokenpipe.ragged import Ragged

CELLS_WORTH_A_THREAD = 1 << 19
NUMPY_TYPES = {getattr(torch, name): np.dtype(name) for name in ["bool", "int8", "uint8", "int16", "int32", "int64"]}


def wrap(first: Ragged, second: Ragged | None, template: Template, limit: int, from_left: bool) -> Ragged:
    opening, middle, closing, survives = template
    a = arrays(first)
    b = a if second is None else arrays(second)
    specials = _as_array(*opening, *middle, *closing)
    paired = second is not None
    most = a[1].item(-1) + b[1].item(-1) * paired + len(specials) * len(a[1])
    values, offsets = np.empty(most, np.promote_types(a[0].dtype, b[0].dtype)), np.empty(len(a[1]), np.int64)
    _wrap(*a, *b, paired, specials, len(opening), len(middle), survives, limit, from_left, values, offsets)
    return ArrayRagged(values, offsets)


@lru_cache
def _as_array(*ids: int) -> np.ndarray:
    return np.array(ids, np.int64)


@kernel
def _wrap(
    first: np.ndarray,
    first_offsets: np.ndarray,
    second: np.ndarray,
    second_offsets: np.ndarray,
    paired: bool,
    specials: np.ndarray,
    opening: int,
    middle: int,
    survives: bool,
    limit: int,
    from_left: bool,
    values: np.ndarray,
    offsets: np.ndarray,
) -> None:
    count = offsets[0] = 0
    extra = len(specials)
    for row in range(len(offsets) - 1):
        a_start, b_start = first_offsets[row], second_offsets[row]
        a, b = first_offsets[row + 1] - a_start, (second_offsets[row + 1] - b_start) * paired
        if survives:
            room = limit - extra
            a_kept = min(a, max(room - b, (room + (a > b)) >> 1))
            b_kept = min(b, room - a_kept)
            a_start, b_start = a_start + (a - a_kept) * from_left, b_start + (b - b_kept) * from_left
            a, b = a_kept, b_kept
        end = count + min(a + b + extra, limit)
        at = end - (a + b + extra) if from_left else count
        at = _put(values, at, count, end, specials, 0, opening)
        at = _put(values, at, count, end, first, a_start, a)
        at = _put(values, at, count, end, specials, opening, middle)
        at = _put(values, at, count, end, second, b_start, b)
        _put(values, at, count, end, specials, opening + middle, extra - opening - middle)
        count = offsets[row + 1] = end


@inline
def _put(values: np.ndarray, at: int, low: int, high: int, source: np.ndarray, start: int, size: int) -> int:
    """Copy a span to `values[at]`, as far as it then lies from `low` to `high`. Returns where it ends."""
    begin, end = max(at, low), min(at + size, high)
    if begin < end:
        copy(values, begin, source, start + begin - at, end - begin)
    return at + size


@kernel
def _longest(offsets: np.ndarray) -> int:
    result = 0
    for row in range(len(offsets) - 1):
        result = max(result, offsets[row + 1] - offsets[row])
    return result


def pad(rows: Ragged, layout: Layout, value: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    values, offsets = arrays(rows)
    count, left = len(offsets) - 1, layout.padding_side == "left"
    width = padded_width(rows, count, _longest(offsets), layout)
    matrix, mask = np.empty((count, width), NUMPY_TYPES[dtype]), np.empty((count, width), np.bool_)
    threads = thread_count(count * width, CELLS_WORTH_A_THREAD)
    if threads == 1:
        _pad(values, offsets, value, left, matrix, mask)
    else:
        for_spans(
            lambda start, end: _pad(values, offsets[start:], value, left, matrix[start:end], mask[start:end]),
            [count * share // threads for share in range(threads + 1)],
        )
    return torch.from_numpy(matrix), torch.from_numpy(mask)


@kernel
def _pad(values: np.ndarray, offsets: np.ndarray, value: int, left: bool, matrix: np.ndarray, mask: np.ndarray) -> None:
    rows, width = matrix.shape
    for row in range(rows):
        length = offsets[row + 1] - offsets[row]
        tokens_at, padding_at = (width - length, 0) if left else (0, length)
        copy(matrix[row], tokens_at, values, offsets[row], length)
        fill(matrix[row], padding_at, width - length, value)
        fill(mask[row], tokens_at, length, True)
        fill(mask[row], padding_at, width - length, False)


def holds_negative(rows: Ragged) -> bool:
    return _holds_negative(*arrays(rows))


@kernel
def _holds_negative(values: np.ndarray, offsets: np.ndarray) -> bool:
    found = False
    for index in range(offsets[-1]):
        found |= values[index] < 0
    return found


def interleave(rows: Ragged, value: int, count: int) -> Ragged:
    values, offsets = arrays(rows)
    new_offsets = offsets * (count + 1) + np.arange(len(offsets)) * count
    result = np.full(new_offsets[-1], value, np.promote_types(values.dtype, np.int32))
    _spread(values, offsets, count, result)
    return ArrayRagged(result, new_offsets)


@kernel
def _spread(values: np.ndarray, offsets: np.ndarray, count: int, result: np.ndarray) -> None:
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            result[index * (count + 1) + (row + 1) * count] = values[index]
