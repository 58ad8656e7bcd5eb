"""A filter for the rows that may spell a special token at one of their ends, or the mask token anywhere.

It looks at the first two and the last two characters of a row, inside its spaces. A row that the filter passes has no
such token. The others need an exact look, which costs their whole batch the quick way, so they must be rare.
"""

from collections.abc import Iterable

import numpy as np

SLOTS = 1 << 16
OPENS, CLOSES, ALONE, SPACE = 1, 2, 4, 8  # the flags of a slot. The last two are for one character
# After the slots: the mask token's first unit, a later one, and the distance between them, in a string and in UTF-8.
MASK_IN_STRING, MASK_IN_BYTES, SIZE = SLOTS, SLOTS + 3, SLOTS + 6
_SPACES = [code for code in range(0x3001) if chr(code).isspace()]


def slot_of(first: int, second: int) -> int:
    """Two ASCII characters have a slot of their own, and so has one character below U+10000, after a 0."""
    return (first * 131 + second) & (SLOTS - 1)


def build_filter(tokens: Iterable[str], mask: str) -> np.ndarray:
    table = np.zeros(SIZE, np.int32)
    table[_SPACES] = SPACE
    for codes in ([*map(ord, token)] for token in tokens):
        if len(codes) == 1:
            table[slot_of(0, codes[0])] |= ALONE
        else:
            table[slot_of(*codes[:2])] |= OPENS
            table[slot_of(*codes[-2:])] |= CLOSES
    for place, units in [(MASK_IN_STRING, [*map(ord, mask or " ")]), (MASK_IN_BYTES, [*(mask or " ").encode()])]:
        distance = min(len(units) - 1, 1)
        table[place : place + 3] = units[0], units[distance], distance
    return table
