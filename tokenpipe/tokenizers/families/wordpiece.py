"""BERT's tokenizer."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from tokenpipe.core.checks import check_choice, check_count
from tokenpipe.stages.decoders.steps import WordPieceDecoder
from tokenpipe.stages.models.wordpiece import WordPiece
from tokenpipe.stages.normalizers.character_map import BertNormalizer
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.pre_tokenizers.classes import BertPreTokenizer
from tokenpipe.tokenizers import fitting
from tokenpipe.tokenizers.families.subword import SubwordTokenizer
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.templates import wrapping
from tokenpipe.vocab import Vocab, VocabLike


@dataclass(frozen=True)
class WordPieceOptions(Options):
    same_ids = ("decoding",)
    replaced_by: ClassVar = {
        "normalizer": ["lowercase", "strip_accents", "clean_text", "split_cjk"],
        "decoder": ["decoding"],
    }

    lowercase: bool = False
    strip_accents: bool | None = None  # by default, as `lowercase`
    clean_text: bool = True
    split_cjk: bool = True
    prefix: str = "##"
    max_word_length: int = 100
    decoding: str = "tidy"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_word_length", self.max_word_length, 0)
        check_choice("decoding", self.decoding, ["tidy", "words", "tokens"])

    def steps(self, spec: Spec) -> Steps:
        template = wrapping(spec.needed("cls", "bos"), spec.optional("sep", "eos"), spec.needed("sep", "eos"))
        return Steps(
            WordPiece(self.prefix, self.max_word_length),
            [BertNormalizer(self.clean_text, self.split_cjk, self.strip_accents, self.lowercase)],
            [BertPreTokenizer()],
            [] if self.decoding == "tokens" else [WordPieceDecoder(self.prefix, cleanup=self.decoding == "tidy")],
            shows_words=self.decoding != "tokens",
            template=replace(template, types_pairs=True),
        )


class WordPieceTokenizer(SubwordTokenizer):
    """Splits at whitespace and punctuation, and covers each word with the longest tokens from the left.

    >>> tok = WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "cafe", "##s", "!"], lowercase=True)
    >>> tok.decode(tok.encode("Cafés?!"))
    '[CLS] cafes [UNK]! [SEP]'
    """

    family = "wordpiece"
    options_class = WordPieceOptions

    def __init__(self, vocab: VocabLike, lowercase: bool = False, **options: Any) -> None:
        super().__init__(vocab, lowercase=lowercase, **options)

    @classmethod
    def fit(
        cls,
        texts: Iterable[str],
        vocab_size: int = 30000,
        min_freq: int = 1,
        specials: Sequence[str] = (),
        **options: Any,
    ) -> "WordPieceTokenizer":
        """`[PAD] [UNK] [CLS] [SEP] [MASK]`, the `specials`, and what `tokenizers` learns (extra `hf`)."""
        roles = {role: f"[{role.upper()}]" for role in ["pad", "unk", "cls", "sep", "mask"]}
        untrained = fitting.of_specials(cls, roles, specials, options)
        prefix, words = untrained.row_encoder.spec.options.prefix, fitting.count_pieces(untrained, texts, 1)
        # The trainer numbers the letters inside words in a random order, and breaks ties by id. So they go in first.
        inner = sorted({prefix + letter for word in words for letter in word[1:]})
        settings = {"continuing_subword_prefix": prefix, "special_tokens": [*untrained.vocab, *inner]}
        model = untrained._train(_spelt_out(words), "WordPieceTrainer", vocab_size, min_freq, **settings)
        return fitting.trained(untrained, Vocab(model["vocab"]))


def _spelt_out(counts: dict[str, int]) -> Iterator[str]:
    """Texts that hold each word so many times: the trainer takes no counts."""
    for word, count in counts.items():
        for done in range(0, count, 1000):
            yield f"{word} " * min(count - done, 1000)
