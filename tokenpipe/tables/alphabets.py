"""Tables from single characters, and from runs of bases, to ids."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from tokenpipe.tables import unicode

BASES = "ATCG"  # a k-mer's number has these as digits, the first base being the most significant
OTHER = 4  # in place of a digit
SEPARATOR = 5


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


def every_kmer(k: int) -> list[str]:
    return list(map("".join, product(BASES, repeat=k)))


def build_kmers(ids: Mapping[str, int], unknown_id: int, k: int, fold_case: bool) -> KmerTables:
    digits = np.full(256, OTHER, np.int8)
    digits[list(b" \t\n\v\f\r")] = SEPARATOR
    for bases in [BASES, BASES.lower()] if fold_case else [BASES]:
        digits[list(bases.encode())] = range(4)
    return KmerTables(digits, np.array([ids.get(kmer, unknown_id) for kmer in every_kmer(k)], np.int32))
