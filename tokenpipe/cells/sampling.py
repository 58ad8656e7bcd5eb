"""The options that change a cell for training: when each applies, and where its random numbers come from."""

from typing import NamedTuple

import torch
from torch import Tensor

from tokenpipe.core.indexing import arange_like, row_count, row_indices, sum_into
from tokenpipe.core.ragged import Ragged
from tokenpipe.layout.draws import uniform_for_rank, uniform_of
from tokenpipe.tables import lexicon

TRAINING_OPTIONS = ("sample_genes", "spread_ties", "include_zeros")


class Mode(NamedTuple):
    training: bool
    rank: int  # of the process, for draws in training


def applies(setting: str, mode: Mode) -> bool:
    return setting == "always" or (mode.training and setting == "training")


def uniform(genes: Ragged, at: Tensor, mode: Mode, purpose: int) -> Tensor:
    """A number from 0 to below 1 for the genes at these positions. In `eval()` it depends on nothing but the cell."""
    if mode.training:
        return uniform_for_rank(torch.rand([at.size(0)], dtype=torch.float32, device=at.device), mode.rank)
    ids = genes.values.long()
    cells = row_indices(genes.offsets, ids.size(0))
    # With the seed 1, these keys are not those of the cell's fixed mask.
    keys = sum_into(lexicon.mix(ids, arange_like(ids) - genes.offsets[cells], 1), cells, row_count(genes))
    return uniform_of(keys[cells[at]], ids[at], purpose)


def setting_of(value: bool | str | None) -> str:
    return value if isinstance(value, str) else "always" if value else "never"
