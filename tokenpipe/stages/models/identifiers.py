"""The model for a vocabulary of both identifiers, which are found only whole, and word pieces."""

import re

import torch

from tokenpipe.core import ids
from tokenpipe.stages.lookup import Lookup, chunks_at_each_byte
from tokenpipe.stages.models.wordpiece import LongestPieces, WordPiece
from tokenpipe.stages.segments import Segments
from tokenpipe.stages.stage import Stage, Tokens
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables.lexicon import Lexicon

IDENTIFIER = re.compile("[A-Z0-9]")


class Identifiers(WordPiece):
    """WordPiece, except that a word with a capital or a digit is never split."""

    def stage(self, vocabulary: Vocabulary) -> Stage:
        # Without the tokens that hold a capital or a digit, no word that holds one can be covered.
        words = {token: i for token, i in vocabulary.ordinary_ids().items() if not IDENTIFIER.search(token)}
        return PiecesOrWhole(vocabulary.lexicon, self.pieces_of(words, ids.UNKNOWN), vocabulary.unknown_id)


class PiecesOrWhole(Stage):
    """`pieces` knows no identifier, and leaves as UNKNOWN each word that it cannot cover."""

    def __init__(self, identifiers: Lexicon, pieces: LongestPieces, unknown_id: int) -> None:
        super().__init__()
        self.lookup = Lookup(identifiers)
        self.pieces = pieces
        self.unknown_id = unknown_id

    def forward(self, segments: Segments) -> Tokens:
        found, offsets, firsts, lasts, opens_word = self.pieces.tokens(segments, True)
        whole = self.lookup(chunks_at_each_byte(segments.values), firsts, lasts + 1 - firsts)
        found = torch.where(found == ids.UNKNOWN, whole, found)
        return Tokens(torch.where(found == ids.UNKNOWN, self.unknown_id, found), offsets, firsts, lasts, opens_word)
