"""Tables from single characters, and from runs of bases, to ids."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tokenpipe.tables import unicode

BASES = "ATCG"  # a k-mer's number has these as digits, the first base being the most significant
RNA_BASES = "AUCG"
OTHER = 4  # in place of a digit
SEPARATOR = 5
FUSED = 6  # a byte of an unknown character, if a run of those is one token
SKIPPED = 7  # whitespace, if that gives no token


class Alphabet(NamedTuple):
    of_code: np.ndarray  # paged
    of_byte: np.ndarray  # the shortcut for ASCII


def build_alphabet(ids: Mapping[str, int], unknown_id: int) -> Alphabet:
    """Of `ids`, only the single characters count."""
    values = np.full(unicode.CODE_POINTS, unknown_id, np.int32)
    singles = {ord(token): token_id for token, token_id in ids.items() if len(token) == 1}
    values[list(singles)] = list(singles.values())
    return Alphabet(unicode.paged(values), unicode.ascii_shortcuts(values))


class KmerTables(NamedTuple):
    digits: np.ndarray  # by a character's first byte
    ids: np.ndarray  # by a k-mer's number


def every_kmer(k: int, bases: str = BASES) -> list[str]:
    return list(map("".join, product(bases, repeat=k)))


def fusing(digits: np.ndarray, letters: str) -> np.ndarray:
    """The digits for a model that fuses all characters other than these `letters` of ASCII."""
    is_unknown = ~np.isin(np.arange(len(digits), dtype=np.int64), list(letters.encode()))
    digits = np.where((digits == OTHER) & is_unknown, FUSED, digits)
    return np.where(digits == SEPARATOR, SKIPPED, digits).astype(np.int8)


def build_kmers(
    ids: Mapping[str, int], unknown_id: int, k: int, fold_case: bool, alphabets: Sequence[str]
) -> KmerTables:
    """The bases of each of the `alphabets` are read, and the first spells the tokens."""
    digits = np.full(256, OTHER, np.int8)
    digits[list(b" \t\n\v\f\r")] = SEPARATOR
    for bases in [*alphabets, *map(str.lower, alphabets)] if fold_case else alphabets:
        digits[list(bases.encode())] = range(4)
    return KmerTables(digits, np.array([ids.get(kmer, unknown_id) for kmer in every_kmer(k, alphabets[0])], np.int32))
