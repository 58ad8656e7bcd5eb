"""One token a code point."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, ClassVar

from tokenpipe.stages.decoders.steps import Fuse, ReplaceDecoder
from tokenpipe.stages.models.characters import Characters
from tokenpipe.stages.normalizers.character_map import PythonLowercase
from tokenpipe.stages.pipeline import Steps
from tokenpipe.tokenizers.base import Tokenizer
from tokenpipe.tokenizers.options import GUESS, Options
from tokenpipe.tokenizers.spec import Spec
from tokenpipe.tokenizers.templates import wrapping
from tokenpipe.tokenizers.trainers import fitting
from tokenpipe.vocab import Vocab, VocabLike, as_vocab

BLANK = "▁"


@dataclass(frozen=True)
class CharOptions(Options):
    replaced_by: ClassVar = {"normalizer": ["lowercase"]}

    lowercase: bool = False
    word_delimiter: str | None = None  # the token that stands for a space
    match_case: bool | None = None  # read a letter that the vocabulary lacks in its other case

    def steps(self, spec: Spec) -> Steps:
        template = wrapping(spec.needed("bos", "cls"), spec.optional("sep", "eos"), spec.needed("eos", "sep"))
        normalizers, delimiter = [PythonLowercase()] * self.lowercase, self.word_delimiter
        if delimiter is None:
            return Steps(Characters(self._other_cases(spec)), normalizers, decoders=[Fuse()], template=template)
        spec.id_of(delimiter, "word_delimiter")
        if len(delimiter) != 1 or delimiter in spec.vocabulary.special_ids:
            raise ValueError(f'word_delimiter must be one character, such as "|", and no special token: {delimiter!r}.')
        decoders = [ReplaceDecoder({"String": delimiter}, " "), Fuse()]
        model = Characters(self._other_cases(spec) | {" ": delimiter})
        return Steps(model, normalizers, decoders=decoders, collapses_as_speech=True, template=template)

    def _other_cases(self, spec: Spec) -> dict[str, str]:
        """By default for a vocabulary that has one case only, and is for speech or has all the capitals."""
        letters = [token for token in spec.vocabulary.ordinary_ids() if len(token) == 1]
        matches = self.match_case
        if matches is None:
            has_one_case = any(map(str.islower, set(letters) - {"ß"})) != any(map(str.isupper, letters))
            matches = has_one_case and (self.word_delimiter is not None or set(ascii_uppercase) <= set(letters))
        others = {letter.swapcase(): letter for letter in letters} if matches else {}
        return {other: letter for other, letter in others.items() if len(other) == 1 and other not in spec.vocab}


def _is_for_speech(vocab: Vocab) -> bool:
    """As wav2vec2's is: letters, and `|` in the place of the space."""
    signs = {token for token in vocab if len(token) == 1 and not token.isalpha()}
    return "|" in signs and signs <= set("|'-.,?!")


class CharTokenizer(Tokenizer):
    """Looks up each code point, and wraps a row in bos and eos. `blank_token` is CTC's blank.

    `word_delimiter` is the token that stands for a space. By default it is `|` in the vocabulary of a speech model.

    >>> tok = CharTokenizer.fit(["ba"])
    >>> tok(["ab"], spaces=1)["input_ids"].tolist()
    [[2, 6, 4, 6, 5, 6, 3]]
    >>> tok.decode([4, 4, 6, 4, 5], collapse=True)
    'aab'
    """

    family = "char"
    options_class = CharOptions

    def __init__(
        self,
        vocab: VocabLike,
        lowercase: bool = False,
        blank_token: str | None = BLANK,
        *,
        word_delimiter: str | None = GUESS,
        **options: Any,
    ) -> None:
        vocab = as_vocab(vocab)
        if blank_token == BLANK and BLANK not in vocab:
            blank_token = None
        if word_delimiter is GUESS:
            has_own_steps = options.get("normalizer") is not None or options.get("pre_tokenizer") is not None
            is_special = "|" in fitting.with_named_tokens([], options | {"blank_token": blank_token})
            word_delimiter = "|" if _is_for_speech(vocab) and not (has_own_steps or is_special) else None
        super().__init__(vocab, lowercase=lowercase, blank_token=blank_token, word_delimiter=word_delimiter, **options)

    @classmethod
    def fit(
        cls, texts: Iterable[str], min_freq: int = 1, specials: Sequence[str] = (), **options: Any
    ) -> "CharTokenizer":
        """`[pad] [unk] [bos] [eos]`, the characters sorted, what is missing of `▁ [cls] [sep] [mask]`, `specials`."""
        leading = {role: f"[{role}]" for role in ["pad", "unk", "bos", "eos"]}
        trailing = {"blank": BLANK} | {role: f"[{role}]" for role in ["cls", "sep", "mask"]}
        delimiter = options.pop("word_delimiter", None)  # it is not in the vocabulary yet
        untrained = fitting.of_specials(cls, leading | trailing, specials, options)
        first = filter(None, (getattr(untrained, f"{role}_token") for role in leading))
        characters = set(fitting.count_characters(untrained, texts, min_freq))
        if isinstance(delimiter, str):
            characters = characters - {" "} | {delimiter}
        return fitting.trained(untrained, [*first, *sorted(characters), *untrained.vocab], word_delimiter=delimiter)
