"""Maps from a character to zero or more characters: all that normalising a text takes."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from tokenpipe.ragged import join_bytes
from tokenpipe.tables import unicode

LONGEST_REPLACEMENT = 16  # bytes; a kernel copies this many at once
SIZE_BITS = 5
CASED = 1
CASE_IGNORABLE = 2
CAPITAL_SIGMA = 0x3A3
# The pool opens with the final sigma, so that this entry names it.
FINAL_SIGMA = 2


class CharMap(NamedTuple):
    entries: np.ndarray  # paged: 0 for "unchanged", else position in the pool << SIZE_BITS | size
    pool: np.ndarray  # the replacements, in UTF-8
    of_byte: np.ndarray  # the shortcut: what an ASCII byte becomes if that is one byte, else DECODE
    casing: np.ndarray  # paged: CASED or CASE_IGNORABLE, for `str.lower`'s rule on a final sigma; or empty
    growth: int  # no text grows by more than this factor


def build_charmap(replacements: Mapping[str, str], final_sigma: bool = False) -> CharMap:
    pool, offsets = join_bytes(["ς".encode(), *map(str.encode, replacements.values())])
    starts, sizes = offsets[1:-1], np.diff(offsets)[1:]
    assert sizes.max() <= LONGEST_REPLACEMENT
    codes = np.fromiter(map(ord, replacements), np.int64)
    entries = np.zeros(unicode.CODE_POINTS, np.int32)
    entries[codes] = starts << SIZE_BITS | sizes

    ascii_results = [replacements.get(chr(code), chr(code)) for code in range(128)]
    single = np.array([ord(result) if len(result) == 1 else 128 for result in ascii_results])
    old_sizes = 1 + np.searchsorted([0x80, 0x800, 0x10000], codes, side="right")
    return CharMap(
        entries=unicode.paged(entries),
        pool=np.pad(pool, (0, LONGEST_REPLACEMENT)),
        of_byte=unicode.ascii_shortcuts(single),
        casing=_casing() if final_sigma else np.zeros(0, np.int32),
        growth=max(1, int(np.ceil(sizes / old_sizes).max())),
    )


def _casing() -> np.ndarray:
    cased, ignorable = (unicode.members("python", name).view(np.int8) for name in ["cased", "case_ignorable"])
    return unicode.paged(cased * CASED + ignorable * CASE_IGNORABLE)


@cache
def lowercase(without: str = "") -> CharMap:
    """`str.lower`, which then drops the characters in `without`."""
    return build_charmap(unicode.mapping("python", "lower") | dict.fromkeys(without, ""), final_sigma=True)
