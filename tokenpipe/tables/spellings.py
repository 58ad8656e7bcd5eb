"""A filter for the rows that may spell a special token at one of their ends, or the mask token anywhere.

It looks at the first two and the last two units of a row, which are code points in a string and bytes in UTF-8. So each
spelling is entered in both forms. A row that the filter passes has no such token. The others need an exact look.
"""

from collections.abc import Iterable

import numpy as np

SLOTS = 1 << 16
OPENS, CLOSES, ALONE = 1, 2, 4  # the flags of a slot. ALONE is for an end's one outermost unit
# After the slots: the mask token's first unit, a later one, and the distance between them, in each of the two forms.
MASK_IN_STRING, MASK_IN_BYTES, SIZE = SLOTS, SLOTS + 3, SLOTS + 6
# The kernel skips ASCII spaces, and leaves these to the exact look.
_WIDE_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def slot_of(first: int, second: int) -> int:
    """Two ASCII characters have a slot of their own."""
    return (first & 127 | (first > 127) << 7) << 8 | second & 127 | (second > 127) << 7


def build_filter(tokens: Iterable[str], mask: str) -> np.ndarray:
    table = np.zeros(SIZE, np.int32)
    for token in [*tokens, *_WIDE_SPACES]:
        for units in _forms(token):
            if len(units) == 1:
                table[slot_of(0, units[0])] |= ALONE
            else:
                table[slot_of(*units[:2])] |= OPENS
                table[slot_of(*units[-2:])] |= CLOSES
    for place, units in zip([MASK_IN_STRING, MASK_IN_BYTES], _forms(mask or " "), strict=True):
        distance = min(len(units) - 1, 1)
        table[place : place + 3] = units[0], units[distance], distance
    return table


def _forms(token: str) -> list[list[int]]:
    return [list(map(ord, token)), list(token.encode())]
