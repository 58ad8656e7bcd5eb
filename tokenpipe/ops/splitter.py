"""Split a text into pieces by the classes of its characters."""

from typing import NamedTuple

import torch
from torch import Tensor

from tokenpipe.ops import utf8
from tokenpipe.ops.indexing import extend, marks, offsets_of, positions
from tokenpipe.ops.stage import Stage
from tokenpipe.ragged import Ragged
from tokenpipe.tables import classes


class Pieces(NamedTuple):
    """Spans of a text's values, in rows."""

    starts: Tensor
    ends: Tensor
    offsets: Tensor


class Splitter(Stage):
    def __init__(self, tables: classes.Classes) -> None:
        super().__init__(tables.of_code)
        self.classes = tables

    def forward(self, text: Ragged) -> Pieces:
        values = text.values
        kinds = extend(utf8.per_byte(self.tables_beside(values)[0], values).to(torch.int8), 1, 1, classes.GAP)
        before, here = kinds[:-1], kinds[1:]
        solo = (here == classes.SOLO) & extend(utf8.opens_character(values), 0, 1)
        breaks = (here != before) | solo | marks(text.offsets, values.size(0) + 1)
        bounds = positions(breaks)
        is_piece = here[bounds] != classes.GAP
        pieces = positions(is_piece)
        return Pieces(bounds[pieces], bounds[pieces + 1], offsets_of(is_piece)[offsets_of(breaks)[text.offsets]])
