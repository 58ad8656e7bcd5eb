"""The pre-tokenizer of GPT-2 and its successors, which spells each byte as a character that prints."""

from dataclasses import dataclass

import numpy as np

from tokenpipe.core.indexing import expand
from tokenpipe.core.ragged import Ragged
from tokenpipe.stages.affixes import Prefix
from tokenpipe.stages.pre_tokenizers.split import Pattern
from tokenpipe.stages.segments import Segments, rewritten, text_of
from tokenpipe.stages.stage import Stage, Step
from tokenpipe.tables.merges import byte_alphabet


@dataclass(frozen=True)
class ByteLevel(Step):
    add_prefix_space: bool = False
    use_regex: bool = True

    def stages(self) -> list[Stage]:
        splitter = [Pattern("gpt2")] if self.use_regex else []
        return [*[PrefixSpace()] * self.add_prefix_space, *splitter, ByteAlphabet()]


class ByteLevelNormalizer(Step):
    def stages(self) -> list[Stage]:
        return [ByteAlphabet()]


class PrefixSpace(Prefix):
    def __init__(self) -> None:
        super().__init__(" ", unless_present=True)


class ByteAlphabet(Stage):
    """A pipeline leaves this out where it comes last and the model reads bytes itself."""

    def __init__(self) -> None:
        spellings = b"".join(char.encode().ljust(2, b"\0") for char in byte_alphabet())
        self.spellings = np.frombuffer(bytearray(spellings), np.uint8)  # two bytes each, of which the second may be 0
        super().__init__(self.spellings)

    def forward(self, segments: Segments) -> Segments:
        spellings, at = self.tables_on_device(segments.values)[0], segments.values.long() * 2
        sources, ranks, offsets = expand(1 + (spellings[at + 1] != 0).long())
        return rewritten(segments, Ragged(spellings[at[sources] + ranks], offsets[text_of(segments).offsets]), sources)
