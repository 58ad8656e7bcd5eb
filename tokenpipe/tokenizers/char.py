"""One token a code point."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenpipe.formats import components
from tokenpipe.formats.components import Components
from tokenpipe.ops.characters import Characters
from tokenpipe.ops.encoder import Encoder
from tokenpipe.ops.layout import Template
from tokenpipe.tables import charmaps
from tokenpipe.tables.alphabets import build_alphabet
from tokenpipe.tokenizers import fitting
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.vocab import VocabLike, as_vocab

BLANK = "▁"


@dataclass(frozen=True)
class CharOptions(Options):
    lowercase: bool = False


class CharTokenizer(Tokenizer):
    """Looks up each code point, and wraps a row in bos and eos. `blank_token` is CTC's blank.

    >>> tok = CharTokenizer.fit(["ba"])
    >>> tok(["ab"], spaces=1)["input_ids"].tolist()
    [[2, 6, 4, 6, 5, 6, 3]]
    >>> tok.decode([4, 4, 6, 4, 5], collapse=True)
    'aab'
    """

    family = "char"
    options_class = CharOptions

    def __init__(
        self, vocab: VocabLike, lowercase: bool = False, blank_token: str | None = BLANK, **options: Any
    ) -> None:
        vocab = as_vocab(vocab)
        if blank_token == BLANK and BLANK not in vocab:
            blank_token = None
        super().__init__(vocab, lowercase=lowercase, blank_token=blank_token, **options)

    @classmethod
    def fit(
        cls, texts: Iterable[str], min_freq: int = 1, specials: Sequence[str] = (), **options: Any
    ) -> "CharTokenizer":
        """`[pad] [unk] [bos] [eos]`, the characters sorted, what is missing of `▁ [cls] [sep] [mask]`, `specials`."""
        leading = {role: f"[{role}]" for role in ["pad", "unk", "bos", "eos"]}
        trailing = {"blank": BLANK} | {role: f"[{role}]" for role in ["cls", "sep", "mask"]}
        untrained = fitting.of_specials(cls, leading | trailing, specials, options)
        first = filter(None, (getattr(untrained, f"{role}_token") for role in leading))
        characters = sorted(fitting.count_characters(untrained, texts, min_freq))
        return fitting.trained(untrained, [*first, *characters, *untrained.vocab])

    def _build_encoder(self, spec: Spec) -> Encoder:
        model = Characters(build_alphabet(spec.ordinary_ids(), spec.unknown_id), len(spec.vocab))
        return spec.encoder(model, charmaps.lowercase() if spec.options.lowercase else None)

    def _build_template(self, spec: Spec) -> Template:
        return Template(spec.needed("bos", "cls"), spec.optional("sep", "eos"), spec.needed("eos", "sep"))

    def _components(self, spec: Spec) -> Components:
        normalizers = components.lowercase() if spec.options.lowercase else []
        split = components.find_all(components.EACH_CHARACTER)
        return Components(normalizers, [split], components.word_level(spec.unknown_token), components.FUSE)
