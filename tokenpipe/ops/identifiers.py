"""The model for a vocabulary of both identifiers, which are found only whole, and word pieces."""

import torch
from torch import nn

from tokenpipe.ops import stage
from tokenpipe.ops.lookup import Lookup, chunks_at_each_byte
from tokenpipe.ops.wordpiece import WordPiece
from tokenpipe.ragged import Ragged
from tokenpipe.tables.lexicon import Lexicon


class Identifiers(nn.Module):
    """`pieces` knows no identifier, and leaves as UNKNOWN each word that it cannot cover."""

    def __init__(self, identifiers: Lexicon, pieces: WordPiece, unknown_id: int) -> None:
        super().__init__()
        self.lookup = Lookup(identifiers)
        self.pieces = pieces
        self.unknown_id = unknown_id

    def forward(self, text: Ragged) -> stage.Tokens:
        ids, offsets, firsts, lasts, opens_word = self.pieces(text)
        whole = self.lookup(chunks_at_each_byte(text.values), firsts, lasts + 1 - firsts)
        ids = torch.where(ids == stage.UNKNOWN, whole, ids)
        return stage.Tokens(torch.where(ids == stage.UNKNOWN, self.unknown_id, ids), offsets, firsts, lasts, opens_word)
