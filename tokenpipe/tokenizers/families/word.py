"""One token a word."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tokenpipe.core.checks import check_choice, check_count
from tokenpipe.stages.decoders.steps import Fuse, Join
from tokenpipe.stages.models.ngrams import LONGEST_NGRAM, Ngrams
from tokenpipe.stages.models.sentencepiece_words import SentencePieceWords
from tokenpipe.stages.models.word_level import WordLevel
from tokenpipe.stages.normalizers.character_map import PythonLowercase
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.pre_tokenizers.classes import SplitWords
from tokenpipe.stages.pre_tokenizers.split import Split
from tokenpipe.stages.stage import Model, Step
from tokenpipe.stages.vocabulary import AddedToken
from tokenpipe.tables.regex.dfa import matches_empty
from tokenpipe.tables.strings import Strings
from tokenpipe.tokenizers.families.extensible import ExtensibleTokenizer
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.trainers import fitting
from tokenpipe.vocab import VocabLike
from tokenpipe.vocab.tokens import MAX_ID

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
    ngrams: int = 1
    hash_buckets: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("split", self.split, ["whitespace", "basic_english"])
        if self.split != "whitespace" and (self.pattern is not None or self.normalizer is not None):
            raise ValueError(f'split="{self.split}" has its own rules, and goes with no pattern= or normalizer=.')
        if self.pattern is not None and matches_empty(self.pattern):
            raise ValueError(f"The pattern {self.pattern} matches the empty string, but each match must be a word.")
        if check_count("ngrams", self.ngrams, 1) > LONGEST_NGRAM:
            raise ValueError(f"An n-gram can have up to {LONGEST_NGRAM} words, unlike ngrams={self.ngrams}.")
        if self.ngrams > 1 and (self.fuse_unk or self.byte_fallback):
            raise ValueError("ngrams does not go with fuse_unk or byte_fallback.")
        if self.hash_buckets is not None and check_count("hash_buckets", self.hash_buckets, 1) > MAX_ID:
            raise ValueError(f"hash_buckets can be up to {MAX_ID:,}.")
        if self.hash_buckets is not None and self.ngrams == 1:
            raise ValueError("hash_buckets gives ids to n-grams, so it needs ngrams=2 or more.")

    def buckets(self) -> int:
        return self.hash_buckets or 0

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
        model: Model = Ngrams(self.ngrams) if self.ngrams > 1 else WordLevel()
        model = SentencePieceWords(self.byte_fallback) if self.fuse_unk or self.byte_fallback else model
        return Steps(model, normalizers, splitters, decoders, word_normalizers=for_words)


class WordTokenizer(ExtensibleTokenizer):
    """Looks up each word whole, and adds no special tokens.

    `split="whitespace"` equals `str.split()`, and `lowercase` equals `str.lower()`.
    `split="basic_english"` equals torchtext's, which always lower-cases.
    With `pattern`, each match is a word, and so is other text that is not whitespace. `decode` puts `joiner` between.
    With `ngrams=2`, the words are followed by each two of them, as in torchtext. With `hash_buckets`, the n-grams that
    the vocabulary lacks share so many further ids.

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
        """`<PAD>`, `<EDGE>`, `<UNK>`, the `specials`, then words by falling frequency, `max_size` in all.

        N-grams are counted as words are, unless there are `hash_buckets` for them.
        """
        roles = {"pad": "<PAD>", "edge": "<EDGE>", "unk": "<UNK>"}
        untrained = counting = fitting.of_specials(cls, roles, specials, options)
        if options.get("hash_buckets"):
            counting = fitting.of_specials(cls, roles, specials, options | {"ngrams": 1, "hash_buckets": None})
        if max_size is not None:
            check_count("max_size", max_size, counting.vocab_size)
        words = fitting.rank_pieces(counting, texts, min_freq, max_size and max_size - counting.vocab_size)
        return fitting.trained(untrained, Strings.of(untrained.vocab) + words)
