"""The model that takes k bases as one token.

Side by side, k-mers are taken from the left of each stretch of bases, and all else is single characters. With
`fuse_unknown`, whitespace gives no token, and a run of unknown characters gives one.
Overlapping, every k characters with no whitespace among them are a token, unknown unless all are bases.
"""

from dataclasses import dataclass

import torch

from tokenpipe.core.indexing import arange_like, extend, marks, offsets_of, positions, run_bounds
from tokenpipe.stages.models.characters import CharacterLookup, Characters
from tokenpipe.stages.segments import Segments
from tokenpipe.stages.stage import Model, Stage, Tokens
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables import alphabets


@dataclass(frozen=True)
class Kmers(Model):
    k: int
    overlapping: bool
    fold_case: bool
    characters: Characters
    bases: tuple[str, ...]  # as the vocabulary spells them, and then any other spelling that is read
    fuse_unknown: bool = False

    def stage(self, vocabulary: Vocabulary) -> Stage:
        ids, unknown_id = vocabulary.ordinary_ids(), vocabulary.unknown_id
        if not any(len(token) == self.k and set(token) <= set(self.bases[0]) for token in ids):
            raise ValueError(f"The vocabulary has no k-mer of k={self.k} bases. Pass the k that it was made for.")
        tables = alphabets.build_kmers(ids, unknown_id, self.k, self.fold_case, self.bases)
        if self.fuse_unknown:
            letters = "".join(token for token in [*ids, *self.characters.aliases] if len(token) == 1)
            if not all("!" <= letter <= "~" for letter in letters):
                raise ValueError("fuse_unknown needs single letters that are visible ASCII. Leave it out.")
            tables = tables._replace(digits=alphabets.fusing(tables.digits, letters))
        return KmerLookup(tables, self.characters.stage(vocabulary), self.k, self.overlapping, unknown_id)

    @property
    def overlap(self) -> int:
        return self.k - 1 if self.overlapping else 0


class KmerLookup(Stage):
    takes_gaps = False

    def __init__(
        self, tables: alphabets.KmerTables, characters: CharacterLookup, k: int, overlapping: bool, unknown_id: int
    ) -> None:
        super().__init__(*tables)
        self.kmers = tables
        self.characters = characters
        self.k, self.overlapping, self.unknown_id = k, overlapping, unknown_id
        self.fuses = alphabets.FUSED in tables.digits

    def forward(self, segments: Segments) -> Tokens:
        single_ids, offsets, starts, _, _ = self.characters(segments)
        digit_of_byte, kmer_ids = self.tables_on_device(starts)
        digits = digit_of_byte[segments.values[starts].long()].long()
        here, k = arange_like(digits), self.k
        edges = marks(offsets, digits.size(0) + 1)[:-1]

        padded, numbers = extend(digits & 3, 0, k), torch.zeros_like(digits)
        for index in range(k):
            numbers = numbers * 4 + padded[here + index]
        base = digits < alphabets.OTHER
        stretch_starts, stretch_ends = run_bounds(base, edges)

        if self.overlapping:
            inside = digits != alphabets.SEPARATOR
            whole = inside & (here + k <= run_bounds(inside, edges)[1])
            ids = torch.where(base & (here + k <= stretch_ends), kmer_ids[numbers].long(), self.unknown_id)
            opens = whole
        else:
            phase = (here - stretch_starts) % k
            whole = base & (here - phase + k <= stretch_ends)
            ids = torch.where(whole, kmer_ids[numbers].long(), single_ids)
            opens = ~whole | (phase == 0)
        lasts = here + (k - 1) * whole
        if self.fuses:
            fused = digits == alphabets.FUSED
            run_starts, run_ends = run_bounds(fused, edges)
            opens = opens & (~fused | (here == run_starts)) & (digits != alphabets.SKIPPED)
            lasts = torch.where(fused, run_ends - 1, lasts)
        at = positions(opens)
        return Tokens(ids[at], offsets_of(opens)[offsets], starts[at], starts[lasts[at]], opens[at])
