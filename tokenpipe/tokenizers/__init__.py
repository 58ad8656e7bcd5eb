"""The base class, and one family a file."""

from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.caption import CaptionTokenizer
from tokenpipe.tokenizers.char import CharTokenizer
from tokenpipe.tokenizers.dna import DNATokenizer
from tokenpipe.tokenizers.kmer import KmerTokenizer
from tokenpipe.tokenizers.pretrained import from_pretrained
from tokenpipe.tokenizers.word import WordTokenizer

__all__ = [
    "CaptionTokenizer",
    "CharTokenizer",
    "DNATokenizer",
    "KmerTokenizer",
    "Tokenizer",
    "WordTokenizer",
    "from_pretrained",
]
