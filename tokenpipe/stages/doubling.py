"""The search that `tables.doubling` describes."""

import torch
from torch import Tensor

from tokenpipe.core.indexing import extend, offsets_of, positions, sum_into
from tokenpipe.core.tracing import is_traced, surely_none
from tokenpipe.stages.lookup import ranks_of_pairs
from tokenpipe.stages.stage import Stage
from tokenpipe.tables import doubling, merges


class DoublingMatch(Stage):
    def __init__(self, table: doubling.Doubling) -> None:
        super().__init__(table.merges.slots, table.merges.results, table.sizes)
        self.levels, self.shift, self.depth = table.levels, table.merges.shift, table.merges.depth

    def forward(self, values: Tensor, starts: Tensor, room: Tensor) -> tuple[Tensor, Tensor]:
        """The number and size of the longest string at each start that fits its room; or UNKNOWN and 0."""
        _, results, sizes = self.tables_on_device(values)
        if surely_none(starts):
            return starts, starts
        ones, size = torch.ones_like(starts), values.size(0) + 1
        is_needed = (sum_into(ones, starts, size) - sum_into(ones, starts + room, size)).cumsum(0)[:-1] > 0
        blocks = [extend(values[positions(is_needed)].long(), 0, 1)]
        for level in range(self.levels - 1):
            second_halves = extend(blocks[-1], 0, 1 << level)[1 << level :]
            blocks.append(self._joined(blocks[-1], second_halves))

        at, names = offsets_of(is_needed)[starts], torch.full_like(starts, doubling.EMPTY)
        ends = at + room
        for level in range(self.levels - 1, -1, -1):
            longer = self._joined(names, blocks[level][at])
            fits = (longer != merges.NO_MERGE) & (at + (1 << level) <= ends)
            at, names = at + fits.long() * (1 << level), torch.where(fits, longer, names)
        numbers = results[names].long()
        return numbers, sizes[numbers]

    def _joined(self, left: Tensor, right: Tensor) -> Tensor:
        """The name of two names side by side, or NO_MERGE."""
        return ranks_of_pairs(self.tables_on_device(left)[0], self.shift, self.depth, left, right, at_once=is_traced())
