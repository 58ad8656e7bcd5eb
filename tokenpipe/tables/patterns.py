"""The regular expressions that byte-level models split by, and the character classes that stand in for them."""

from functools import cache

import numpy as np

from tokenpipe.tables import unicode
from tokenpipe.tables.classes import RUN, SOLO, Classes, build_classes

_CL100K = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
EXPRESSIONS = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "cl100k": _CL100K % r"\p{N}{1,3}",
    "cl100k_single_digits": _CL100K % r"\p{N}",
}
# The most digits in a piece, which also tells the patterns apart: GPT-2's has no limit.
DIGITS = {"gpt2": 0, "cl100k": 3, "cl100k_single_digits": 1}

# Bits of a class. A letter has none.
LETTER = 0
NUMBER = 1
OTHER = 2
WHITE = 4
KIND = NUMBER | OTHER | WHITE
SPACE = 8  # U+0020, which is also WHITE
NEWLINE = 16  # \r and \n, likewise


@cache
def pattern_classes() -> Classes:
    values = np.full(unicode.CODE_POINTS, OTHER, np.int8)
    for name, kind in [("pattern_letter", LETTER), ("pattern_number", NUMBER), ("space", WHITE)]:
        values[unicode.members("tokenizers", name)] = kind
    values[ord(" ")] |= SPACE
    values[[ord("\r"), ord("\n")]] |= NEWLINE
    return build_classes(values)


@cache
def digit_classes(individual: bool) -> Classes:
    return build_classes(unicode.members("tokenizers", "digit").view(np.int8) * (SOLO if individual else RUN))
