"""The pre-tokenizer of GPT-2 and its successors."""

from dataclasses import dataclass

import torch

from tokenpipe.core.indexing import expand, marks
from tokenpipe.core.ragged import Ragged
from tokenpipe.stages.pre_tokenizers.pattern import Pattern
from tokenpipe.stages.segments import Segments, rewritten, text_of
from tokenpipe.stages.stage import Stage, Step


@dataclass(frozen=True)
class ByteLevel(Step):
    """The model that follows reads bytes, so they are not rewritten in the byte alphabet here."""

    add_prefix_space: bool = False
    use_regex: bool = True

    def stages(self) -> list[Stage]:
        return [*[PrefixSpace()] * self.add_prefix_space, *([Pattern("gpt2")] if self.use_regex else [])]


class PrefixSpace(Stage):
    """Put a space before each segment that does not start with one."""

    def forward(self, segments: Segments) -> Segments:
        values, bounds = segments.values, text_of(segments).offsets
        doubled = marks(bounds, values.size(0) + 1)[:-1] & (values != 0x20)
        sources, ranks, offsets = expand(1 + doubled.long())
        spaced = torch.where(doubled[sources] & (ranks == 0), 0x20, values[sources])
        return rewritten(segments, Ragged(spaced, offsets[bounds]), sources)
