"""The reverse complement of rows of ids."""

from collections.abc import Collection, Mapping

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core.indexing import arange_like, fails, run_bounds
from tokenpipe.stages.stage import Stage


class OtherStrand(Stage):
    def __init__(self, complements: Mapping[int, int], fixed_ids: Collection[int], vocab_size: int) -> None:
        table, moves = np.arange(vocab_size), np.ones(vocab_size, bool)
        table[list(complements)] = list(complements.values())
        moves[list(fixed_ids)] = False
        super().__init__(table, moves)

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Reverse each run between fixed tokens. Also returns where each id came from, counted flat."""
        complements, moves = self.tables_on_device(ids)
        flat = ids.flatten().long()
        if ids.is_floating_point() or fails((flat < 0) | (flat >= moves.size(0))):
            raise ValueError(f"reverse_complement takes integer ids from 0 to {moves.size(0) - 1}.")
        here, moving = arange_like(flat), moves[flat]
        starts, ends = run_bounds(moving, here % max(ids.size(-1), 1) == 0)
        sources = torch.where(moving, starts + ends - 1 - here, here)
        return complements[flat[sources]].to(ids.dtype).view(ids.shape), sources
