"""Strings that are matched wherever they stand in a text, such as added tokens."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tokenpipe.tables import unicode
from tokenpipe.tables.doubling import Doubling, build_doubling
from tokenpipe.tables.lexicon import build_lexicon
from tokenpipe.tables.prefixes import Prefixes, build_prefixes

# A literal's flags, named as in `tokenizers`.
LSTRIP = 1  # it takes the whitespace before it
RSTRIP = 2  # it takes the whitespace after it
SINGLE_WORD = 4  # it does not count next to a word character

# What a neighbouring character can be.
SPACE = 1
WORD = 2


class Literal(NamedTuple):
    text: str
    id: int  # NO_TOKEN if it only separates its neighbours
    flags: int = 0


class LiteralSet(NamedTuple):
    prefixes: Prefixes  # text -> the literal's number
    doubling: Doubling  # the same, for a search that long literals do not slow down
    ids: np.ndarray  # by number
    flags: np.ndarray
    opens: np.ndarray  # over bytes: 1 where a literal begins with it
    neighbours: np.ndarray  # paged: SPACE or WORD; empty if no literal has flags


def build_literals(literals: Sequence[Literal]) -> LiteralSet:
    numbers = {literal.text.encode(): number for number, literal in enumerate(literals) if literal.text}
    opens = np.zeros(256, np.int8)
    opens[[text[0] for text in numbers]] = 1
    flags = np.array([literal.flags for literal in literals], np.int32)
    return LiteralSet(
        prefixes=build_prefixes(build_lexicon(numbers)),
        doubling=build_doubling(numbers),
        ids=np.array([literal.id for literal in literals], np.int32),
        flags=flags,
        opens=opens,
        neighbours=neighbours() if flags.any() else np.zeros(0, np.int32),
    )


@cache
def neighbours() -> np.ndarray:
    space, word = (unicode.members("tokenizers", name).view(np.int8) for name in ["space", "word"])
    return unicode.paged(space * SPACE + word * WORD)
