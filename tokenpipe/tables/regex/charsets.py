"""Sets of characters, as Oniguruma knows them. A set is an int with one bit for each code point.

tools/generate_regex_unicode.py writes the facts.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from tokenpipe.tables import unicode

EVERY = (1 << unicode.CODE_POINTS) - 1


def between(first: int, last: int) -> int:
    return (1 << min(last + 1, unicode.CODE_POINTS)) - (1 << min(first, unicode.CODE_POINTS))


def one_of(characters: str) -> int:
    return sum(1 << ord(char) for char in set(characters))


def is_named(name: str) -> bool:
    return name in unicode.facts("regex")["names"]


@cache
def named(name: str) -> int:
    """A property by its name in lower case, or a POSIX class such as `[:alpha:]`, or `\\w`."""
    return int.from_bytes(np.packbits(members(name), bitorder="little").tobytes(), "little")


def members(name: str) -> np.ndarray:
    """The same set, as a flag for each code point up to its last."""
    facts = unicode.facts("regex")
    runs = [int(length) for length in facts["sets"][facts["names"][name]].split()]
    return np.repeat(np.arange(len(runs), dtype=np.int64) % 2 == 1, runs)


@cache
def _cases() -> dict[str, str]:
    return {char: group for group in unicode.facts("regex")["cases"] for char in group}


def cases_of(char: str) -> str:
    """The characters that equal it when case is ignored."""
    return _cases().get(char, char)


def in_any_case(members: int) -> int:
    return members | one_of("".join(map(cases_of, among(members, "".join(_cases())))))


def long_folds() -> dict[str, str]:
    """The characters that equal several others when case is ignored, as ß does ss."""
    return unicode.facts("regex")["folds"]


def among(members: int, characters: str) -> list[str]:
    bits = members.to_bytes(unicode.CODE_POINTS // 8, "little")
    return [char for char in characters if bits[ord(char) >> 3] >> (ord(char) & 7) & 1]


def partition(sets: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Group the code points that no set tells apart. Returns the class of each, and for each class the sets it is in.

    Classes are numbered by their first code point, so those of ASCII come first.
    """
    edges = [_bit_positions(members ^ (members << 1)) for members in sets]
    bounds = np.unique(np.concatenate([[0, unicode.CODE_POINTS], *edges]))
    inside = np.zeros((len(bounds) - 1, len(sets)), bool)
    for number, own in enumerate(edges):
        inside[:, number] = np.searchsorted(own, bounds[:-1], "right") % 2
    numbers: dict[bytes, int] = {}
    classes = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in inside], np.int32)
    return np.repeat(classes, np.diff(bounds)), inside[np.unique(classes, return_index=True)[1]]


def _bit_positions(bits: int) -> np.ndarray:
    data = np.frombuffer(bits.to_bytes(bits.bit_length() // 8 + 1, "little"), np.uint8)
    used = np.flatnonzero(data)
    rows, columns = np.nonzero(np.unpackbits(data[used, None], axis=1, bitorder="little"))
    return used[rows] * 8 + columns
