"""Pre-tokenizers that split a text by the classes of its characters."""

from dataclasses import dataclass

import torch

from tokenpipe.core import utf8
from tokenpipe.core.indexing import extend, marks, offsets_of, positions
from tokenpipe.stages.segments import Pieces, Segments, split_into, text_of
from tokenpipe.stages.stage import Stage, Step
from tokenpipe.tables import classes, patterns


@dataclass(frozen=True)
class SplitWords(Step):
    """By a rule that is defined in Python's terms: "whitespace", "basic_english" or "caption"."""

    rule: str

    @property
    def classes(self) -> classes.Classes:
        return getattr(classes, self.rule)()

    def stages(self) -> list[Stage]:
        return [ClassSplitter(self.classes)]


class BertPreTokenizer(Step):
    def stages(self) -> list[Stage]:
        return [ClassSplitter(classes.bert())]


class Whitespace(Step):
    """Runs of word characters, and runs of other characters that are not whitespace."""

    def stages(self) -> list[Stage]:
        return [ClassSplitter(classes.between_spaces(apart_from_words=True))]


class WhitespaceSplit(Step):
    def stages(self) -> list[Stage]:
        return [ClassSplitter(classes.between_spaces(apart_from_words=False))]


@dataclass(frozen=True)
class CharDelimiterSplit(Step):
    delimiter: str

    def __post_init__(self) -> None:
        if len(self.delimiter) != 1:
            raise ValueError(f"CharDelimiterSplit's delimiter must be one character, not {self.delimiter!r:.60}.")

    def stages(self) -> list[Stage]:
        return [ClassSplitter(classes.between(self.delimiter))]


@dataclass(frozen=True)
class Digits(Step):
    individual_digits: bool = False

    def stages(self) -> list[Stage]:
        return [ClassSplitter(patterns.digit_classes(self.individual_digits))]


class ClassSplitter(Stage):
    def __init__(self, tables: classes.Classes) -> None:
        super().__init__(tables.of_code)
        self.classes = tables
        self.leaves_gaps = bool((tables.of_code == classes.GAP).any())

    def forward(self, segments: Segments) -> Segments:
        text, values = text_of(segments), segments.values
        kinds = extend(utf8.per_byte(self.tables_on_device(values)[0], values).to(torch.int8), 1, 1, classes.GAP)
        before, here = kinds[:-1], kinds[1:]
        solo = (here == classes.SOLO) & extend(utf8.opens_character(values), 0, 1)
        breaks = (here != before) | solo | marks(text.offsets, values.size(0) + 1)
        bounds = positions(breaks)
        is_piece = here[bounds] != classes.GAP
        pieces = positions(is_piece)
        offsets = offsets_of(is_piece)[offsets_of(breaks)[text.offsets]]
        return split_into(segments, Pieces(bounds[pieces], bounds[pieces + 1], offsets))
