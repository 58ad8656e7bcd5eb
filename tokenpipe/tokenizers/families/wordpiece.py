"""BERT's tokenizer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from tokenpipe.core import notices
from tokenpipe.core.checks import check_choice, check_count
from tokenpipe.formats.bare_files import case_options, ordinary_tokens
from tokenpipe.stages.decoders.steps import WordPieceDecoder
from tokenpipe.stages.models.wordpiece import WordPiece
from tokenpipe.stages.normalizers.character_map import BertNormalizer
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.pre_tokenizers.classes import BertPreTokenizer
from tokenpipe.tokenizers.families.extensible import ExtensibleTokenizer
from tokenpipe.tokenizers.families.subword import count_words, first_tokens
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.templates import wrapping
from tokenpipe.tokenizers.trainers import fitting
from tokenpipe.tokenizers.trainers.bpe import alphabet, learn_merges
from tokenpipe.vocab import VocabLike, as_vocab

TOLERATED_SHARE = 0.01  # of the characters that are fitted on, in words that are too long
ANY_LENGTH = 2**31 - 1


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


class WordPieceTokenizer(ExtensibleTokenizer):
    """Splits at whitespace and punctuation, and covers each word with the longest tokens from the left.

    >>> tok = WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "cafe", "##s", "!"], lowercase=True)
    >>> tok.decode(tok.encode("Cafés?!"))
    '[CLS] cafes [UNK]! [SEP]'
    """

    family = "wordpiece"
    options_class = WordPieceOptions

    def __init__(self, vocab: VocabLike, lowercase: bool | None = None, **options: Any) -> None:
        """By default, a text is lower-cased if the vocabulary has no capitals."""
        vocab = as_vocab(vocab)
        if lowercase is None and options.get("normalizer") is None:
            special = fitting.with_named_tokens([], options)
            options = case_options({*ordinary_tokens(vocab)}.difference(special)) | options
        super().__init__(vocab, **{"lowercase": lowercase or False} | options)

    @classmethod
    def fit(
        cls,
        texts: Iterable[str],
        vocab_size: int = 30000,
        min_freq: int = 1,
        specials: Sequence[str] = (),
        **options: Any,
    ) -> "WordPieceTokenizer":
        """`[PAD] [UNK] [CLS] [SEP] [MASK]`, the `specials`, the alphabet, and the merges of the commonest pairs.

        Where long words are common, as in DNA, `max_word_length` is lifted unless it is given.
        """
        roles = {role: f"[{role.upper()}]" for role in ["pad", "unk", "cls", "sep", "mask"]}
        untrained = fitting.of_specials(cls, roles, specials, options)
        settings, words = untrained.row_encoder.spec.options, count_words(untrained, texts, vocab_size, min_freq)
        first = first_tokens(untrained, alphabet(words, "", settings.prefix, ""), vocab_size)
        tokens, _ = learn_merges(words, first, vocab_size, min_freq, settings.prefix)
        limit = settings.max_word_length
        if (share := _share_in_longer_words(words, limit)) > TOLERATED_SHARE:
            if "max_word_length" not in options:
                return fitting.trained(untrained, tokens, max_word_length=ANY_LENGTH)
            notices.warn(f"{share:.0%} of the text is in words over max_word_length={limit}, which are unknown.")
        return fitting.trained(untrained, tokens)


def _share_in_longer_words(counts: dict[str, int], length: int) -> float:
    total = sum(len(word) * count for word, count in counts.items())
    return sum(len(word) * count for word, count in counts.items() if len(word) > length) / max(total, 1)
