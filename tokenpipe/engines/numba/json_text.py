"""Reading JSON in a kernel. Each function gives the place after what it has read, or FAILED.

They fail on all that Python's `json` refuses, and on a few rare things that it takes, such as NaN. The caller then
leaves the text to `json`, which has the result or the error. The data ends in zeros, and is not checked for UTF-8 here.
"""

import numpy as np

from tokenpipe.engines.numba.blocks import BLOCK, equal, has, load_block, store_block
from tokenpipe.engines.numba.utf8 import write_character
from tokenpipe.jit.compiler import inline
from tokenpipe.jit.intrinsics import get, load64, lowest_bit, put

FAILED = -1
QUOTE, BACKSLASH, COMMA, COLON, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT = b'"\\,:[]{}'
DEEPEST, MOST_DIGITS = 60, 100
TRUE, NULL, FALSE = (int.from_bytes(word, "little") for word in [b"true", b"null", b"false"])
ESCAPED, HEX = np.zeros(256, np.uint8), np.full(256, -1 << 16, np.int32)
ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@inline
def skip_space(data: np.ndarray, at: int, newlines: bool) -> int:
    spaces = 1 << ord(" ") | 1 << ord("\t") | (1 << ord("\n") | 1 << ord("\r")) * newlines
    while get(data, at) <= ord(" ") and spaces >> get(data, at) & 1:
        at += 1
    return at


@inline
def skip_past(data: np.ndarray, at: int, symbol: int, newlines: bool) -> int:
    """The symbol, and the space on both its sides."""
    at = skip_space(data, at, newlines) if at != FAILED else at
    return skip_space(data, at + 1, newlines) if at != FAILED and get(data, at) == symbol else FAILED


@inline
def read_string(data: np.ndarray, at: int, text: np.ndarray, size: int) -> tuple[int, int]:
    """Append its bytes to the `size` in `text`, and also give the new size."""
    if at == FAILED or get(data, at) != QUOTE:
        return FAILED, size
    at += 1
    while True:
        block = load_block(data, at)
        store_block(text, size, block)
        plain = lowest_bit(equal(block, QUOTE) | equal(block, BACKSLASH) | ~has(block, 0xE0))
        at, size = at + plain, size + plain
        if plain < BLOCK and get(data, at) != BACKSLASH:
            return at + 1 if get(data, at) == QUOTE else FAILED, size
        while get(data, at) == BACKSLASH:
            if get(ESCAPED, get(data, at + 1)):
                put(text, size, get(ESCAPED, get(data, at + 1)))
                at, size = at + 2, size + 1
                continue
            code, at = _escaped_unit(data, at), at + 6
            if code >> 10 == 0xD800 >> 10 and _escaped_unit(data, at) >> 10 == 0xDC00 >> 10:
                code, at = 0x10000 + ((code & 1023) << 10) + (_escaped_unit(data, at) & 1023), at + 6
            if code < 0 or code >> 11 == 0xD800 >> 11:
                return FAILED, size
            size += write_character(text, size, code)


@inline
def _escaped_unit(data: np.ndarray, at: int) -> int:
    """The number in `\\uXXXX`, or a negative one."""
    word, code = load64(data, at), 0
    for digit in range(2, 6):
        code = code << 4 | get(HEX, word >> 8 * digit & 255)
    return code if word & 0xFFFF == ord("u") << 8 | BACKSLASH else FAILED


@inline
def read_digits(data: np.ndarray, at: int, zeros_may_lead: bool) -> tuple[int, int]:
    """Also gives their value, which is right for up to 18."""
    start, value = at, 0
    while ord("0") <= get(data, at) <= ord("9"):
        at, value = at + 1, 10 * value + get(data, at) - ord("0")
    is_sound = 0 < at - start <= MOST_DIGITS and (zeros_may_lead or at - start == 1 or get(data, start) != ord("0"))
    return at if is_sound else FAILED, value


@inline
def skip_value(data: np.ndarray, at: int, spare: np.ndarray, size: int) -> int:
    """One that is on a single line. Its strings are written to `spare`, after the first `size` bytes."""
    nesting = 1  # below its highest bit, it has one for each value that is open: 1 for an object, and 0 for a list
    while at != FAILED:
        opening = get(data, at)
        if opening in (OPEN_LIST, OPEN_OBJECT):
            nesting, at = 2 * nesting + (opening == OPEN_OBJECT), skip_space(data, at + 1, False)
            goes_on = get(data, at) != opening + 2
        else:
            at = read_string(data, at, spare, size)[0] if opening == QUOTE else _skip_scalar(data, at)
            goes_on = False
        while not goes_on and at != FAILED:
            if nesting == 1:
                return at
            goes_on = get(data, skip_space(data, at, False)) == COMMA
            at = skip_past(data, at, COMMA if goes_on else CLOSE_OBJECT if nesting & 1 else CLOSE_LIST, False)
            nesting >>= not goes_on
        if nesting & 1:
            at = skip_past(data, read_string(data, at, spare, size)[0], COLON, False)
        at = FAILED if nesting >> DEEPEST else at
    return FAILED


@inline
def _skip_scalar(data: np.ndarray, at: int) -> int:
    word = load64(data, at)
    if word & 0xFFFFFFFF in (TRUE, NULL) or word & 0xFFFFFFFFFF == FALSE:
        return at + 4 + (get(data, at) == ord("f"))
    at = read_digits(data, at + (get(data, at) == ord("-")), False)[0]
    if at != FAILED and get(data, at) == ord("."):
        at = read_digits(data, at + 1, True)[0]
    if at != FAILED and get(data, at) | 32 == ord("e"):
        at = read_digits(data, at + 1 + (get(data, at + 1) in (ord("+"), ord("-"))), True)[0]
    return at
