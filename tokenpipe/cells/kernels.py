"""The kernels of `cells.ranking`.

A gene's score and its id are packed into one integer, so that a plain sort orders by both. It is a radix sort:
NumPy's vector sort is several times slower on AMD's processors.
"""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.cells import ranking
from tokenpipe.core.dispatch import kernel_of
from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba.array_ragged import ArrayRagged, Arrays, arrays
from tokenpipe.jit.compiler import inline, kernel
from tokenpipe.jit.intrinsics import copy, fill, get, put

_ID_BITS = 32

Matrix = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # columns, offsets and counts, and each column's id


@kernel_of(ranking.rank, ArrayRagged)
def rank(cells: Ragged, counts: Tensor, ids: Tensor, medians: Tensor, with_counts: bool) -> tuple[Ragged, Tensor]:
    columns, offsets = arrays(cells)
    total, sums = offsets.item(-1), np.zeros(len(medians), np.float64)
    ranked, bounds = np.empty(total, np.int32), np.empty(len(offsets), np.int64)
    matrix = columns, offsets, counts.contiguous().numpy(), ids.numpy()
    keys, tally = np.empty((2, len(medians) + 1), np.int64), np.empty((3, 1 << 11), np.uint32)
    _rank(matrix, medians.numpy(), sums, tuple(keys), tally, (ranked, bounds))
    ranked_counts = np.empty(bounds[-1] * with_counts, np.float32)
    if with_counts:
        _collect(matrix, sums, ranked, bounds, ranked_counts)
    return ArrayRagged(ranked, bounds), torch.from_numpy(ranked_counts)


@kernel
def _rank(matrix: Matrix, medians: np.ndarray, sums: np.ndarray, room: Arrays, tally: np.ndarray, out: Arrays) -> None:
    """`sums` is all zeros, before and after."""
    (columns, offsets, counts, ids), (keys, spare), (ranked, bounds) = matrix, room, out
    bounds[0] = 0
    for row in range(len(offsets) - 1):
        size = 0
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            gene = ids[np.uint64(columns[entry])]
            if gene >= 0:
                keys[np.uint64(size)] = gene
                size += (sums[np.uint32(gene)] == 0) & (counts[entry] != 0)
                sums[np.uint32(gene)] += counts[entry]
        for at in range(np.uint64(size)):
            gene = np.uint32(keys[at])
            # The bits of a positive float rise with it, so their complement falls.
            score = np.float32(np.float32(sums[gene]) / medians[gene])
            keys[at] |= ~np.int64(score.view(np.int32)) << _ID_BITS
            sums[gene] = 0
        _sort_into(ranked[bounds[row] :], keys[:size], spare[:size], tally)
        bounds[row + 1] = bounds[row] + size


@inline
def _sort_into(ranked: np.ndarray, keys: np.ndarray, spare: np.ndarray, tallies: np.ndarray) -> None:
    """By the ids unless they are in order already, and then by the scores."""
    ids_rise = True
    for at in range(1, len(keys)):
        ids_rise &= bool(np.int32(keys[np.uint64(at)]) > np.int32(keys[np.uint64(at - 1)]))
    # Few scores differ only in their last digit. So that is left to an insertion sort, unless this takes too long.
    for step in range(ids_rise, 3):
        _sort_by_half(keys, spare, _ID_BITS * (step > 0), tallies, int(step == 1))
        if step != 1:
            keys, spare = spare, keys
        elif _sort_by_insertion(keys):
            break
    copy(ranked, 0, keys, 0, len(keys))  # the low halves


@inline
def _sort_by_insertion(keys: np.ndarray) -> bool:
    """Says whether it got done in a few moves for each key."""
    moves_left = 4 * len(keys)
    for at in range(1, len(keys)):
        key = get(keys, at)
        while at and get(keys, at - 1) > key:
            put(keys, at, get(keys, at - 1))
            at, moves_left = at - 1, moves_left - 1
            put(keys, at, key)
        if moves_left < 0:
            return False
    return True


@inline
def _sort_by_half(keys: np.ndarray, ordered: np.ndarray, shift: int, tallies: np.ndarray, skipped: int) -> None:
    """A stable sort by the 32 bits at `shift`, in three digits that are as narrow as their range allows.

    The lowest may be `skipped`. Each of the others moves the keys to the other array.
    """
    size, lowest, highest = np.uint64(len(keys)), np.int32(2**31 - 1), np.int32(-(2**31))
    for at in range(size):
        lowest, highest = min(lowest, np.int32(keys[at] >> shift)), max(highest, np.int32(keys[at] >> shift))
    width = 0
    while (np.int64(highest) - lowest) >> (3 * width) > 0:
        width += 1
    mask, base = (1 << width) - 1, np.int64(lowest) << shift
    for digit in range(3):
        fill(tallies[digit], 0, mask + 1, 0)
    for at in range(size):
        above = (keys[at] - base) >> shift & 0xFFFFFFFF
        for digit in range(3):
            if digit >= skipped:
                tallies[digit, np.uint64(above >> digit * width & mask)] += 1
    for digit in range(skipped, 3):
        tally, before = tallies[digit], np.uint32(0)
        for lower in range(np.uint64(mask + 1)):
            tally[lower], before = before, np.uint32(before + tally[lower])
        for at in range(size):
            value = np.uint64(((keys[at] - base) >> shift & 0xFFFFFFFF) >> digit * width & mask)
            ordered[tally[value]] = keys[at]
            tally[value] += 1
        keys, ordered = ordered, keys


@kernel
def _collect(matrix: Matrix, sums: np.ndarray, ranked: np.ndarray, bounds: np.ndarray, totals: np.ndarray) -> None:
    columns, offsets, counts, ids = matrix
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            if ids[columns[entry]] >= 0:
                sums[ids[columns[entry]]] += counts[entry]
        for at in range(bounds[row], bounds[row + 1]):
            totals[at] = sums[ranked[at]]
            sums[ranked[at]] = 0


@kernel_of(ranking.holds_bad_entry, ArrayRagged)
def holds_bad_entry(cells: Ragged, counts: Tensor, columns: int) -> bool:
    return _holds_bad_entry(arrays(cells)[0], counts.contiguous().numpy(), columns)


@kernel
def _holds_bad_entry(indices: np.ndarray, counts: np.ndarray, columns: int) -> bool:
    fine = True
    for at in range(len(counts)):
        fine &= (indices[at] >= 0) & (indices[at] < columns) & (counts[at] >= 0) & (counts[at] < np.float32(np.inf))
    return not fine


@kernel_of(ranking.holds_fraction, ArrayRagged)
def holds_fraction(cells: Ragged, counts: Tensor) -> bool:
    return _holds_fraction(counts.contiguous().numpy())


@kernel
def _holds_fraction(counts: np.ndarray) -> bool:
    found = False
    for at in range(len(counts)):
        found |= counts[at] != np.floor(counts[at])
    return found
