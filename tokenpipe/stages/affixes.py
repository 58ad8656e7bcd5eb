"""Stages that add to the ends of segments, or replace one byte: the quick and common kinds of rewriting."""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core import ids
from tokenpipe.core.indexing import arange_like, expand, extend, marks, positions, row_indices
from tokenpipe.core.ragged import Ragged
from tokenpipe.stages.segments import Segments, position_of, rewritten, text_of
from tokenpipe.stages.stage import Stage

LONGEST_REPLACEMENT = 16  # bytes; a kernel copies this many at once


def byte_array(text: str) -> np.ndarray:
    return np.frombuffer(bytearray(text.encode()), np.uint8)


def spelled_at(values: Tensor, at: Tensor, string: list[int]) -> Tensor:
    """For each position, whether the string's bytes stand there."""
    padded, found = extend(values, 0, len(string)), torch.ones_like(at, dtype=torch.bool)
    for index, byte in enumerate(string):
        found = found & (padded[at + index] == byte)
    return found


class Prefix(Stage):
    """Put a text before each segment, unless it starts with a space or that text (`unless_present`).

    With `only_first`, a segment must also stand at the start of its row's original text.
    """

    def __init__(self, text: str, unless_present: bool = False, only_first: bool = False) -> None:
        super().__init__(byte_array(text))
        self.string, self.unless_present, self.needs_origins = list(text.encode()), unless_present, only_first

    def forward(self, segments: Segments) -> Segments:
        values, starts, size = segments.values, segments.starts, len(self.string)
        wanted = segments.ends > starts
        if self.unless_present:
            wanted = wanted & ~spelled_at(values, starts, self.string) & ~spelled_at(values, starts, [0x20])
        if self.needs_origins:
            wanted = wanted & _opens_row(segments)
        added = marks(starts[positions(wanted)], values.size(0)).long() * size
        sources, ranks, offsets = expand(added + 1)
        pool = torch.cat([self.tables_on_device(values)[0], values])
        new_values = pool[torch.where(ranks < added[sources], ranks, sources + size)]
        return rewritten(segments, Ragged(new_values, offsets[text_of(segments).offsets]), sources)


def _opens_row(segments: Segments) -> Tensor:
    firsts, settled, origins = segments.anchors, segments.settled, segments.origins
    if settled is not None:
        firsts = firsts[positions(settled.ids == ids.ROW)]
    rows = row_indices(firsts, segments.starts.size(0))
    if origins is None:  # then only added tokens were taken out, which leaves a row's first segment in its place
        return firsts[rows] == arange_like(rows)
    return position_of(extend(origins, 0, 1)[segments.starts]) == segments.row_starts[rows]


class ByteReplace(Stage):
    """Replace an ASCII character by a short text."""

    def __init__(self, old: str, new: str) -> None:
        super().__init__(byte_array(new))
        self.old, self.new = ord(old), list(new.encode())

    @staticmethod
    def takes(old: str, new: str) -> bool:
        return len(old.encode()) == 1 and len(new.encode()) <= LONGEST_REPLACEMENT

    def forward(self, segments: Segments) -> Segments:
        values, size = segments.values, len(self.new)
        found = values == self.old
        sources, ranks, offsets = expand(1 + found.long() * (size - 1))
        pool = torch.cat([self.tables_on_device(values)[0], values])
        new_values = pool[torch.where(found[sources], ranks, sources + size)]
        return rewritten(segments, Ragged(new_values, offsets[text_of(segments).offsets]), sources)
