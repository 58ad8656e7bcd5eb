"""The kernels of `layout.ragged_ops`."""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.dispatch import kernel_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba import memory
from tokenpipe.engines.numba.array_ragged import NUMPY_TYPES, ArrayRagged, adopt
from tokenpipe.jit.compiler import inline, kernel
from tokenpipe.layout.ragged_ops import copied, holds_negative, interleave, rows_like


@kernel_of(rows_like, ArrayRagged)
def _rows_like(_: Ragged, values: Tensor, offsets: Tensor) -> Ragged:
    return adopt(Ragged(values, offsets))


@kernel_of(copied, ArrayRagged)
def _copied(rows: ArrayRagged, dtype: torch.dtype) -> Ragged:
    values, offsets = rows.arrays
    values = memory.concatenate([values[: offsets.item(-1)]], NUMPY_TYPES[dtype])
    return Ragged(torch.from_numpy(values), torch.from_numpy(offsets))


@kernel_of(holds_negative, ArrayRagged)
def _holds_negative(rows: ArrayRagged) -> bool:
    return _any_negative(*rows.arrays)


@kernel
def _any_negative(values: np.ndarray, offsets: np.ndarray) -> bool:
    return any_negative(values, offsets)


@inline
def any_negative(values: np.ndarray, offsets: np.ndarray) -> bool:
    found = False
    for index in range(offsets[-1]):
        found |= values[index] < 0
    return found


@kernel_of(interleave, ArrayRagged)
def _interleave(rows: ArrayRagged, value: int, count: int) -> Ragged:
    values, offsets = rows.arrays
    new_offsets = offsets * (count + 1) + np.arange(len(offsets), dtype=np.int64) * count
    result = np.full(new_offsets[-1], value, np.promote_types(values.dtype, np.int32))
    _spread(values, offsets, count, result)
    return ArrayRagged(result, new_offsets)


@kernel
def _spread(values: np.ndarray, offsets: np.ndarray, count: int, result: np.ndarray) -> None:
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            result[index * (count + 1) + (row + 1) * count] = values[index]
