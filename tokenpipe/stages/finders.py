"""The searches behind `Split` and `Replace`. Each maps a text to the `flags` of its bytes."""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.indexing import arange_like, marks, offsets_of, positions, reachable
from tokenpipe.core.ragged import Ragged
from tokenpipe.stages.affixes import spelled_at
from tokenpipe.stages.scanner import Scanner
from tokenpipe.stages.stage import Stage
from tokenpipe.tables.regex import flags
from tokenpipe.tables.regex.dfa import compile_regex


def finder_of(pattern: dict[str, str]) -> Stage:
    return StringFinder(pattern["String"]) if pattern.get("String") else RegexFinder(pattern.get("Regex", ""))


def check_pattern(pattern: dict[str, str]) -> None:
    if list(pattern) not in [["String"], ["Regex"]] or not all(isinstance(text, str) for text in pattern.values()):
        raise ValueError(f'A pattern is {{"String": text}} or {{"Regex": expression}}, not {pattern!r:.60}.')
    if "Regex" in pattern:
        compile_regex(pattern["Regex"])


class RegexFinder(Stage):
    def __init__(self, expression: str) -> None:
        regex = compile_regex(expression)
        super().__init__(regex.classes.of_code, regex.classes.of_byte.clip(min=0).astype(np.int64))
        self.expression = expression
        self.regex, self.leftward, self.rightward = regex, Scanner(regex.leftward), Scanner(regex.rightward)

    def forward(self, text: Ragged) -> Tensor:
        of_code, of_byte = self.tables_on_device(text.values)
        starts, codes, _ = utf8.wide_characters(text.values)
        classes = of_byte.gather(0, text.values.long()).scatter(0, starts, utf8.read_paged(of_code, codes))
        edges = marks(text.offsets, classes.size(0) + 1).long()
        states = self.leftward((classes + edges[1:] * self.leftward.restart).flip(0)).flip(0)
        return self.rightward(states + edges[:-1] * self.rightward.restart)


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
