"""BERT's tokenizer."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tokenpipe.formats.components import NO_UNKNOWN_TOKEN, Components
from tokenpipe.ops.decoder import Decoder
from tokenpipe.ops.encoder import Encoder
from tokenpipe.ops.layout import Template, check_choice, check_count
from tokenpipe.ops.wordpiece import WordPiece
from tokenpipe.tables import charmaps, classes
from tokenpipe.tables.prefixes import build_prefixes
from tokenpipe.tokenizers import fitting
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.subword import SubwordOptions, SubwordTokenizer
from tokenpipe.vocab import Vocab, VocabLike

_TIDYING = {" .": ".", " ?": "?", " !": "!", " ,": ",", " ' ": "'", " n't": "n't", " 'm": "'m", " do not": " don't"}
_TIDYING |= {" 's": "'s", " 've": "'ve", " 're": "'re"}


@dataclass(frozen=True)
class WordPieceOptions(SubwordOptions):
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
        prefix, words = untrained._spec.options.prefix, fitting.count_pieces(untrained, texts, 1)
        # The trainer numbers the letters inside words in a random order, and breaks ties by id. So they go in first.
        inner = sorted({prefix + letter for word in words for letter in word[1:]})
        settings = {"continuing_subword_prefix": prefix, "special_tokens": [*untrained.vocab, *inner]}
        model = untrained._train(_spelt_out(words), "WordPieceTrainer", vocab_size, min_freq, **settings)
        return fitting.trained(untrained, Vocab(model["vocab"]))

    def _build(self, spec: Spec) -> dict[str, Any]:
        built = super()._build(spec)
        return built | {"_types_pairs": any(built["_pair_types"])}

    def _build_encoder(self, spec: Spec) -> Encoder:
        options, prefix = spec.options, spec.options.prefix.encode()
        first = {token.encode(): token_id for token, token_id in spec.ordinary_ids().items()}
        later = {token[len(prefix) :]: token_id for token, token_id in first.items() if token.startswith(prefix)}
        tables = build_prefixes(first), build_prefixes(later)
        model = WordPiece(classes.bert(), *tables, options.max_word_length, spec.unknown_id)
        strip_accents = options.lowercase if options.strip_accents is None else options.strip_accents
        return spec.encoder(
            model, charmaps.bert(options.clean_text, options.split_cjk, strip_accents, options.lowercase)
        )

    def _shows_words(self) -> bool:
        return self._spec.options.decoding != "tokens"

    def _build_template(self, spec: Spec) -> Template:
        if spec.options.template:
            return super()._build_template(spec)
        return Template(spec.needed("cls", "bos"), spec.optional("sep", "eos"), spec.needed("sep", "eos"))

    def _build_decoder(self, spec: Spec, encoder: Encoder) -> Decoder:
        decoding, prefix = spec.options.decoding, spec.options.prefix
        first = [token or "" for token in spec.tokens]
        for token in spec.added_tokens:
            if token.normalized:
                first[spec.vocab[token.content]] = encoder.normalize(token.content)
        later = [t[len(prefix) :] if decoding != "tokens" and t.startswith(prefix) else f" {t}" for t in first]
        spellings = _tidied(first + later) if decoding == "tidy" else first + later
        encoded = list(map(str.encode, spellings))
        return spec.decoder(encoded[: len(first)], encoded[len(first) :])

    def _components(self, spec: Spec) -> Components:
        options = spec.options
        normalizer = {"type": "BertNormalizer", "clean_text": options.clean_text, "lowercase": options.lowercase}
        normalizer |= {"handle_chinese_chars": options.split_cjk, "strip_accents": options.strip_accents}
        model = {"type": "WordPiece", "unk_token": spec.unknown_token or NO_UNKNOWN_TOKEN}
        model |= {"continuing_subword_prefix": options.prefix, "max_input_chars_per_word": options.max_word_length}
        decoder = {"type": "WordPiece", "prefix": options.prefix, "cleanup": options.decoding == "tidy"}
        return Components(
            [normalizer],
            [{"type": "BertPreTokenizer"}],
            model,
            None if options.decoding == "tokens" else decoder,
            self._offset_processors(spec),
        )


def _tidied(spellings: list[str]) -> list[str]:
    """Each by itself, as the reference does."""
    joined = "\ud800".join(spellings)  # a lone surrogate, which no token holds
    for old, new in _TIDYING.items():
        joined = joined.replace(old, new)
    return joined.split("\ud800") if spellings else []


def _spelt_out(counts: dict[str, int]) -> Iterator[str]:
    """Texts that hold each word so many times: the trainer takes no counts."""
    for word, count in counts.items():
        for done in range(0, count, 1000):
            yield f"{word} " * min(count - done, 1000)
