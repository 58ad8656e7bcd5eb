"""One token a code point."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from string import ascii_lowercase
from typing import Any, ClassVar

from tokenpipe.stages.decoders.steps import Fuse, ReplaceDecoder
from tokenpipe.stages.models.characters import Characters
from tokenpipe.stages.normalizers.character_map import PythonLowercase
from tokenpipe.stages.pipeline import Steps
from tokenpipe.tokenizers import fitting
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.templates import wrapping
from tokenpipe.vocab import VocabLike, as_vocab

BLANK = "▁"
_NO_SPACE = 'The vocabulary has no space, so each one is unknown. If "|" stands for it, pass word_delimiter="|".'
_NO_LOWER_CASE = "The vocabulary has only capital letters, so lower-case ones are unknown. Pass text.upper()."


@dataclass(frozen=True)
class CharOptions(Options):
    replaced_by: ClassVar = {"normalizer": ["lowercase"]}

    lowercase: bool = False
    word_delimiter: str | None = None  # the token that stands for a space

    def steps(self, spec: Spec) -> Steps:
        template = wrapping(spec.needed("bos", "cls"), spec.optional("sep", "eos"), spec.needed("eos", "sep"))
        normalizers, delimiter = [PythonLowercase()] * self.lowercase, self.word_delimiter
        if delimiter is None:
            return Steps(Characters(), normalizers, decoders=[Fuse()], template=template)
        spec.id_of(delimiter, "word_delimiter")
        if len(delimiter) != 1 or delimiter in spec.vocabulary.special_ids:
            raise ValueError(f'word_delimiter must be one character, such as "|", and no special token: {delimiter!r}.')
        decoders = [ReplaceDecoder({"String": delimiter}, " "), Fuse()]
        model = Characters({" ": delimiter})
        return Steps(model, normalizers, decoders=decoders, collapses_as_speech=True, template=template)

    def alphabet_check(self, spec: Spec) -> Callable[[bytes], str | None] | None:
        if self.normalizer is not None or self.pre_tokenizer is not None:
            return None
        if self.word_delimiter is None:
            return partial(_check_for, rb" ", _NO_SPACE) if "|" in spec.vocab and " " not in spec.vocab else None
        has_only_capitals = "E" in spec.vocab and not any(letter in spec.vocab for letter in ascii_lowercase)
        return partial(_check_for, rb"(?<![<a-z/])[a-z]", _NO_LOWER_CASE) if has_only_capitals else None


def _check_for(pattern: bytes, message: str, text: bytes) -> str | None:
    return message if re.search(pattern, text) else None


class CharTokenizer(Tokenizer):
    """Looks up each code point, and wraps a row in bos and eos. `blank_token` is CTC's blank.

    `word_delimiter` is the token that stands for a space, as `|` does in speech models.

    >>> tok = CharTokenizer.fit(["ba"])
    >>> tok(["ab"], spaces=1)["input_ids"].tolist()
    [[2, 6, 4, 6, 5, 6, 3]]
    >>> tok.decode([4, 4, 6, 4, 5], collapse=True)
    'aab'
    """

    family = "char"
    options_class = CharOptions

    def __init__(
        self,
        vocab: VocabLike,
        lowercase: bool = False,
        blank_token: str | None = BLANK,
        *,
        word_delimiter: str | None = None,
        **options: Any,
    ) -> None:
        vocab = as_vocab(vocab)
        if blank_token == BLANK and BLANK not in vocab:
            blank_token = None
        super().__init__(vocab, lowercase=lowercase, blank_token=blank_token, word_delimiter=word_delimiter, **options)

    @classmethod
    def fit(
        cls, texts: Iterable[str], min_freq: int = 1, specials: Sequence[str] = (), **options: Any
    ) -> "CharTokenizer":
        """`[pad] [unk] [bos] [eos]`, the characters sorted, what is missing of `▁ [cls] [sep] [mask]`, `specials`."""
        leading = {role: f"[{role}]" for role in ["pad", "unk", "bos", "eos"]}
        trailing = {"blank": BLANK} | {role: f"[{role}]" for role in ["cls", "sep", "mask"]}
        delimiter = options.pop("word_delimiter", None)  # it is not in the vocabulary yet
        untrained = fitting.of_specials(cls, leading | trailing, specials, options)
        first = filter(None, (getattr(untrained, f"{role}_token") for role in leading))
        characters = set(fitting.count_characters(untrained, texts, min_freq))
        if isinstance(delimiter, str):
            characters = characters - {" "} | {delimiter}
        return fitting.trained(untrained, [*first, *sorted(characters), *untrained.vocab], word_delimiter=delimiter)
