"""The texts in a block of JSON Lines, with no Python object for a line."""

import numpy as np

from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba import memory
from tokenpipe.engines.numba.array_ragged import SLACK, ArrayRagged
from tokenpipe.engines.numba.json_text import (
    CLOSE_OBJECT,
    COLON,
    COMMA,
    FAILED,
    OPEN_OBJECT,
    read_string,
    skip_past,
    skip_space,
    skip_value,
)
from tokenpipe.engines.numba.segments import spelled_at
from tokenpipe.engines.numba.utf8 import is_valid
from tokenpipe.jit.compiler import inline, kernel
from tokenpipe.jit.intrinsics import get
from tokenpipe.jit.support import why_no_kernels

NEWLINE = ord("\n")


def read_field(block: bytearray, field: str | None) -> tuple[Ragged, int] | None:
    """The strings under this key, or those that the lines are; and the number of lines.

    Each line ends in a newline, and SLACK zeros follow the last.
    None unless each line that is not blank plainly has such a string.
    """
    if why_no_kernels():
        return None
    key = np.frombuffer(bytearray((field or "").encode(errors="surrogatepass")), np.uint8)
    values, offsets = memory.empty(len(block), np.uint8), memory.empty(len(block) // 3 + 2, np.int64)
    data = np.frombuffer(block, np.uint8)
    rows, lines = _read_lines(data, len(block) - SLACK, key, field is not None, values, offsets)
    return None if rows == FAILED else (ArrayRagged(values, offsets[: rows + 1].copy()), lines)


@kernel
def _read_lines(
    data: np.ndarray, size: int, key: np.ndarray, has_key: bool, values: np.ndarray, offsets: np.ndarray
) -> tuple[int, int]:
    at = rows = lines = offsets[0] = 0
    while at < size:
        at = skip_space(data, at, False)
        if get(data, at) != NEWLINE:
            used = offsets[rows]
            at, end = _read_record(data, at, key, values, used) if has_key else read_string(data, at, values, used)
            at = FAILED if at == FAILED else skip_space(data, at, False)
            if at == FAILED or get(data, at) != NEWLINE:
                return FAILED, 0
            offsets[rows + 1], rows = end, rows + 1
        at, lines = at + 1, lines + 1
    return rows if is_valid(data, 0, size) else FAILED, lines


@inline
def _read_record(data: np.ndarray, at: int, key: np.ndarray, values: np.ndarray, size: int) -> tuple[int, int]:
    at, found = skip_past(data, at, OPEN_OBJECT, False), 0
    while True:
        at, end = read_string(data, at, values, size)
        at = skip_past(data, at, COLON, False)
        if at != FAILED and end - size == len(key) and spelled_at(values, size, key, len(key)):
            at, size = read_string(data, at, values, size)
            found += 1
        else:
            at = skip_value(data, at, values, size)
        following = skip_past(data, at, COMMA, False)
        if following == FAILED:
            return skip_past(data, at, CLOSE_OBJECT, False) if found == 1 else FAILED, size
        at = following
