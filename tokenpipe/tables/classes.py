"""Character classes, which say where the pieces of a text begin and end."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tokenpipe.tables import unicode

WORD = 0  # a run of these is one piece
GAP = 1  # between pieces
SOLO = 2  # a piece by itself
RUN = 3  # like WORD, but apart from it


class Classes(NamedTuple):
    of_code: np.ndarray  # paged
    of_byte: np.ndarray  # the shortcut: ASCII's classes, 0 where that is sure, else DECODE


def build_classes(values: np.ndarray) -> Classes:
    """Tables for a class per code point."""
    of_byte = unicode.ascii_shortcuts(values)
    of_byte[0x80:0xC0] = 0
    # Most scripts are all of class 0, and their first byte is enough to tell.
    for first, last, bits in [(0xC2, 0xDF, 6), (0xE0, 0xEF, 12), (0xF0, 0xF4, 18)]:
        for byte in range(first, last + 1):
            start = (byte - (first & 0xF0)) << bits
            if not values[start : start + (1 << bits)].any():
                of_byte[byte] = 0
    return Classes(unicode.paged(values), of_byte)


def _classes(gaps: np.ndarray, more_gaps: str = "", solos: str = "") -> Classes:
    values = gaps.astype(np.int8) * GAP
    values[[ord(char) for char in more_gaps]] = GAP
    values[[ord(char) for char in solos]] = SOLO
    return build_classes(values)


@cache
def whitespace() -> Classes:
    return _classes(unicode.members("python", "space"))


@cache
def basic_english() -> Classes:
    return _classes(unicode.members("python", "space"), more_gaps=";:", solos="'.,()!?")


@cache
def caption() -> Classes:
    return _classes(~unicode.members("python", "word"), solos=".,")


@cache
def bert() -> Classes:
    space, punctuation = (unicode.members("tokenizers", name).view(np.int8) for name in ["space", "punctuation"])
    return build_classes(space * GAP + punctuation * SOLO)


@cache
def between_spaces(apart_from_words: bool) -> Classes:
    """In the terms of `tokenizers`. `apart_from_words` also splits between word characters and others."""
    space, word = (unicode.members("tokenizers", name) for name in ["space", "word"])
    return build_classes(np.where(space, GAP, (~word & apart_from_words) * RUN).astype(np.int8))


def between(delimiter: str) -> Classes:
    return _classes(np.zeros(unicode.CODE_POINTS, bool), more_gaps=delimiter)


@cache
def scripts() -> np.ndarray:
    """Paged: a number below 256 for each script. Kana count as Han, and the space and unassigned code points have 0."""
    return unicode.paged(unicode.numbers("steps", "script"))
