"""The normalizer that drops the whitespace at the ends of each segment."""

from dataclasses import dataclass

from tokenpipe.core import utf8
from tokenpipe.core.indexing import offsets_of, positions
from tokenpipe.stages.segments import Pieces, Segments, split_into
from tokenpipe.stages.stage import Stage, Step
from tokenpipe.tables import literals


@dataclass(frozen=True)
class Strip(Step):
    strip_left: bool = True
    strip_right: bool = True

    def stages(self) -> list[Stage]:
        return [Stripper(self.strip_left, self.strip_right)] if self.strip_left or self.strip_right else []


class Stripper(Stage):
    leaves_gaps = True

    def __init__(self, left: bool, right: bool) -> None:
        self.kinds = literals.neighbours()
        super().__init__(self.kinds)
        self.left, self.right = left, right

    def forward(self, segments: Segments) -> Segments:
        values = segments.values
        is_solid = utf8.per_byte(self.tables_on_device(values)[0], values) != literals.SPACE
        solid, solid_before = positions(is_solid), offsets_of(is_solid)
        firsts, lasts = solid_before[segments.starts], solid_before[segments.ends] - 1
        is_left = lasts >= firsts
        left = positions(is_left)
        starts = solid[firsts[left]] if self.left else segments.starts[left]
        ends = solid[lasts[left]] + 1 if self.right else segments.ends[left]
        return split_into(segments, Pieces(starts, ends, offsets_of(is_left)))
