"""Counts that are stored by cell, dense or as CSR. The arrays may be NumPy's, HDF5's or zarr's."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

BLOCK = 1 << 22  # entries that are read at a time
Rows = list[tuple[np.ndarray, np.ndarray]]  # the columns and counts of each


class DenseCounts:
    def __init__(self, array: Any) -> None:
        self._array = array
        self.cells_per_chunk = _compressed_chunk(array)

    def read(self, rows: np.ndarray) -> Rows:
        return [(at := np.flatnonzero(cell).astype(np.int32), cell[at]) for part in self._parts(rows) for cell in part]

    def lengths(self) -> np.ndarray:
        parts = self._parts(np.arange(self._array.shape[0]))
        return np.concatenate([np.zeros(0, np.int64), *(np.count_nonzero(part, axis=1) for part in parts)])

    def _parts(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        step = max(BLOCK // max(self._array.shape[1], 1), 1)
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            are_neighbours = some[-1] - some[0] == len(some) - 1
            index = slice(int(some[0]), int(some[-1]) + 1) if are_neighbours else some
            yield np.asarray(getattr(self._array, "oindex", self._array)[index], np.float32)


class SparseCounts:
    """If only some columns are `kept`, they are numbered anew."""

    def __init__(
        self, indptr: Any, indices: Any, data: Any, shape: tuple[int, int], kept: np.ndarray | None = None
    ) -> None:
        self._indptr = checked_indptr(indptr, shape[0], indices, data)
        self._indices, self._data, self._width = indices, data, shape[1]
        entries = max(_compressed_chunk(indices), _compressed_chunk(data))
        self.cells_per_chunk = min(-(-entries * shape[0] // max(int(self._indptr[-1]), 1)), shape[0])
        self._numbers = None if kept is None or kept.all() else np.where(kept, kept.cumsum() - 1, -1).astype(np.int32)

    def read(self, rows: np.ndarray) -> Rows:
        starts, ends = self._indptr[rows], self._indptr[rows + 1]
        columns, counts = self._columns(_ranges(self._indices, starts, ends)), _ranges(self._data, starts, ends)
        cells = [(columns[a:b], counts[a:b]) for a, b in pairwise([0, *(ends - starts).cumsum().tolist()])]
        return cells if self._numbers is None else [(at[at >= 0], values[at >= 0]) for at, values in cells]

    def lengths(self) -> np.ndarray:
        """A sparse matrix may store zeros too, so the counts are read."""
        lengths = np.zeros(len(self._indptr) - 1, np.int64)
        for first, last in blocks_of(self._indptr):
            start, end = self._indptr[[first, last]].tolist()
            is_absent = self._data[start:end] == 0
            if self._numbers is not None:
                is_absent |= self._columns(self._indices[start:end]) < 0
            bounds = self._indptr[first : last + 1] - start
            lengths[first:last] = np.diff(bounds - np.flatnonzero(is_absent).searchsorted(bounds))
        return lengths

    def _columns(self, indices: np.ndarray) -> np.ndarray:
        indices = checked_indices(indices, self._width)
        return indices if self._numbers is None else self._numbers[indices]


Counts = DenseCounts | SparseCounts  # `cells_per_chunk` is how many are compressed together, or else 0


def _compressed_chunk(array: Any) -> int:
    return array.chunks[0] if hasattr(array, "vindex") or getattr(array, "compression", None) else 0


def checked_indptr(indptr: Any, count: int, indices: Any, data: Any) -> np.ndarray:
    bounds = np.asarray(indptr[:], np.int64)
    if len(bounds) != count + 1 or bounds[0] != 0 or (bounds[1:] < bounds[:-1]).any():
        raise ValueError(f"its indptr must be {count + 1} numbers that start at 0 and never fall")
    if bounds[-1] > min(indices.shape[0], data.shape[0]):
        raise ValueError("its indptr goes past the end of its data")
    return bounds


def checked_indices(indices: np.ndarray, count: int) -> np.ndarray:
    if len(indices) and not 0 <= indices.min() <= indices.max() < count:
        raise ValueError(f"its indices must be from 0 to {count - 1}")
    return indices.astype(np.int32, copy=False)


def blocks_of(indptr: np.ndarray) -> Iterator[tuple[int, int]]:
    """Ranges of rows that have about BLOCK entries."""
    return pairwise([0, *(np.flatnonzero(np.diff(indptr[1:] // BLOCK)) + 1).tolist(), len(indptr) - 1])


def _ranges(array: Any, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """These ranges of a flat array, end to end. Neighbours are read in one step."""
    gaps = starts[1:] != ends[:-1]
    starts, ends = starts[np.r_[True, gaps]], ends[np.r_[gaps, True]]
    if len(starts) > 1 and hasattr(array, "vindex") and (ends > starts).any():
        # zarr has no cache of chunks, but within one call it decodes each only once.
        return array.vindex[np.concatenate(list(map(np.arange, starts, ends)))]
    return np.concatenate([array[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)])
