"""The regular expressions that byte-level models split by, and the character classes that stand in for them."""

from collections.abc import Callable
from functools import cache
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from tokenpipe.tables import unicode
from tokenpipe.tables.classes import RUN, SOLO, Classes, build_classes
from tokenpipe.tables.regex import charsets

_CL100K = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
EXPRESSIONS = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "cl100k": _CL100K % r"\p{N}{1,3}",
    "cl100k_single_digits": _CL100K % r"\p{N}",
}
# The most digits in a piece, which also tells the patterns apart: GPT-2's has no limit.
DIGITS = {"gpt2": 0, "cl100k": 3, "cl100k_single_digits": 1}


def _o200k(suffix: str, digits: str) -> str:
    prefix, upper, lower = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = f"{prefix}{upper}*{lower}+{suffix}|{prefix}{upper}+{lower}*{suffix}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"


O200K, TEKKEN = _o200k("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}"), _o200k("", r"\p{N}")
DEEPSEEK = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|"""
    "[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)

# Bits of a class. A letter has none.
LETTER = 0
NUMBER = 1
OTHER = 2
WHITE = 4
KIND = NUMBER | OTHER | WHITE
SPACE = 8  # U+0020, which is also WHITE
NEWLINE = 16  # \r and \n, likewise
# The patterns after cl100k's use the last two bits in other ways, and one more.
UPPER, LOWER, MARK = 8, 16, 64  # o200k. A letter without case has none
HAN, UNMATCHED, LATIN = 8, 16, 64  # DeepSeek: in its second pattern; in no set of its third; in [A-Za-z]

GPT2_RULES, CL100K_RULES, O200K_RULES, DEEPSEEK_RULES = range(4)


class Rules(NamedTuple):
    """What the CPU's kernel splits by."""

    classes: Classes
    family: int  # one of the four above
    most_digits: int
    has_contractions: int


@cache
def pattern_classes() -> Classes:
    values = np.full(unicode.CODE_POINTS, OTHER, np.int8)
    for name, kind in [("pattern_letter", LETTER), ("pattern_number", NUMBER), ("space", WHITE)]:
        values[unicode.members("tokenizers", name)] = kind
    values[ord(" ")] |= SPACE
    values[[ord("\r"), ord("\n")]] |= NEWLINE
    return build_classes(values)


@cache
def _o200k_classes() -> Classes:
    letters = {"l": LETTER, "lu": UPPER, "lt": UPPER, "ll": LOWER, "m": MARK}
    return build_classes(_by_property(OTHER, letters | {"n": NUMBER, "space": WHITE}))


@cache
def _deepseek_classes() -> Classes:
    values = _by_property(UNMATCHED, {"l": LETTER, "m": LETTER, "p": OTHER, "s": OTHER, "n": NUMBER, "space": WHITE})
    values[list(ascii_letters.encode())] = LATIN
    values[0x4E00:0x9FA6] |= HAN
    values[0x3040:0x3100] |= HAN
    return build_classes(values)


def _by_property(default: int, kinds: dict[str, int]) -> np.ndarray:
    values = np.full(unicode.CODE_POINTS, default, np.int8)
    for name, kind in kinds.items():
        values[charsets.members(name).nonzero()] = kind
    return values


# By the expressions of one split, or of several in a row.
FAST_PATTERNS: dict[tuple[str, ...], Callable[[], Rules]] = {
    (EXPRESSIONS["gpt2"],): lambda: Rules(pattern_classes(), GPT2_RULES, 0, 1),
    (EXPRESSIONS["cl100k"],): lambda: Rules(pattern_classes(), CL100K_RULES, 3, 1),
    (EXPRESSIONS["cl100k_single_digits"],): lambda: Rules(pattern_classes(), CL100K_RULES, 1, 1),
    (O200K,): lambda: Rules(_o200k_classes(), O200K_RULES, 3, 1),
    (TEKKEN,): lambda: Rules(_o200k_classes(), O200K_RULES, 1, 0),
    DEEPSEEK: lambda: Rules(_deepseek_classes(), DEEPSEEK_RULES, 3, 0),
}


@cache
def digit_classes(individual: bool) -> Classes:
    return build_classes(unicode.members("tokenizers", "digit").view(np.int8) * (SOLO if individual else RUN))
