"""One token a code point."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tokenpipe.stages.decoders.steps import Fuse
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


@dataclass(frozen=True)
class CharOptions(Options):
    replaced_by: ClassVar = {"normalizer": ["lowercase"]}

    lowercase: bool = False

    def steps(self, spec: Spec) -> Steps:
        template = wrapping(spec.needed("bos", "cls"), spec.optional("sep", "eos"), spec.needed("eos", "sep"))
        return Steps(Characters(), [PythonLowercase()] * self.lowercase, decoders=[Fuse()], template=template)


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
