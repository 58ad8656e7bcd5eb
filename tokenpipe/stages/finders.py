"""The searches behind `Split` and `Replace`. Each maps a text to the `flags` of its bytes."""

import torch
from torch import Tensor

from tokenpipe.core.indexing import arange_like, marks, offsets_of, positions, reachable
from tokenpipe.core.ragged import Ragged
from tokenpipe.stages.affixes import spelled_at
from tokenpipe.stages.stage import Stage
from tokenpipe.tables.regex import flags


def finder_of(pattern: dict[str, str]) -> Stage:
    if not pattern.get("String"):
        raise ValueError(f"The pattern {pattern} is not implemented.")
    return StringFinder(pattern["String"])


class StringFinder(Stage):
    def __init__(self, string: str) -> None:
        super().__init__()
        self.string = list(string.encode())
        self.overlaps_itself = any(string.startswith(string[start:]) for start in range(1, len(string)))

    def forward(self, text: Ragged) -> Tensor:
        values, size, length = text.values, text.values.size(0), len(self.string)
        starts = positions(values == self.string[0])
        segments_begun = marks(text.offsets, size + length).cumsum(0)
        in_one_segment = segments_begun[starts] == segments_begun[starts + (length - 1)]
        starts = starts[positions(spelled_at(values, starts, self.string) & in_one_segment)]
        if self.overlaps_itself:
            following = offsets_of(marks(starts, size))[starts + length]
            starts = starts[positions(reachable(following, arange_like(starts) == 0))]
        covered = (starts[:, None] + torch.arange(length, device=values.device)).flatten()
        return marks(starts, size).long() * flags.OPENS + marks(covered, size).long() * flags.INSIDE
