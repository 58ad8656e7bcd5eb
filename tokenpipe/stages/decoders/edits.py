"""Edits of each token by itself. While decoding, the segments are the tokens, and the anchors are their rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from tokenpipe.core.indexing import arange_like, expand, marks
from tokenpipe.core.ragged import Ragged
from tokenpipe.stages.affixes import byte_array, spelled_at
from tokenpipe.stages.normalizers.replace import Replace
from tokenpipe.stages.segments import Segments, rewritten, text_of
from tokenpipe.stages.stage import Stage

# A token's place in its row is 2 * (another comes before it) + (another comes after it).
PLACES = (0, 1, 2, 3)
FIRST, LATER, LAST, EARLIER = (0, 1), (2, 3), (0, 2), (1, 3)


class Edit(NamedTuple):
    old: str
    new: str
    places: tuple[int, ...] = PLACES
    at: str = ""  # "start" or "end" to replace only there, "whole" only a token that is nothing else
    is_regex: bool = False

    def stages(self) -> list[Stage]:
        if self.at:
            stages: list[Stage] = [ReplaceEnd(self.old, self.new, self.at)]
        else:
            stages = Replace({"Regex" if self.is_regex else "String": self.old}, self.new).stages()
        return stages if self.places == PLACES else [AtPlaces(stages, self.places)]


def places_of(rows: Tensor, count: int) -> Tensor:
    """Of `count` tokens, in rows with these offsets."""
    inside = (~marks(rows, count + 1)).long()
    return 2 * inside[:-1] + inside[1:]


def gathered(segments: Segments, pool: Tensor, starts: Tensor, sizes: Tensor) -> Segments:
    """Each token becomes the spans of `pool` in its row of the two matrices."""
    spans, ranks, offsets = expand(sizes.flatten())
    bounds = offsets[torch.arange(sizes.size(0) + 1, device=pool.device) * sizes.size(1)]
    return rewritten(segments, Ragged(pool[starts.flatten()[spans] + ranks], bounds), ranks)


class AtPlaces(Stage):
    def __init__(self, stages: list[Stage], places: tuple[int, ...]) -> None:
        super().__init__()
        self.stages, self.chosen = torch.nn.ModuleList(stages), [place in places for place in PLACES]

    def forward(self, segments: Segments) -> Segments:
        edited = segments
        for stage in self.stages:
            edited = stage(edited)
        places = places_of(segments.anchors, segments.starts.size(0))
        chosen = torch.tensor(self.chosen, device=places.device)[places]
        starts = torch.where(chosen, edited.starts + segments.values.size(0), segments.starts)
        sizes = torch.where(chosen, edited.ends - edited.starts, segments.ends - segments.starts)
        return gathered(segments, torch.cat([segments.values, edited.values]), starts[:, None], sizes[:, None])


class ReplaceEnd(Stage):
    old: list[int]
    new: list[int]

    def __init__(self, old: str, new: str, at: str) -> None:
        super().__init__(byte_array(new))
        self.old, self.new = list(old.encode()), list(new.encode())
        self.at_start, self.whole = at == "start", at == "whole"

    def forward(self, segments: Segments) -> Segments:
        text, new = text_of(segments), self.tables_on_device(segments.values)[0]
        at = segments.starts if self.at_start else (segments.ends - len(self.old)).clamp(min=0)
        fits = text.lengths() == len(self.old) if self.whole else text.lengths() >= len(self.old)
        found = (spelled_at(text.values, at, self.old) & fits).long()
        starts = [arange_like(at) * 0 + text.values.size(0), segments.starts + found * len(self.old) * self.at_start]
        sizes = [found * new.size(0), text.lengths() - found * len(self.old)]
        if not self.at_start:
            starts, sizes = starts[::-1], sizes[::-1]
        return gathered(segments, torch.cat([text.values, new]), torch.stack(starts, 1), torch.stack(sizes, 1))
