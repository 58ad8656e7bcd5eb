"""The normalizer that replaces a string or the matches of a regular expression."""

from dataclasses import dataclass

import torch

from tokenpipe.core.indexing import expand, extend, marks
from tokenpipe.core.ragged import Ragged
from tokenpipe.stages.affixes import ByteReplace, byte_array
from tokenpipe.stages.finders import check_pattern, finder_of
from tokenpipe.stages.segments import Segments, rewritten, text_of
from tokenpipe.stages.stage import Stage, Step
from tokenpipe.tables.regex import flags


@dataclass(frozen=True)
class Replace(Step):
    pattern: dict[str, str]
    content: str

    def __post_init__(self) -> None:
        check_pattern(self.pattern)

    def stages(self) -> list[Stage]:
        if ByteReplace.takes(self.pattern.get("String", ""), self.content):
            return [ByteReplace(self.pattern["String"], self.content)]
        return [MatchReplacer(finder_of(self.pattern), self.content)]


class MatchReplacer(Stage):
    """The new text stands for the last byte before the end of the match."""

    def __init__(self, finder: Stage, content: str) -> None:
        super().__init__(byte_array(content))
        self.finder, self.content = finder, content

    def forward(self, segments: Segments) -> Segments:
        text, content = text_of(segments), self.tables_on_device(segments.values)[0]
        found, edges = self.finder(text), marks(text.offsets, text.values.size(0) + 1)
        opens, inside = (found & flags.OPENS) != 0, (found & flags.INSIDE) != 0
        closes = inside & ~extend(inside & ~opens, 0, 1)[1:]

        # Each byte gives the content for an empty match before it, itself, and the content for a match that it ends.
        before = (opens & ~inside).long() * content.size(0)
        after = (closes | (edges[1:] & ((found & flags.EMPTY_AFTER) != 0))).long() * content.size(0)
        kept = (~inside).long()
        sources, ranks, offsets = expand(before + kept + after)
        past = ranks - before[sources]
        is_before, in_after = past < 0, past - kept[sources]
        picks = torch.where(is_before, ranks, torch.where(in_after < 0, sources + content.size(0), in_after))
        origins = torch.where(is_before, torch.where(edges[sources], -1 - sources, sources - 1), sources)
        return rewritten(segments, Ragged(torch.cat([content, text.values])[picks], offsets[text.offsets]), origins)
