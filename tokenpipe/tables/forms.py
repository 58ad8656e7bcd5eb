"""The tables of Unicode's four normal forms, as `tokenizers` knows them."""

import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from tokenpipe.tables import unicode
from tokenpipe.tables.classes import Classes, build_classes

# A character's class. One of class 0 is left as it is, and nothing before it depends on it or on what follows.
RANK = 63  # the order of its combining class, or 0 for a starter
MAY_CHANGE = 64  # it decomposes for good, or may compose with a character before it
COUNT_BITS = 5
COLUMN_BITS = 7
MOST_COMPOSED = 4  # characters that make up one


class Form(NamedTuple):
    classes: Classes
    decompositions: np.ndarray  # paged: position in `parts` << COUNT_BITS | how many, or 0
    parts: np.ndarray  # code points
    pairs: np.ndarray  # paged: its row of `composites` as a first character, and its column as a second
    composites: np.ndarray  # by row << COLUMN_BITS | column: what two make together, or 0. Empty for NFD and NFKD
    growth: int  # no text grows by more than this factor


@cache
def build_form(compatible: bool, composes: bool) -> Form:
    hangul = {char: unicodedata.normalize("NFD", char) for char in map(chr, range(0xAC00, 0xD7A4))}
    canonical = unicode.mapping("steps", "canonical") | hangul
    more = unicode.mapping("steps", "compatible") if compatible else {}
    decomposed = canonical | more
    codes, counts = _codes(decomposed), np.fromiter(map(len, decomposed.values()), np.int64)
    decompositions = np.zeros(unicode.CODE_POINTS, np.int32)
    decompositions[codes] = ((counts.cumsum() - counts) << COUNT_BITS) | counts

    pairs = np.zeros(unicode.CODE_POINTS, np.int32)
    if composes:
        may_change = unicode.members("steps", "not_composed")
        firsts, seconds, results = _compositions({c: parts for c, parts in canonical.items() if not may_change[ord(c)]})
        may_change[seconds] = may_change[_codes(more)] = True
        rows, columns = (np.unique(side, return_inverse=True)[1] + 1 for side in [firsts, seconds])
        pairs[firsts] = rows << COLUMN_BITS
        pairs[seconds] |= columns
        composites = np.zeros((rows.max() + 1) << COLUMN_BITS, np.int32)
        composites[(rows << COLUMN_BITS) | columns] = results
    else:
        may_change, composites = decompositions != 0, np.zeros(0, np.int32)
    return Form(
        classes=build_classes((unicode.numbers("steps", "combining_rank") + may_change * MAY_CHANGE).astype(np.int8)),
        decompositions=unicode.paged(decompositions),
        parts=_codes(decomposed.values()),
        pairs=unicode.paged(pairs),
        composites=composites,
        growth=11 if compatible else 3,  # of U+FDFA, and of U+0390
    )


def _compositions(composed: dict[str, str]) -> tuple[np.ndarray, ...]:
    """A character is made of the last part of its decomposition, and of what all the others make."""
    made_of = {parts: char for char, parts in composed.items()}
    firsts = (made_of.get(parts[:-1], parts[0]) for parts in made_of)
    return _codes(firsts), _codes(parts[-1] for parts in made_of), _codes(made_of.values())


def _codes(strings: Iterable[str]) -> np.ndarray:
    return unicode.code_points(list(strings))[0].copy()
