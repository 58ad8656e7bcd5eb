"""Vocabularies and their file formats."""

from tokenpipe.vocab.build import build_vocab_from_iterator
from tokenpipe.vocab.vocab import Vocab, VocabLike, as_vocab, freeze

__all__ = ["Vocab", "VocabLike", "as_vocab", "build_vocab_from_iterator", "freeze"]
