"""One token a word."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenpipe.formats import components
from tokenpipe.formats.components import Components
from tokenpipe.ops.encoder import Encoder
from tokenpipe.ops.layout import check_choice, check_count
from tokenpipe.ops.words import Words
from tokenpipe.tables import charmaps, classes
from tokenpipe.tables.literals import NO_TOKEN, Literal
from tokenpipe.tokenizers import fitting
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.options import AddedToken, Options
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

    @property
    def lowers(self) -> bool:
        return self.lowercase or self.split == "basic_english"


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

    def _joiner(self, spec: Spec) -> str:
        return " "

    def _build_encoder(self, spec: Spec) -> Encoder:
        model = Words(_classes(spec), spec.lexicon, spec.unknown_id)
        if spec.options.split == "basic_english":
            return spec.encoder(model, charmaps.lowercase(without='"'), [Literal(LINE_BREAK, NO_TOKEN)])
        return spec.encoder(model, charmaps.lowercase() if spec.options.lowercase else None)

    def _build_presplit_encoder(self, spec: Spec) -> Encoder:
        model = Words(classes.unsplit(), spec.lexicon, spec.unknown_id)
        return spec.encoder(model, charmaps.lowercase() if spec.options.lowers else None)

    def _components(self, spec: Spec) -> Components:
        normalizers = components.lowercase() if spec.options.lowers else []
        if spec.options.split == "basic_english":
            normalizers += components.replace_all({'"': "", LINE_BREAK: " "})
        return Components(normalizers, [components.split_by(_classes(spec))], components.word_level(spec.unknown_token))


def _classes(spec: Spec) -> classes.Classes:
    return classes.basic_english() if spec.options.split == "basic_english" else classes.whitespace()
