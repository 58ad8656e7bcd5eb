"""The model that takes each character as one token."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from tokenpipe.core import utf8
from tokenpipe.core.indexing import offsets_of, positions
from tokenpipe.stages.segments import Segments, text_of
from tokenpipe.stages.stage import Model, Stage, Tokens
from tokenpipe.stages.vocabulary import Vocabulary
from tokenpipe.tables.alphabets import Alphabet, build_alphabet


@dataclass(frozen=True)
class Characters(Model):
    """`aliases` are characters that are read as others."""

    aliases: Mapping[str, str] = field(default_factory=dict)

    def stage(self, vocabulary: Vocabulary) -> "CharacterLookup":
        ids = vocabulary.ordinary_ids()
        ids |= {alias: ids[letter] for alias, letter in self.aliases.items() if letter in ids}
        return CharacterLookup(build_alphabet(ids, vocabulary.unknown_id), len(vocabulary.vocab))


class CharacterLookup(Stage):
    takes_gaps = False

    def __init__(self, alphabet: Alphabet, vocab_size: int) -> None:
        super().__init__(alphabet.of_code)
        self.alphabet = alphabet
        self.vocab_size = vocab_size

    def forward(self, segments: Segments) -> Tokens:
        text = text_of(segments)
        opens = utf8.opens_character(text.values)
        starts = positions(opens)
        ids = utf8.per_byte(self.tables_on_device(starts)[0], text.values)[starts]
        return Tokens(ids, offsets_of(opens)[text.offsets], starts, starts, torch.ones_like(ids, dtype=torch.bool))
