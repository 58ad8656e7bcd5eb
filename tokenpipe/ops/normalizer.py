"""Replace each character by zero or more others, from a table."""

import torch
from torch import Tensor

from tokenpipe.ops import utf8
from tokenpipe.ops.indexing import arange_like, expand, extend, owners, positions
from tokenpipe.ops.stage import Stage
from tokenpipe.ragged import Ragged
from tokenpipe.tables import charmaps


class Normalizer(Stage):
    def __init__(self, charmap: charmaps.CharMap) -> None:
        super().__init__(charmap.entries, charmap.pool, charmap.casing)
        self.charmap = charmap

    def forward(self, text: Ragged) -> tuple[Ragged, Tensor]:
        """The new text, and for each of its bytes the position of a byte that it stands for."""
        values = text.values
        table, pool, casing = self.tables_beside(values)
        entries = utf8.per_byte(table, values)
        if casing.size(0) > 0:
            entries = torch.where(_final_sigmas(text, casing), charmaps.FINAL_SIGMA, entries)

        unchanged = entries == 0
        sizes = (entries & ((1 << charmaps.SIZE_BITS) - 1)) * utf8.opens_character(values)
        starts = torch.where(unchanged, arange_like(values) + pool.size(0), entries >> charmaps.SIZE_BITS)
        sources, ranks, offsets = expand(sizes + unchanged)
        return Ragged(torch.cat([pool, values])[starts[sources] + ranks], offsets[text.offsets]), sources


def _final_sigmas(text: Ragged, casing: Tensor) -> Tensor:
    """Capital sigmas with a cased letter before and none after, looking past case-ignorable characters."""
    values = text.values
    kinds = utf8.per_byte(casing, values)
    seen = positions(utf8.opens_character(values) & (kinds != charmaps.CASE_IGNORABLE))
    rows = owners(text.offsets, values.size(0))[seen]
    cased_in_row = extend(torch.where(kinds[seen] == charmaps.CASED, rows, -1), 1, 1, -1)
    sigma = (values[seen] == 0xCE) & (extend(values, 0, 1)[seen + 1] == 0xA3)
    final = sigma & (cased_in_row[:-2] == rows) & (cased_in_row[2:] != rows)
    return torch.zeros_like(values, dtype=torch.bool).scatter(0, seen, final)
