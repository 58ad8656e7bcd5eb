"""Tokenizers that are PyTorch modules."""

from tokenpipe.collate import CTC, EdgePairs
from tokenpipe.data import DeviceLoader, GenomeWindows, read_sequences, read_texts
from tokenpipe.ops.engine import engine
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import (
    BPETokenizer,
    CaptionTokenizer,
    CharTokenizer,
    DNATokenizer,
    KmerTokenizer,
    Tokenizer,
    WordPieceTokenizer,
    WordTokenizer,
    from_pretrained,
    from_transformers,
)
from tokenpipe.vocab import Vocab, build_vocab_from_iterator

__all__ = [
    "CTC",
    "BPETokenizer",
    "CaptionTokenizer",
    "CharTokenizer",
    "DNATokenizer",
    "DeviceLoader",
    "EdgePairs",
    "GenomeWindows",
    "KmerTokenizer",
    "Ragged",
    "Tokenizer",
    "Vocab",
    "WordPieceTokenizer",
    "WordTokenizer",
    "build_vocab_from_iterator",
    "engine",
    "from_pretrained",
    "from_transformers",
    "read_sequences",
    "read_texts",
]
