"""The model that takes each character as one token."""

import torch

from tokenpipe.ops import utf8
from tokenpipe.ops.indexing import offsets_of, positions
from tokenpipe.ops.stage import Stage, Tokens
from tokenpipe.ragged import Ragged
from tokenpipe.tables.alphabets import Alphabet


class Characters(Stage):
    def __init__(self, alphabet: Alphabet, vocab_size: int) -> None:
        super().__init__(alphabet.of_code)
        self.alphabet = alphabet
        self.vocab_size = vocab_size

    def forward(self, text: Ragged) -> Tokens:
        opens = utf8.opens_character(text.values)
        starts = positions(opens)
        ids = utf8.per_byte(self.tables_beside(starts)[0], text.values)[starts]
        return Tokens(ids, offsets_of(opens)[text.offsets], starts, starts, torch.ones_like(ids, dtype=torch.bool))
