"""Tokenizers that are PyTorch modules."""

from tokenpipe import export
from tokenpipe.collate import CTC, CausalLM, Classification, EdgePairs, MaskedLM, Seq2Seq, masks
from tokenpipe.data import (
    CellDataset,
    DeviceLoader,
    GenomeWindows,
    TextStream,
    TokenBudgetSampler,
    gene_medians,
    read_sequences,
    read_texts,
)
from tokenpipe.ops.engine import engine
from tokenpipe.ragged import Ragged
from tokenpipe.tokenizers import (
    BPETokenizer,
    CaptionTokenizer,
    CharTokenizer,
    DNATokenizer,
    GeneTokenizer,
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
    "CellDataset",
    "CharTokenizer",
    "Classification",
    "DNATokenizer",
    "DeviceLoader",
    "EdgePairs",
    "GeneTokenizer",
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
    "export",
    "from_pretrained",
    "from_transformers",
    "gene_medians",
    "masks",
    "read_sequences",
    "read_texts",
]
