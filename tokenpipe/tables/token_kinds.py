"""What an id is to a masked language model: special, or a part of a longer word."""

from functools import cache

import numpy as np

from tokenpipe.tables import unicode

SPECIAL = 1
JOINS_PREVIOUS = 2
JOINS_NEXT = 4

_IN_WORD = np.array([byte >= 0x80 or chr(byte).isalnum() for byte in range(256)], bool)
_DASHES_AND_QUOTES = b"\xe2\x80"  # how U+2000 to U+203F begin. Byte-level BPE often ends a token there


def build_kinds(pool: np.ndarray, offsets: np.ndarray, special: np.ndarray) -> np.ndarray:
    """From the bytes that spell each token inside a text. Two are of one word where they meet letter to letter."""
    pool, starts, ends = np.append(pool, 0), offsets[:-1], offsets[1:]
    opens, closes = _IN_WORD[pool[starts]], _IN_WORD[pool[ends - 1]]
    beyond_ascii = (pool[starts] >= 0x80) | (pool[ends - 1] >= 0x80)
    for size in [2, 3, 4]:
        at = np.flatnonzero(beyond_ascii & (ends - starts >= size))
        if len(at):
            heads, tails = _numbers(pool, starts[at], size), _numbers(pool, ends[at] - size, size)
            opens[at] &= ~np.isin(heads, [*_separators(), int.from_bytes(_DASHES_AND_QUOTES, "big")])
            closes[at] &= ~np.isin(tails, _separators())
    return np.where(special, SPECIAL, JOINS_PREVIOUS * opens + JOINS_NEXT * closes).astype(np.int8)


def _numbers(pool: np.ndarray, starts: np.ndarray, size: int) -> np.ndarray:
    """The bytes from each start, as one big-endian number."""
    places = np.arange(size, dtype=np.int64)
    return pool[starts[:, None] + places].astype(np.int64) @ 256 ** places[::-1]


@cache
def _separators() -> list[int]:
    """The UTF-8 of punctuation and spaces beyond ASCII, as such numbers."""
    codes = np.flatnonzero(unicode.members("tokenizers", "punctuation") | unicode.members("tokenizers", "space"))
    return [int.from_bytes(chr(code).encode(), "big") for code in codes[codes >= 0x80]]
