"""The base class, and one family a file."""

from tokenpipe.tokenizers import datapipes  # noqa: F401 (registers itself)
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.bpe import BPETokenizer
from tokenpipe.tokenizers.caption import CaptionTokenizer
from tokenpipe.tokenizers.char import CharTokenizer
from tokenpipe.tokenizers.dna import DNATokenizer
from tokenpipe.tokenizers.gene import GeneTokenizer
from tokenpipe.tokenizers.kmer import KmerTokenizer
from tokenpipe.tokenizers.pretrained import from_pretrained, from_transformers
from tokenpipe.tokenizers.word import WordTokenizer
from tokenpipe.tokenizers.wordpiece import WordPieceTokenizer

__all__ = [
    "BPETokenizer",
    "CaptionTokenizer",
    "CharTokenizer",
    "DNATokenizer",
    "GeneTokenizer",
    "KmerTokenizer",
    "Tokenizer",
    "WordPieceTokenizer",
    "WordTokenizer",
    "from_pretrained",
    "from_transformers",
]
