"""Distinct words laid end to end, as the trainers read them."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

GAP = 0x110000  # in place of a code point
MOST_CHARACTERS = 2**31 - 1


class Words(NamedTuple):
    text: str  # with any character in each gap
    codes: np.ndarray  # a GAP stands before and after each word
    weights: np.ndarray  # for each character, how often its word occurs


def lay_out(counts: Mapping[str, int]) -> Words:
    sizes = np.array([0, *map(len, counts)], np.int64) + 1
    if sizes.sum() > MOST_CHARACTERS:
        raise ValueError(f"The distinct words have over {MOST_CHARACTERS:,} characters. Fit on a part of the text.")
    text = " ".join(["", *counts, ""])
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4").astype(np.int32)
    codes[sizes.cumsum() - 1] = GAP
    return Words(text, codes, np.repeat(np.array([0, *counts.values()], np.int64), sizes))


def cut(counts: Mapping[str, int], length: int) -> Counter[str]:
    """The counts after cutting words into parts of this many characters."""
    parts: Counter[str] = Counter()
    for word, count in counts.items():
        for start in range(0, len(word), length):
            parts[word[start : start + length]] += count
    return parts


def group(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stable order of the keys, and whether each place in that order has a new key."""
    order = keys.argsort(kind="stable")
    keys, is_new = keys[order], np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_new[1:])
    return order, is_new
