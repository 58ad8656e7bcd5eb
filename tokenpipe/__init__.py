"""Tokenizers that are PyTorch modules."""

from tokenpipe.collate import CTC, CausalLM, Classification, EdgePairs, MaskedLM, Seq2Seq, masks
from tokenpipe.data import DeviceLoader, GenomeWindows, TextStream, TokenBudgetSampler, read_sequences, read_texts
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
    "CausalLM",
    "CharTokenizer",
    "Classification",
    "DNATokenizer",
    "DeviceLoader",
    "EdgePairs",
    "GenomeWindows",
    "KmerTokenizer",
    "MaskedLM",
    "Ragged",
    "Seq2Seq",
    "TextStream",
    "TokenBudgetSampler",
    "Tokenizer",
    "Vocab",
    "WordPieceTokenizer",
    "WordTokenizer",
    "build_vocab_from_iterator",
    "engine",
    "from_pretrained",
    "from_transformers",
    "masks",
    "read_sequences",
    "read_texts",
]
