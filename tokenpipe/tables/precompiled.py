"""SentencePiece's `precompiled_charsmap`: rules that replace short strings.

It holds the size of a trie, the trie, and the replacements, each ended by a zero. The trie is a double array: from a
unit, a byte leads to the unit `base ^ byte` if that has the byte as its label. Keys share their ends as well as their
beginnings, so the usual 225,000 rules take 45,000 units. We keep that form, and only unpack the units' fields.
"""

import base64
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tokenpipe.tables import unicode
from tokenpipe.tables.classes import Classes, build_classes

# A character's class says where to look for a match. Letters open many keys, but seldom match: the accent tells.
OPENS = 1  # here
FOLLOWS = 2  # at the character before
LONGEST_KEY = 255  # bytes
SHORT_CLUSTER = 5  # bytes in a grapheme cluster that `tokenizers` still looks up whole


class Rules(NamedTuple):
    classes: Classes
    labels: np.ndarray  # by unit; -1 where no byte leads to it. The first unit is the root
    bases: np.ndarray
    starts: np.ndarray  # of the replacement in the pool, or -1 where no key ends
    sizes: np.ndarray  # of the replacement
    pool: np.ndarray
    longest: int  # bytes in the longest key
    growth: int  # no text grows by more than this factor


@lru_cache(maxsize=4)
def read_rules(charsmap: str, symbols: Sequence[str] = ()) -> Rules:
    """From base64. `symbols` are further strings that the classes have to point out."""
    try:
        units, pool = _parts(base64.b64decode(charsmap, validate=True))
        labels, bases, starts = _unpack(units)
        longest, growth, sizes = _measure(labels, bases, starts, pool)
        classes = _classes(labels, bases, starts)
    except (ValueError, IndexError) as error:
        raise ValueError(f"precompiled_charsmap is not SentencePiece's table of rules in base64: {error}") from None
    classes[[ord(symbol[0]) for symbol in symbols]] |= OPENS
    labels, bases, starts, sizes = (table.astype(np.int32) for table in [labels, bases, starts, sizes])
    return Rules(build_classes(classes), labels, bases, starts, sizes, pool.copy(), longest, growth)


def bytes_in_keys(rules: Rules) -> set[int]:
    """Only the units that the root leads to count: the others hold any label."""
    parents = np.where(rules.labels > 0, np.arange(len(rules.labels), dtype=np.int64) ^ rules.labels, -1)
    found, level = set(), np.zeros(1, np.int64)
    for _ in range(rules.longest):
        level = np.flatnonzero(np.isin(parents, rules.bases[level]))
        found.update(rules.labels[level].tolist())
    return found


def _parts(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    size = int.from_bytes(data[:4], "little")
    if not 4 <= size <= len(data) - 4:
        raise ValueError("its trie is empty or cut short.")
    data[4 + size :].decode()
    units = np.frombuffer(data, "<u4", size // 4, 4).astype(np.int64)
    return np.pad(units, (0, -len(units) % 256)), np.frombuffer(data[4 + size :] + b"\0", np.uint8)


def _unpack(units: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    is_value = units >> 31 == 1
    labels = np.where(is_value | (units & 255 == 0), -1, units & 255)
    bases = np.arange(len(units), dtype=np.int64) ^ ((units >> 10) << ((units >> 6) & 8))
    labels[bases >= len(units)] = -1
    bases[bases >= len(units)] = 0
    return labels, bases, np.where((labels > 0) & (units & 256 != 0), units[bases] & 0x7FFFFFFF, -1)


def _measure(
    labels: np.ndarray, bases: np.ndarray, starts: np.ndarray, pool: np.ndarray
) -> tuple[int, int, np.ndarray]:
    """The longest key, the growth, and the size of each replacement."""
    ends, sizes = np.flatnonzero(pool == 0), np.zeros_like(starts)
    parents = np.where(labels > 0, np.arange(len(labels), dtype=np.int64) ^ labels, -1)
    level, growth = np.zeros(1, np.int64), 1
    for depth in range(1, LONGEST_KEY + 2):
        level = np.flatnonzero(np.isin(parents, bases[level]))
        if not len(level):
            return depth - 1, growth, sizes
        keys = level[starts[level] >= 0]
        if (pool[starts[keys]] & 0xC0 == 0x80).any():
            raise ValueError("a replacement begins inside a character.")
        sizes[keys] = ends[np.searchsorted(ends, starts[keys])] - starts[keys]
        growth = max(growth, -(-int(sizes[keys].max(initial=0)) // depth))
    raise ValueError(f"it has a key of more than {LONGEST_KEY} bytes.")


def _classes(labels: np.ndarray, bases: np.ndarray, starts: np.ndarray) -> np.ndarray:
    classes = np.zeros(unicode.CODE_POINTS, np.int8)
    codes, units = _characters_after(bases[:1], labels, bases)
    classes[codes[starts[units] >= 0]] = OPENS
    classes[_characters_after(np.unique(bases[units]), labels, bases)[0]] |= FOLLOWS
    return classes


def _characters_after(nodes: np.ndarray, labels: np.ndarray, bases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The characters that lead on from any of these bases, and the unit that each leads to."""
    found = []
    for size, (low, high) in enumerate([(0x00, 0x80), (0xC0, 0xE0), (0xE0, 0xF0), (0xF0, 0xF8)], 1):
        codes, places = np.zeros_like(nodes), nodes
        for choices in [np.arange(low, high, dtype=np.int64), *[np.arange(0x80, 0xC0, dtype=np.int64)] * (size - 1)]:
            rows, columns = np.nonzero(labels[places[:, None] ^ choices] == choices)
            codes, units = codes[rows] * 64 + columns, places[rows] ^ choices[columns]
            places = bases[units]
        found.append([codes, units])
    codes, units = np.concatenate(found, axis=1)
    return codes, units
