"""One token a word."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tokenpipe.core.checks import check_choice, check_count
from tokenpipe.stages.decoders.steps import Fuse, Join
from tokenpipe.stages.models.sentencepiece_words import SentencePieceWords
from tokenpipe.stages.models.word_level import WordLevel
from tokenpipe.stages.normalizers.character_map import PythonLowercase
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.pre_tokenizers.classes import SplitWords
from tokenpipe.stages.pre_tokenizers.split import Split
from tokenpipe.stages.stage import Step
from tokenpipe.stages.vocabulary import AddedToken
from tokenpipe.tables.regex.dfa import matches_empty
from tokenpipe.tables.strings import Strings
from tokenpipe.tokenizers.families.extensible import ExtensibleTokenizer
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.trainers import fitting
from tokenpipe.vocab import VocabLike

LINE_BREAK = "<br />"  # to basic_english, a space


@dataclass(frozen=True)
class WordOptions(Options):
    same_ids = ("joiner",)
    replaced_by: ClassVar = {"normalizer": ["lowercase"], "pre_tokenizer": ["split", "pattern"], "decoder": ["joiner"]}

    split: str = "whitespace"
    lowercase: bool = False
    pattern: str | None = None
    joiner: str = " "
    fuse_unk: bool = False  # unknown words side by side are one token
    byte_fallback: bool = False  # an unknown word becomes tokens such as <0x41>

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("split", self.split, ["whitespace", "basic_english"])
        if self.split != "whitespace" and (self.pattern is not None or self.normalizer is not None):
            raise ValueError(f'split="{self.split}" has its own rules, and goes with no pattern= or normalizer=.')
        if self.pattern is not None and matches_empty(self.pattern):
            raise ValueError(f"The pattern {self.pattern} matches the empty string, but each match must be a word.")

    def special(self, token: str) -> AddedToken:
        return AddedToken(token, normalized=False, single_word=token.isalnum())

    def steps(self, spec: Spec) -> Steps:
        decoders = [] if self.joiner == " " else [Join(self.joiner) if self.joiner else Fuse()]
        for_words = normalizers = [PythonLowercase()] * self.lowercase
        splitters: list[Step] = [SplitWords(self.split)]
        if self.split == "basic_english":
            for_words, normalizers = [PythonLowercase()], [PythonLowercase(without='"')]
            splitters.insert(0, Split({"String": LINE_BREAK}, "Removed"))
        elif self.pattern is not None:
            others = rf"(?:(?!{self.pattern})[^\s\x1c-\x1f])+"
            splitters = [Split({"Regex": f"(?:{self.pattern})|{others}"}, "Removed", invert=True)]
        model = SentencePieceWords(self.byte_fallback) if self.fuse_unk or self.byte_fallback else WordLevel()
        return Steps(model, normalizers, splitters, decoders, word_normalizers=for_words)


class WordTokenizer(ExtensibleTokenizer):
    """Looks up each word whole, and adds no special tokens.

    `split="whitespace"` equals `str.split()`, and `lowercase` equals `str.lower()`.
    `split="basic_english"` equals torchtext's, which always lower-cases.
    With `pattern`, each match is a word, and so is other text that is not whitespace. `decode` puts `joiner` between.

    >>> tok = WordTokenizer.fit(["a b c"])
    >>> tok(["a b c", "c z"])["input_ids"].tolist()
    [[3, 4, 5], [5, 2, 0]]
    """

    family = "word"
    options_class = WordOptions

    def __init__(self, vocab: VocabLike, split: str = "whitespace", lowercase: bool = False, **options: Any) -> None:
        super().__init__(vocab, split=split, lowercase=lowercase, **options)

    @classmethod
    def fit(
        cls,
        texts: Iterable[str] | Iterable[list[str]],
        min_freq: int = 1,
        max_size: int | None = None,
        specials: Sequence[str] = (),
        **options: Any,
    ) -> "WordTokenizer":
        """`<PAD>`, `<EDGE>`, `<UNK>`, the `specials`, then words by falling frequency, `max_size` in all."""
        untrained = fitting.of_specials(cls, {"pad": "<PAD>", "edge": "<EDGE>", "unk": "<UNK>"}, specials, options)
        if max_size is not None:
            check_count("max_size", max_size, untrained.vocab_size)
        words = fitting.rank_pieces(untrained, texts, min_freq, max_size and max_size - untrained.vocab_size)
        return fitting.trained(untrained, Strings.of(untrained.vocab) + words)
