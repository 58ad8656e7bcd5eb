"""Reading valid UTF-8, and the paged tables over code points."""

import numpy as np

from tokenpipe.engines.numba.intrinsics import load64
from tokenpipe.engines.numba.jit import inline

HIGH_BITS = ~0x7F7F7F7F7F7F7F7F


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
def is_valid(values: np.ndarray, at: int, end: int) -> bool:
    """Whether any bytes are well-formed UTF-8."""
    while at < end:
        if ((load64(values, at) | load64(values, at + 8)) & HIGH_BITS) == 0:
            at += 16
            continue
        code, size = read_character(values, at)
        shortest = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        sound = size == shortest and at + size <= end and code < 0x110000 and not 0xD800 <= code <= 0xDFFF
        sound = sound and values[at] < 0xF8 and not continues(values, at)
        for index in range(1, size):
            sound = sound and continues(values, at + index)
        if not sound:
            return False
        at += size
    return True
