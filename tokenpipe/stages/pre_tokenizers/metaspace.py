"""The pre-tokenizer of SentencePiece's models: a visible character stands for the space, and opens each word."""

from dataclasses import dataclass

import torch

from tokenpipe.core.checks import check_choice
from tokenpipe.core.indexing import positions
from tokenpipe.stages.affixes import ByteReplace, Prefix, spelled_at
from tokenpipe.stages.segments import Segments, cut_at, split_into
from tokenpipe.stages.stage import Stage, Step


@dataclass(frozen=True)
class MetaspaceSettings:
    replacement: str = "▁"
    prepend_scheme: str = "always"
    split: bool = True

    def __post_init__(self) -> None:
        check_choice("prepend_scheme", self.prepend_scheme, ["always", "first", "never"])
        if len(self.replacement) != 1:
            raise ValueError(f"Metaspace's replacement must be one character, not {self.replacement!r:.60}.")


@dataclass(frozen=True)
class Metaspace(MetaspaceSettings, Step):
    def stages(self) -> list[Stage]:
        stages: list[Stage] = []
        if self.prepend_scheme != "never":
            stages.append(Prefix(self.replacement, unless_present=True, only_first=self.prepend_scheme == "first"))
        stages.append(ByteReplace(" ", self.replacement))
        return [*stages, CharacterSplitter(self.replacement, before=True, after=False)] if self.split else stages


class CharacterSplitter(Stage):
    """Split before one character, or after it, or both."""

    def __init__(self, character: str, before: bool, after: bool) -> None:
        super().__init__()
        self.string, self.before, self.after = list(character.encode()), before, after

    def forward(self, segments: Segments) -> Segments:
        values = segments.values
        likely = positions(values == self.string[0])
        found = likely[positions(spelled_at(values, likely, self.string))]
        cuts = [found if self.before else found[:0]]
        if self.after:
            cuts.append(found + len(self.string))
        return split_into(segments, cut_at(segments, torch.cat(cuts)))
