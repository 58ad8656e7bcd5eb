"""Opening a saved tokenizer, whatever its family."""

from typing import Any

from tokenpipe.files import StrPath
from tokenpipe.formats.folder import read_folder
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.caption import CaptionTokenizer
from tokenpipe.tokenizers.char import CharTokenizer
from tokenpipe.tokenizers.dna import DNATokenizer
from tokenpipe.tokenizers.kmer import KmerTokenizer
from tokenpipe.tokenizers.saving import vocab_of
from tokenpipe.tokenizers.word import WordTokenizer

_CLASSES: list[type[Tokenizer]] = [WordTokenizer, CaptionTokenizer, CharTokenizer, DNATokenizer, KmerTokenizer]
FAMILIES = {family.family: family for family in _CLASSES}


def from_pretrained(source: StrPath, **options: Any) -> Tokenizer:
    """The tokenizer saved in a folder. `options` replace the saved ones."""
    description = read_folder(source)
    if description.family not in FAMILIES:
        raise ValueError(f"{source} holds a tokenizer of the unknown family {description.family!r}. Upgrade tokenpipe.")
    family = FAMILIES[description.family]
    family.options_class.of(options)  # the caller's mistakes are not the file's
    try:
        return family(vocab=vocab_of(description), **description.options | options)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Cannot open {source}: {error}") from None
