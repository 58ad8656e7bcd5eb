"""Reading valid UTF-8, and the paged tables over code points."""

import numpy as np

from tokenpipe.engines.numba.blocks import BLOCK, equal, has, load_block
from tokenpipe.jit.compiler import inline
from tokenpipe.jit.intrinsics import load64, low_bits


@inline
def read_character(values: np.ndarray, at: int) -> tuple[int, int]:
    """The code point that begins at `values[at]`, and its size."""
    word = load64(values, at)
    lead = word & 255
    if lead < 0x80:
        return lead, 1
    if lead < 0xE0:
        return ((lead & 31) << 6) | ((word >> 8) & 63), 2
    if lead < 0xF0:
        return ((lead & 15) << 12) | (((word >> 8) & 63) << 6) | ((word >> 16) & 63), 3
    return ((lead & 7) << 18) | (((word >> 8) & 63) << 12) | (((word >> 16) & 63) << 6) | ((word >> 24) & 63), 4


@inline
def write_character(values: np.ndarray, at: int, code: int) -> int:
    """Returns its size."""
    if code < 0x80:
        values[at] = code
        return 1
    size = 2 + (code >= 0x800) + (code >= 0x10000)
    for index in range(size - 1, 0, -1):
        values[at + index], code = 0x80 | (code & 63), code >> 6
    values[at] = ((0xF00 >> size) & 255) | code
    return size


@inline
def continues(values: np.ndarray, at: int) -> bool:
    return (values[np.uint64(at)] & 0xC0) == 0x80


@inline
def previous_character(values: np.ndarray, at: int) -> int:
    """Where the character that ends before `at` begins."""
    at -= 1
    while continues(values, at):
        at -= 1
    return at


@inline
def read_paged(table: np.ndarray, code: int) -> int:
    return np.int64(table[np.uint64(table[np.uint64(code >> 8)] + (code & 255))])  # type: ignore[return-value]


@inline
def is_valid(values: np.ndarray, start: int, end: int) -> bool:
    """Whether any bytes are well-formed UTF-8."""
    wrong = owed = 0  # the continuation bytes that a block has to open with
    for base in range(start, end + 1, BLOCK):
        block, live = load_block(values, base), low_bits(end - base)
        wide = has(block, 0x80) & live
        if wide | owed:
            two = wide & has(block, 0x40)
            three = two & has(block, 0x20)
            four = three & has(block, 0x10)
            wrong |= (two << 1 | three << 2 | four << 3 | owed) ^ (wide & ~two)
            owed = (two >> 63 & 1) | (three >> 62 & 3) | (four >> 61 & 7)
            # Forms that are longer than needed, surrogates, and numbers past the last code point.
            ahead = load_block(values, base + 1)
            from_a0, from_90 = has(ahead, 0x20), has(ahead, 0x30)
            wrong |= (two & ~has(block, 0x3E)) | (three & equal(block, 0xE0) & ~from_a0)
            wrong |= (three & equal(block, 0xED) & from_a0) | (four & equal(block, 0xF0) & ~from_90)
            wrong |= four & (has(block, 8) | (has(block, 4) & (has(block, 3) | from_90)))
    return wrong | owed == 0
