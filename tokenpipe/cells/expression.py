"""A value for each gene of a cell, in the forms that single-cell models read."""

import torch
from torch import Tensor

from tokenpipe.cells.ranking import falling_order
from tokenpipe.cells.sampling import Mode, uniform
from tokenpipe.core.indexing import arange_like, marks, offsets_of, row_indices, run_bounds, sum_into
from tokenpipe.core.ragged import Ragged


def even_ranks(genes: Ragged) -> Tensor:
    """From 1 to -1 along each row. A gene that is alone has 1."""
    rows = row_indices(genes.offsets, genes.values.size(0))
    steps = (genes.lengths() - 1).clamp(min=1)[rows]
    return (steps - 2 * (arange_like(rows) - genes.offsets[rows])).float() / steps.float()


def scales(counts: Tensor, offsets: Tensor) -> Tensor:
    """For each row, the float64 factor that brings the sum of its counts to 10,000."""
    totals = sum_into(counts.double(), row_indices(offsets, counts.size(0)), offsets.size(0) - 1)
    return torch.full_like(totals, 10000) / torch.where(totals > 0, totals, 1.0)


def binned(genes: Ragged, counts: Tensor, bins: int, spread_ties: bool, longest: int, mode: Mode) -> Tensor:
    """For each count, how many of `bins - 1` evenly spaced quantiles of its row's non-zero counts it reaches.

    Of n rising counts, edge k lies at the place k * (n - 1) / (bins - 2). So places decide, and nothing is rounded.
    `spread_ties` draws from all the bins whose lower edge equals the count.
    """
    order = falling_order(genes, counts, longest)
    offsets = offsets_of(counts != 0)[genes.offsets]
    rows, ordered = row_indices(offsets, order.size(0)), counts[order]
    breaks = marks(offsets, order.size(0) + 1)[:-1] | (ordered != ordered[(arange_like(order) - 1).clamp(min=0)])
    starts, ends = run_bounds(torch.zeros_like(breaks), breaks)
    row_ends, last = offsets[rows + 1], offsets[rows + 1] - offsets[rows] - 1
    steps = last.clamp(min=1)
    reached = torch.where(last == 0, bins - 2, (row_ends - 1 - starts) * (bins - 2) // steps) + 1
    if spread_ties:
        passed = ((row_ends - ends) * (bins - 2) + steps - 1) // steps
        reached = reached - (uniform(genes, order, mode, 1).double() * (reached - passed)).long()
    return order.new_zeros([counts.size(0)]).scatter(0, order, reached)
