"""The searches behind `Split` and `Replace`. Each maps a text to the `flags` of its bytes."""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.indexing import arange_like, extend, marks, offsets_of, positions, reachable
from tokenpipe.core.ragged import Ragged
from tokenpipe.core.tracing import is_traced
from tokenpipe.stages.affixes import spelled_at
from tokenpipe.stages.scanner import BLOCK, MOST_LISTED, Scanner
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
        is_listed = max(len(regex.leftward.following), len(regex.rightward.following)) <= MOST_LISTED
        self.block, self.short = BLOCK, 400 if is_listed else -1  # bytes that take less time one by one

    def forward(self, text: Ragged) -> Tensor:
        of_code, of_byte = self.tables_on_device(text.values)
        values, offsets = text.values, text.offsets
        classes = of_byte.gather(0, extend(values, 0, 2 * self.block).long())
        classes = utf8.with_wide_characters(classes, of_code, values, False)
        lasts = torch.where(offsets > 0, offsets - 1, offsets[-1])
        classes = _added_at(classes, lasts, self.leftward.restart)

        if not is_traced() and values.size(0) <= self.short:
            states = self.leftward.one_by_one(classes[: values.size(0)].flip(0)).flip(0)
            states = _added_at(extend(states, 0, 1), offsets, self.rightward.restart)[:-1]
            return self.rightward.one_by_one(states).to(torch.uint8)

        count = values.size(0) // self.block + 2  # one spare, so that an export has no size that may be 1
        firsts = torch.arange(count, device=values.device) * self.block
        places = torch.arange(self.block, device=values.device)[:, None] + firsts
        blocks = classes.gather(0, places.flatten()).view_as(places)
        states = self.leftward(blocks.flip([0, 1])).flip([0, 1]).flatten()
        states = _added_at(states, offsets % self.block * count + offsets // self.block, self.rightward.restart)
        return self.rightward(states.view_as(places)).to(torch.uint8).t().flatten().gather(0, arange_like(values))


def _added_at(values: Tensor, at: Tensor, amount: int) -> Tensor:
    """Once, also where a position is given twice."""
    return values.scatter(0, at, values[at] + amount)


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
        return marks(starts, size).to(torch.uint8) * flags.OPENS + marks(covered, size).to(torch.uint8) * flags.INSIDE
