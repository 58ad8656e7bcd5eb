"""What the two families for DNA and RNA share: how a letter is read."""

from dataclasses import dataclass
from itertools import islice

from tokenpipe.stages.models.characters import Characters
from tokenpipe.tokenizers.options import Options
from tokenpipe.tokenizers.spec import Spec

AMBIGUITY_CODES = "RYSWKMBDHVN"
ONLY_AMINO_ACIDS = "EFILPQ"
OTHER_OF = {"T": "U", "U": "T"}


@dataclass(frozen=True)
class LetterOptions(Options):
    fold_case: bool = True
    ambiguous: str | None = None
    rna: bool | None = None  # U and T are one base, whichever the vocabulary has. By default, if it has only one


def t_or_u(spec: Spec) -> str | None:
    """Which of the two a vocabulary of nucleotides has. None for both, for neither, and for amino acids."""
    if any(letter in spec.vocab for letter in ONLY_AMINO_ACIDS):
        return None
    tokens = [token.upper() for token in islice(spec.vocabulary.model_ids, 1 << 13)]  # k-mers may be millions
    found = [base for base in "TU" if any(base in token and not token.strip("ACGTUN") for token in tokens)]
    return found[0] if len(found) == 1 else None


def synonyms(spec: Spec) -> dict[str, str]:
    """U read as T, or T as U."""
    own = None if spec.options.rna is False else t_or_u(spec)
    if own is None and spec.options.rna:
        raise ValueError("rna=True needs a vocabulary of nucleotides with either U or T. Leave it out.")
    return {} if own is None else {OTHER_OF[own]: own}


def letter_ids(spec: Spec) -> dict[str, int]:
    """The vocabulary's letters, and those that `rna`, `ambiguous` and `fold_case` read as one of them."""
    ids = {token: token_id for token, token_id in spec.vocabulary.ordinary_ids().items() if len(token) == 1}
    for old, new in synonyms(spec).items():
        ids |= {case(old): ids[case(new)] for case in [str.upper, str.lower] if case(new) in ids}
    ambiguous = spec.options.ambiguous
    if ambiguous in ids:
        ids = dict.fromkeys(AMBIGUITY_CODES, ids[ambiguous]) | ids
    elif ambiguous is not None and (ids or ambiguous != "N"):  # with k-mers alone, N is unknown like the rest
        raise ValueError(f'ambiguous must be a letter of the vocabulary, such as "N", not {ambiguous!r}.')
    if spec.options.fold_case:
        ids = {letter.swapcase(): ids[letter] for letter in ids if letter.isascii()} | ids
    return {letter: token_id for letter, token_id in ids.items() if letter not in spec.vocabulary.special_ids}


def letter_model(spec: Spec) -> Characters:
    aliases = synonyms(spec)  # these hold inside k-mers too
    if spec.options.fold_case:
        aliases = {base.lower(): aliases.get(base, base) for base in [*"ACG", t_or_u(spec) or "T", *aliases]} | aliases
    aliases = {old: new for old, new in aliases.items() if old not in spec.vocab}
    aliases |= {old: new for old, i in letter_ids(spec).items() if (new := spec.vocab.lookup_token(i)) != old}
    return Characters(aliases)
