"""One token a word."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenpipe.core.checks import check_choice, check_count
from tokenpipe.stages.models.word_level import WordLevel
from tokenpipe.stages.normalizers.character_map import PythonLowercase
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.pre_tokenizers.classes import SplitWords
from tokenpipe.stages.pre_tokenizers.split import Split
from tokenpipe.stages.vocabulary import AddedToken
from tokenpipe.tokenizers import fitting
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.vocab import VocabLike

LINE_BREAK = "<br />"  # to basic_english, a space


@dataclass(frozen=True)
class WordOptions(Options):
    split: str = "whitespace"
    lowercase: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("split", self.split, ["whitespace", "basic_english"])

    def special(self, token: str) -> AddedToken:
        return AddedToken(token, normalized=False, single_word=token.isalnum())

    def steps(self, spec: Spec) -> Steps:
        if self.split == "basic_english":
            splitters = [Split({"String": LINE_BREAK}, "Removed"), SplitWords(self.split)]
            return Steps(WordLevel(), [PythonLowercase(without='"')], splitters, word_normalizers=[PythonLowercase()])
        normalizers = [PythonLowercase()] * self.lowercase
        return Steps(WordLevel(), normalizers, [SplitWords(self.split)], word_normalizers=normalizers)


class WordTokenizer(Tokenizer):
    """Looks up each word whole, and adds no special tokens.

    `split="whitespace"` equals `str.split()`, and `lowercase` equals `str.lower()`.
    `split="basic_english"` equals torchtext's, which always lower-cases.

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
        words = fitting.by_frequency(fitting.count_pieces(untrained, texts, min_freq))
        return fitting.trained(untrained, [*untrained.vocab, *words][:max_size])
