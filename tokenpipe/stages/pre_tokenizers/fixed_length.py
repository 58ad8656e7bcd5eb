"""The pre-tokenizer that cuts a text after every so many characters."""

from dataclasses import dataclass

from tokenpipe.core import utf8
from tokenpipe.core.indexing import expand, extend, offsets_of, positions
from tokenpipe.stages.segments import Pieces, Segments, split_into, text_of
from tokenpipe.stages.stage import Stage, Step


@dataclass(frozen=True)
class FixedLength(Step):
    length: int = 5

    def __post_init__(self) -> None:
        if self.length < 1:
            raise ValueError(f"FixedLength's length must be at least 1, not {self.length}.")

    def stages(self) -> list[Stage]:
        return [LengthSplitter(min(self.length, 1 << 40))]


class LengthSplitter(Stage):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length

    def forward(self, segments: Segments) -> Segments:
        opens = utf8.opens_character(segments.values)
        firsts = offsets_of(opens)[text_of(segments).offsets]
        numbers, ranks, offsets = expand((firsts[1:] - firsts[:-1] + (self.length - 1)) // self.length)
        bounds = extend(positions(opens)[firsts[numbers] + ranks * self.length], 0, 1, opens.size(0))
        return split_into(segments, Pieces(bounds[:-1], bounds[1:], offsets))
