"""What the two families for DNA share: how a letter is read."""

from dataclasses import dataclass

from tokenpipe.stages.models.characters import Characters
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec

AMBIGUITY_CODES = "RYSWKMBDHVN"


@dataclass(frozen=True)
class LetterOptions(Options):
    fold_case: bool = True
    ambiguous: str | None = None


def letter_ids(spec: Spec) -> dict[str, int]:
    """The vocabulary's letters, and those that `ambiguous` and `fold_case` read as one of them."""
    ids = {token: token_id for token, token_id in spec.vocabulary.ordinary_ids().items() if len(token) == 1}
    ambiguous = spec.options.ambiguous
    if ambiguous in ids:
        ids = dict.fromkeys(AMBIGUITY_CODES, ids[ambiguous]) | ids
    elif ambiguous is not None and (ids or ambiguous != "N"):  # with k-mers alone, N is unknown like the rest
        raise ValueError(f'ambiguous must be a letter of the vocabulary, such as "N", not {ambiguous!r}.')
    if spec.options.fold_case:
        ids = {letter.swapcase(): ids[letter] for letter in ids if letter.isascii()} | ids
    return {letter: token_id for letter, token_id in ids.items() if letter not in spec.vocabulary.special_ids}


def letter_model(spec: Spec) -> Characters:
    aliases = dict(zip("acgt", "ACGT", strict=True)) if spec.options.fold_case else {}  # inside k-mers too
    aliases = {old: new for old, new in aliases.items() if old not in spec.vocab}
    aliases |= {old: new for old, i in letter_ids(spec).items() if (new := spec.vocab.lookup_token(i)) != old}
    return Characters(aliases)
