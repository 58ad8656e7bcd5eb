"""The base class, and one family a file."""

from tokenpipe.tokenizers.adapters import datapipes  # noqa: F401 (registers itself)
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.families.bpe import BPETokenizer
from tokenpipe.tokenizers.families.caption import CaptionTokenizer
from tokenpipe.tokenizers.families.char import CharTokenizer
from tokenpipe.tokenizers.families.dna import DNATokenizer
from tokenpipe.tokenizers.families.kmer import KmerTokenizer
from tokenpipe.tokenizers.families.unigram import UnigramTokenizer
from tokenpipe.tokenizers.families.word import WordTokenizer
from tokenpipe.tokenizers.families.wordpiece import WordPieceTokenizer

__all__ = [
    "BPETokenizer",
    "CaptionTokenizer",
    "CharTokenizer",
    "DNATokenizer",
    "KmerTokenizer",
    "Tokenizer",
    "UnigramTokenizer",
    "WordPieceTokenizer",
    "WordTokenizer",
]
