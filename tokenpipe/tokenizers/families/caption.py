"""Words and stops from a small closed vocabulary."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokenpipe.stages.models.word_level import WordLevel
from tokenpipe.stages.normalizers.character_map import PythonLowercase
from tokenpipe.stages.pipeline import Steps
from tokenpipe.stages.pre_tokenizers.classes import SplitWords
from tokenpipe.stages.vocabulary import AddedToken
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.trainers import fitting


@dataclass(frozen=True)
class CaptionOptions(Options):
    parse_special_tokens: bool = True

    def steps(self, spec: Spec) -> Steps:
        return Steps(WordLevel(), [PythonLowercase()], [SplitWords("caption")], word_normalizers=[PythonLowercase()])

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
