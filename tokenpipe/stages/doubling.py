"""The search that `tables.doubling` describes."""

import torch
from torch import Tensor

from tokenpipe.core.indexing import extend, offsets_of, positions, sum_into
from tokenpipe.core.tracing import surely_none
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
        """The name of two names side by side, or NO_MERGE. It reads all slots at once, which keeps an export small."""
        pairs = (left * (1 << merges.ID_BITS) + right)[:, None]
        places = merges.first_slot(pairs, self.shift) + torch.arange(self.depth, device=left.device)
        slots = self.tables_on_device(left)[0][places]
        return torch.where((slots >> merges.ID_BITS) == pairs, slots & merges.NO_MERGE, merges.NO_MERGE).amin(1)
