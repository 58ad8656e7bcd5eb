"""A stand-in for a model, which shows the pieces that one would get. A vocabulary is counted from those."""

import numpy as np

from tokenpipe.core import utf8
from tokenpipe.core.indexing import expand, extend
from tokenpipe.core.ragged import Ragged
from tokenpipe.stages.segments import Segments
from tokenpipe.stages.stage import Stage, Tokens, only_ids
from tokenpipe.tables.strings import Strings

BYTE, LAST_BYTE = 1 << 29, 1 << 30  # above the ids of added tokens, which stand between the pieces


class Spelling(Stage):
    """Its "ids" are the bytes of each piece plus BYTE, or plus LAST_BYTE for the last one."""

    def __init__(self, by_character: bool) -> None:
        super().__init__()
        self.by_character = by_character  # whether each character is a piece

    def forward(self, segments: Segments) -> Tokens:
        pieces, ranks, offsets = expand(segments.ends - segments.starts)
        at = segments.starts[pieces] + ranks
        is_last = at == segments.ends[pieces] - 1
        if self.by_character:
            is_last = utf8.opens_character(extend(segments.values, 0, 1)[at + 1])
        return only_ids(segments.values[at] + BYTE * (1 + is_last), offsets)


def spelled_pieces(ids: Ragged) -> Strings:
    values = ids.values.cpu().numpy()
    values = values[values >= BYTE]
    return Strings(values.astype(np.uint8), np.pad(np.flatnonzero(values >= LAST_BYTE) + 1, (1, 0)))
