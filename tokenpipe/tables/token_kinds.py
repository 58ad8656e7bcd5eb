"""What an id is to a masked language model: special, or a part of a longer word."""

import numpy as np

SPECIAL = 1
JOINS_PREVIOUS = 2
JOINS_NEXT = 4

_IN_WORD = np.array([byte >= 0x80 or chr(byte).isalnum() for byte in range(256)])


def build_kinds(pool: np.ndarray, offsets: np.ndarray, special: np.ndarray) -> np.ndarray:
    """From the bytes that spell each token inside a text. Two are of one word where they meet letter to letter."""
    in_word = _IN_WORD[np.append(pool, 0)]
    joins = JOINS_PREVIOUS * in_word[offsets[:-1]] + JOINS_NEXT * in_word[offsets[1:] - 1]
    return np.where(special, SPECIAL, joins).astype(np.int8)
