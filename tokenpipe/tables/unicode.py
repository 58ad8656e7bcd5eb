"""The shipped Unicode facts, and the compact form of a table over all code points.

`source` is "python" (`str` and `re` at Unicode 15.1) or "tokenizers" (that library at 0.23).
tools/generate_unicode.py writes both. "steps" has what only a few steps of `tokenizers` need, from
tools/generate_step_unicode.py.
"""

import json
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

CODE_POINTS = 0x110000
PAGE = 256
# In a table over bytes: the byte alone does not settle the matter, so decode its character.
DECODE = -128


@cache
def facts(source: str) -> dict[str, Any]:
    return json.loads(files(__package__).joinpath(f"unicode_{source}.json").read_bytes())


def members(source: str, name: str) -> np.ndarray:
    """For every code point, whether it is in the named set."""
    runs = np.diff([0, *facts(source)[name], CODE_POINTS])
    return np.repeat(np.arange(len(runs), dtype=np.int64) % 2 == 1, runs)


def numbers(source: str, name: str) -> np.ndarray:
    """For every code point, its value of the named property."""
    values, lengths = facts(source)[name]
    return np.repeat(np.array(values, np.int32), lengths)


def mapping(source: str, name: str) -> dict[str, str]:
    """The characters that the named conversion changes, with what they become."""
    return dict(facts(source)[name])


def code_points(strings: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The characters of all the strings, and the offsets of each string's."""
    sizes = np.fromiter(map(len, strings), np.int64, len(strings))
    return np.frombuffer("".join(strings).encode("utf-32-le"), "<i4"), np.pad(sizes.cumsum(), (1, 0))


def one_of(members: np.ndarray) -> str:
    """A regular expression for the code points that are set, as ranges. It is empty if there are none."""
    members = members.copy()
    members[0xD800:0xE000] = False
    bounds = np.flatnonzero(np.diff(members, prepend=False, append=False)).reshape(-1, 2)
    ranges = "".join(rf"\x{{{start:x}}}-\x{{{end - 1:x}}}" for start, end in bounds)
    return ranges and f"[{ranges}]"


def paged(values: np.ndarray) -> np.ndarray:
    """Shrink a value per code point to one array, read as `table[table[code >> 8] + (code & 255)]`.

    The array opens with the position of each page of 256 values. Equal pages are stored once.
    """
    pages = [page.tobytes() for page in values.reshape(-1, PAGE)]
    positions = {page: len(pages) + PAGE * number for number, page in enumerate(dict.fromkeys(pages))}
    index = [positions[page] for page in pages]
    return np.concatenate([index, np.frombuffer(b"".join(positions), values.dtype)]).astype(np.int32)


def unpaged(table: np.ndarray) -> np.ndarray:
    return table[table[: CODE_POINTS // PAGE, None] + np.arange(PAGE, dtype=np.int64)].ravel()


def ascii_shortcuts(values: np.ndarray) -> np.ndarray:
    """A table over bytes with the value of each ASCII character that fits in one, else DECODE."""
    table = np.full(256, DECODE, np.int8)
    table[:128] = np.where(values[:128] < 128, values[:128], DECODE)
    return table
