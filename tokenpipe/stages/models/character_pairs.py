"""BPE's stage for pieces that are read as characters.

Llama 2 and Gemma have no pre-tokenizer, so a piece is a whole row. It is cut between characters that stand side by
side in no token, since no merge can cross there. Most parts are then one token, or in the kernel's memo.
"""

import numpy as np
import torch
from torch import Tensor

from tokenpipe.core import utf8
from tokenpipe.core.indexing import expand, extend, marks, offsets_of, positions, sum_into
from tokenpipe.stages.models.merger import Merger
from tokenpipe.stages.models.subwords import Subwords, SubwordStage, characters_of
from tokenpipe.stages.segments import Pieces, Segments, cut_at, split_into
from tokenpipe.stages.stage import Tokens
from tokenpipe.tables import letters as tables
from tokenpipe.tables import merges
from tokenpipe.tables.lexicon import Lexicon


class CharacterPairs(SubwordStage):
    __jit_ignored_attributes__ = ["letters", "listed", "merges", "whole"]  # noqa: RUF012

    def __init__(self, letters: tables.Letters, listed: merges.MergesById, whole: Lexicon, ignore_merges: bool) -> None:
        affixes = np.pad(letters.affixes, (0, 1))
        super().__init__(
            whole, ignore_merges, letters.of_code, letters.ids, letters.byte_ids, affixes, tables.MAY_OPEN_A_PART > 0
        )
        self.letters, self.listed, self.merges = letters, listed, listed.table
        self.missing_id, self.fuses = letters.missing_id, bool(letters.fuses)
        self.prefix_size, self.suffix_size = letters.prefix_size, len(letters.affixes) - letters.prefix_size
        drops = letters.missing_id == merges.DROPPED and (letters.byte_ids < 0).any()  # then neighbours may meet
        self.cuts = not (ignore_merges or drops or len(letters.affixes))
        self.takes_gaps = not self.cuts

    def prepare(self) -> None:
        self.merger = Merger(self.merges, self.listed.triples, self.letters.reach)

    def forward(self, segments: Segments) -> Tokens:
        if not torch.jit.is_scripting():
            self.__prepare_scriptable__()
        if not self.cuts:
            return self.tokens(segments)
        parts = self._parts(segments)
        ids, offsets, firsts, lasts, opens_word = self.tokens(split_into(segments, parts))
        offsets = offsets[parts.offsets]
        if segments.origins is not None:
            opens_word = marks(offsets, ids.size(0) + 1)[:-1]
        return Tokens(ids, offsets, firsts, lasts, opens_word)

    def _parts(self, segments: Segments) -> Pieces:
        values = segments.values
        of_code, _, _, _, may_open = self.tables_on_device(values)
        tried = positions(may_open[values.long()])
        left = utf8.read_paged(of_code, utf8.characters_at(values, utf8.previous_characters(values, tried))[0])
        right = utf8.read_paged(of_code, utf8.characters_at(values, tried)[0])
        return cut_at(segments, tried[positions(self.merger.reach(left, right) == 0)])

    def split(self, values: Tensor, starts: Tensor, sizes: Tensor) -> Subwords:
        of_code, letter_ids, _, _, _ = self.tables_on_device(values)
        pieces, at, widths = characters_of(values, starts, sizes)
        letters = utf8.read_paged(of_code, utf8.characters_at(values, at)[0])
        continues, ends = (at != starts[pieces]).long(), (at + widths == (starts + sizes)[pieces]).long()
        known_ids = letter_ids[letters * tables.PLACES + continues * tables.CONTINUES + ends * tables.ENDS].long()
        symbols, characters, widths = self._symbols(values, at, widths, known_ids, continues, ends)

        pieces = pieces[characters]
        opens = pieces != extend(pieces, 1, 0, -1)[:-1]
        ids, firsts = self.merger(symbols, letters[characters], opens)
        # The reference adds up the widths of a piece's symbols, wherever their characters stood.
        before, pieces = offsets_of(widths), pieces[firsts]
        shifts = starts[pieces] - before[positions(opens)][opens[firsts].cumsum(0) - 1]
        edges, limits = before[extend(firsts, 0, 1, symbols.size(0))], (starts + sizes - 1)[pieces]
        return Subwords(
            ids, pieces, torch.minimum(edges[:-1] + shifts, limits), torch.minimum(edges[1:] - 1 + shifts, limits)
        )

    def _symbols(
        self, values: Tensor, at: Tensor, sizes: Tensor, known_ids: Tensor, continues: Tensor, ends: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """From characters: the id of each symbol to start from, its character, and its width in bytes."""
        _, _, byte_ids, affixes, _ = self.tables_on_device(values)
        known, others = known_ids >= 0, positions(known_ids < 0)

        # Each of the others is spelled with its affixes, and falls back if all those bytes have tokens.
        opening = continues[others] * self.prefix_size
        closing = opening + sizes[others]
        lengths = closing + ends[others] * self.suffix_size
        owners, ranks, _ = expand(lengths)
        sources = torch.where(ranks < opening[owners], ranks, ranks + (at[others] - opening)[owners] + affixes.size(0))
        sources = torch.where(ranks < closing[owners], sources, ranks - closing[owners] + self.prefix_size)
        spelled = byte_ids[torch.cat([affixes, values])[sources].long()].long()
        falls_back = sum_into((spelled < 0).long(), owners, others.size(0)) == 0
        byte_counts = torch.zeros_like(at).scatter(0, others, lengths * falls_back)

        # The reference holds an unknown symbol back until a character comes that does not fall back, or fuse with it.
        unknown = torch.zeros_like(known) if self.missing_id == merges.DROPPED else ~known & (byte_counts == 0)
        opens = (known if self.fuses else known | unknown) | (continues == 0)
        groups = opens.cumsum(0) - 1
        held = sum_into(sizes * unknown, groups, at.size(0))[groups] * extend(opens, 0, 1, 1)[1:]

        counts = known.long() + byte_counts
        characters, ranks, _ = expand(counts + (held > 0).long())
        is_held, is_byte = ranks == counts[characters], ranks < byte_counts[characters]
        symbols = torch.where(is_held, self.missing_id, known_ids[characters])
        symbols = symbols.scatter(0, positions(is_byte), spelled[positions(falls_back[owners])])
        return symbols, characters, torch.where(is_held, held[characters], torch.where(is_byte, 1, sizes[characters]))


class GrowingCharacterPairs(CharacterPairs):
    """Where affixes fall back to bytes too, a byte can give several tokens. No kernel has room for those."""
