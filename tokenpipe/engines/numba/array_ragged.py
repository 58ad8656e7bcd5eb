"""Ragged rows as the NumPy arrays that kernels take."""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.forks import cached_property
from tokenpipe.core.ragged import Ragged

# Kernels read and write whole blocks, so a buffer has this many spare items after the last row.
SLACK = 128
NUMPY_TYPES = {getattr(torch, name): np.dtype(name) for name in ["bool", "int8", "uint8", "int16", "int32", "int64"]}

Arrays = tuple[np.ndarray, np.ndarray]


class ArrayRagged(Ragged):
    """What one kernel hands the next. Its tensors are made only if something asks for them."""

    def __init__(self, values: np.ndarray, offsets: np.ndarray) -> None:
        self.arrays = values, offsets

    @cached_property
    def values(self) -> Tensor:  # type: ignore[override]
        values, offsets = self.arrays
        return torch.from_numpy(values[: offsets[-1]])

    @cached_property
    def offsets(self) -> Tensor:  # type: ignore[override]
        return torch.from_numpy(self.arrays[1])

    def __len__(self) -> int:
        return len(self.byte_bounds) - 1

    @property
    def byte_bounds(self) -> np.ndarray:
        """Of a text: its offsets, or those that it has at most."""
        return self.arrays[1]

    def share(self, start: int, end: int) -> Arrays:
        """Some rows of a text, for one thread. Their offsets need not start at 0."""
        return self.arrays[0], self.arrays[1][start : end + 1]


def arrays(rows: Ragged) -> Arrays:
    if isinstance(rows, ArrayRagged):
        return rows.arrays
    return rows.values.cpu().contiguous().numpy(), rows.offsets.cpu().contiguous().numpy()


def adopt(rows: Ragged) -> ArrayRagged:
    return rows if isinstance(rows, ArrayRagged) else ArrayRagged(*arrays(rows))
