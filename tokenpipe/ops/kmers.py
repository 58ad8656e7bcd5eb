"""The model that takes k bases as one token.

Side by side, k-mers are taken from the left of each stretch of bases, and all else is single characters.
Overlapping, every k characters with no whitespace among them are a token, unknown unless all are bases.
"""

import torch

from tokenpipe.ops.characters import Characters
from tokenpipe.ops.indexing import arange_like, extend, marks, offsets_of, positions, run_bounds
from tokenpipe.ops.stage import Stage, Tokens
from tokenpipe.ragged import Ragged
from tokenpipe.tables import alphabets


class Kmers(Stage):
    def __init__(
        self, tables: alphabets.KmerTables, characters: Characters, k: int, overlapping: bool, unknown_id: int
    ) -> None:
        super().__init__(*tables)
        self.kmers = tables
        self.characters = characters
        self.k, self.overlapping, self.unknown_id = k, overlapping, unknown_id

    def forward(self, text: Ragged) -> Tokens:
        single_ids, offsets, starts, _, _ = self.characters(text)
        digit_of_byte, kmer_ids = self.tables_beside(starts)
        digits = digit_of_byte[text.values[starts].long()].long()
        here, k = arange_like(digits), self.k
        row_starts = marks(offsets, digits.size(0) + 1)[:-1]

        padded, numbers = extend(digits & 3, 0, k), torch.zeros_like(digits)
        for index in range(k):
            numbers = numbers * 4 + padded[here + index]
        base = digits < alphabets.OTHER
        stretch_starts, stretch_ends = run_bounds(base, row_starts)

        if self.overlapping:
            inside = digits != alphabets.SEPARATOR
            whole = inside & (here + k <= run_bounds(inside, row_starts)[1])
            ids = torch.where(base & (here + k <= stretch_ends), kmer_ids[numbers].long(), self.unknown_id)
            opens = whole
        else:
            phase = (here - stretch_starts) % k
            whole = base & (here - phase + k <= stretch_ends)
            ids = torch.where(whole, kmer_ids[numbers].long(), single_ids)
            opens = ~whole | (phase == 0)
        at = positions(opens)
        lasts = starts[at + (k - 1) * whole[at]]
        return Tokens(ids[at], offsets_of(opens)[offsets], starts[at], lasts, opens[at])
