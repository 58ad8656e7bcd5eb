"""Split a text into pieces by the classes of its characters."""

from typing import NamedTuple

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
        kinds = extend(utf8.per_byte(self.tables_beside(values)[0], values), 1, 1, classes.GAP)
        before, here = kinds[:-1], kinds[1:]
        solo = (here == classes.SOLO) & extend(utf8.opens_character(values), 0, 1)
        breaks = (here != before) | solo | marks(text.offsets, values.size(0) + 1)
        opens = breaks & (here != classes.GAP)
        closes = breaks & (before != classes.GAP)
        return Pieces(positions(opens), positions(closes), offsets_of(opens)[text.offsets])
