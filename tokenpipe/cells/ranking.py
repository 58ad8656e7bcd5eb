"""From a cell's counts to its genes in order. A CSR matrix is a `Ragged` of columns, with a count beside each.

No sort here is stable, since ONNX has none: keys are either all different, or their ties do not matter.
"""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.cells.sampling import Mode, uniform
from tokenpipe.core.dispatch import has_kernels
from tokenpipe.core.indexing import arange_like, extend, fails, marks, offsets_of, positions, row_indices, sum_into
from tokenpipe.core.ragged import Ragged
from tokenpipe.layout.ragged_ops import rows_like
from tokenpipe.stages.stage import Stage


class Ranker(Stage):
    """`column_ids` has each column's token id, or UNKNOWN to drop it. `medians` are by token id."""

    def __init__(self, column_ids: np.ndarray, medians: np.ndarray) -> None:
        super().__init__(column_ids, medians, np.isin(np.arange(len(medians), dtype=np.int64), column_ids))

    def forward(self, cells: Ragged, counts: Tensor, with_counts: bool) -> tuple[Ragged, Tensor]:
        tables = self.tables_on_device(counts)
        return rank(cells, counts, tables[0], tables[1], with_counts)

    def medians_of(self, ids: Tensor) -> Tensor:
        return self.tables_on_device(ids)[1][ids.long()]

    def with_zeros(self, genes: Ragged, counts: Tensor) -> tuple[Ragged, Tensor]:
        """Each row followed by the genes that it lacks, by token id, with counts of 0."""
        measured = self.tables_on_device(counts)[2]
        all_ids = positions(measured)
        width, rows, ids = all_ids.size(0), genes.offsets.size(0) - 1, genes.values.long()
        cells = row_indices(genes.offsets, ids.size(0))
        absent = positions(~marks(cells * width + offsets_of(measured)[ids], rows * width))
        ranked_at = cells * width + arange_like(ids) - genes.offsets[cells]
        lacking = absent // width  # ONNX has no remainder by a size that depends on the data
        absent_at, absent_ids = arange_like(absent) + genes.offsets[lacking + 1], all_ids[absent - lacking * width]
        values = ids.new_zeros([rows * width]).scatter(0, ranked_at, ids).scatter(0, absent_at, absent_ids)
        counts = counts.new_zeros([rows * width]).scatter(0, ranked_at, counts)
        return rows_like(genes, values, arange_like(genes.offsets) * width), counts


@has_kernels
def rank(cells: Ragged, counts: Tensor, ids: Tensor, medians: Tensor, with_counts: bool) -> tuple[Ragged, Tensor]:
    """The `ids` of each row's non-zero columns, by falling count / median and then by id; and their counts, if asked.

    Columns of one id are summed, in float64 so that their order does not show.
    """
    size, ids = medians.size(0), ids[cells.values.long()].long()
    kept = positions((ids >= 0) & (counts != 0))
    keys, order = (row_indices(cells.offsets, counts.size(0)) * size + ids)[kept].sort()
    opens = _differs(keys)
    keys = keys[positions(opens)]
    counts = sum_into(counts[kept[order]].double(), opens.cumsum(0) - 1, keys.size(0)).float()
    rows, ids = keys // size, keys % size

    scores, order = (counts / medians[ids]).sort(descending=True)
    places = torch.zeros_like(order).scatter(0, order, _differs(scores).cumsum(0) - 1)  # alike for equal scores
    order = ((rows * keys.size(0) + places) * size + ids).sort()[1]
    offsets = offsets_of(sum_into(torch.ones_like(rows), rows, cells.offsets.size(0) - 1))
    return Ragged(ids[order], offsets), counts[order] if with_counts else counts[:0]


def _differs(ordered: Tensor) -> Tensor:
    """Whether each is unlike the one before it. None is negative."""
    return ordered != extend(ordered, 1, 0, -1)[:-1]


def falling_order(rows: Ragged, values: Tensor, longest: int) -> Tensor:
    """The positions of the non-zero float32 values beside `rows`, row by row, from the largest of each row down."""
    offsets = rows.offsets
    starts = offsets[row_indices(offsets, values.size(0))]
    own_ids = torch.arange(longest, dtype=torch.int32, device=values.device)
    ranks = rows_like(rows, arange_like(values) - starts, offsets)
    places, _ = rank(ranks, values, own_ids, values.new_ones([longest]), False)
    return places.values + offsets[row_indices(places.offsets, places.values.size(0))]


def sample(rows: Ragged, most: int, longest: int, mode: Mode) -> Tensor:
    """A mask that is set at `most` random places of each row, or at all of a shorter one."""
    offsets, total = rows.offsets, rows.values.size(0)
    order = falling_order(rows, 1 - uniform(rows, arange_like(rows.values), mode, 0), longest)
    return marks(order[positions(arange_like(order) - offsets[row_indices(offsets, total)] < most)], total)


def from_dense(matrix: Tensor) -> tuple[Ragged, Tensor]:
    is_set = matrix != 0
    at = positions(is_set.flatten())
    return Ragged(at % matrix.size(1), offsets_of(is_set.long().sum(1))), matrix.flatten()[at]


def bad_entries(cells: Ragged, counts: Tensor, columns: int) -> Tensor:
    return (cells.values < 0) | (cells.values >= columns) | ~((counts >= 0) & (counts < float("inf")))


@has_kernels
def holds_bad_entry(cells: Ragged, counts: Tensor, columns: int) -> bool:
    return fails(bad_entries(cells, counts, columns), "A cell has a value that is no count, or a column too many.")


@has_kernels
def holds_fraction(cells: Ragged, counts: Tensor) -> bool:
    return bool((counts != counts.floor()).any())
