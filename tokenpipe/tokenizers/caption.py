"""Words and stops from a small closed vocabulary."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenpipe.formats import components
from tokenpipe.formats.components import Components
from tokenpipe.ops.encoder import Encoder
from tokenpipe.ops.words import Words
from tokenpipe.tables import charmaps, classes
from tokenpipe.tokenizers import fitting
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.options import AddedToken, Options
from tokenpipe.tokenizers.spec import Spec


@dataclass(frozen=True)
class CaptionOptions(Options):
    parse_special_tokens: bool = True

    def special(self, token: str) -> AddedToken:
        """In any case, but "unk" not in "trunk"."""
        return AddedToken(token, normalized=True, single_word=token.isalnum())


class CaptionTokenizer(Tokenizer):
    r"""Lower-cases a text and keeps its runs of `\w`, each `.` and `,`, and special tokens in any case.

    >>> tok = CaptionTokenizer.fit(["It's 3.5, or so"])
    >>> tok.tokenize("It's 3.5, [mask]!")
    ['it', 's', '3', '.', '5', ',', '[MASK]']
    """

    family = "caption"
    options_class = CaptionOptions

    @classmethod
    def fit(
        cls, texts: Iterable[str], min_freq: int = 1, specials: Sequence[str] = (), **options: Any
    ) -> "CaptionTokenizer":
        """`[PAD]`, `[MASK]`, the `specials`, then the tokens sorted. There is no unknown token."""
        untrained = fitting.of_specials(cls, {"pad": "[PAD]", "mask": "[MASK]"}, specials, options)
        return fitting.trained(untrained, [*untrained.vocab, *sorted(fitting.count_pieces(untrained, texts, min_freq))])

    def _joiner(self, spec: Spec) -> str:
        return " "

    def _build_encoder(self, spec: Spec) -> Encoder:
        return spec.encoder(Words(classes.caption(), spec.lexicon, spec.unknown_id), charmaps.lowercase())

    def _build_presplit_encoder(self, spec: Spec) -> Encoder:
        return spec.encoder(Words(classes.unsplit(), spec.lexicon, spec.unknown_id), charmaps.lowercase())

    def _components(self, spec: Spec) -> Components:
        # Special tokens in another case get their own spelling back, and are then looked up like any word.
        parsed = spec.special_ids if spec.options.parse_special_tokens else {}
        specials = sorted((token for token in parsed if not token.isalnum()), key=len, reverse=True)
        normalizers = components.lowercase() + components.replace_all({token.lower(): token for token in specials})
        split = components.split_by(classes.caption(), specials)
        return Components(normalizers, [split], components.word_level(spec.unknown_token))
