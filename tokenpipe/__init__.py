"""Tokenizers that are PyTorch modules."""

from tokenpipe.collate import EdgePairs
from tokenpipe.data import DeviceLoader, read_texts
from tokenpipe.ops.engine import engine
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import CaptionTokenizer, Tokenizer, WordTokenizer, from_pretrained
from tokenpipe.vocab import Vocab, build_vocab_from_iterator

__all__ = [
    "CaptionTokenizer",
    "DeviceLoader",
    "EdgePairs",
    "Ragged",
    "Tokenizer",
    "Vocab",
    "WordTokenizer",
    "build_vocab_from_iterator",
    "engine",
    "from_pretrained",
    "read_texts",
]
