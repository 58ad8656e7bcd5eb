"""The kernel of the filter in `tables.spellings`. It reads Python's strings where they are, and copies nothing."""

from functools import partial
from typing import Any

import numpy as np

from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba.array_ragged import arrays
from tokenpipe.engines.numba.strings import NOT_A_STRING, STR, _open_string
from tokenpipe.engines.numba.text import Strings
from tokenpipe.engines.numba.utf8 import previous_character
from tokenpipe.jit.compiler import fixed_kernel, inline
from tokenpipe.jit.intrinsics import view
from tokenpipe.tables.spellings import ALONE, CLOSES, MASK_IN_BYTES, MASK_IN_STRING, OPENS, SLOTS, SPACE, slot_of

_slot_of = inline(slot_of)


def find_spelling(rows: tuple[str, ...] | Ragged, start: int, table: np.ndarray, with_mask: bool) -> int:
    """The first row from `start` on that the filter does not pass, or -1."""
    rows = rows._texts if isinstance(rows, Strings) else rows
    if isinstance(rows, tuple):
        return _find_in_strings(id(rows), STR, start, len(rows), table, with_mask)
    return _find_in_bytes(*arrays(rows), start, table, with_mask)


@partial(fixed_kernel, nogil=False)
def _find_in_strings(texts: int, string_type: int, start: int, count: int, table: np.ndarray, with_mask: bool) -> int:
    mask = MASK_IN_STRING if with_mask else 0
    for row in range(start, count):
        address, length, width = _open_string(texts, row, string_type)
        if width == NOT_A_STRING:
            return row
        if width <= 1:
            found = _may_spell(view(address, length, np.uint8), False, table, mask)
        elif width == 2:
            found = _may_spell(view(address, length, np.uint16), False, table, mask)
        else:
            found = _may_spell(view(address, length, np.uint32), False, table, mask)
        if found:
            return row
    return -1


@fixed_kernel
def _find_in_bytes(values: np.ndarray, offsets: np.ndarray, start: int, table: np.ndarray, with_mask: bool) -> int:
    return find_in_bytes(values, offsets, start, table, with_mask)


@inline
def find_in_bytes(values: np.ndarray, offsets: np.ndarray, start: int, table: np.ndarray, with_mask: bool) -> int:
    for row in range(start, len(offsets) - 1):
        if _may_spell(values[offsets[row] : offsets[row + 1]], True, table, MASK_IN_BYTES if with_mask else 0):
            return row
    return -1


@inline
def _may_spell(units: np.ndarray, is_utf8: bool, table: np.ndarray, mask: int) -> bool:
    start, end, opening, closing = 0, len(units), 32, 32
    while start < len(units) and _is_space(opening, table):
        opening, start = _character_from(units, start, is_utf8)
    while end > 0 and _is_space(closing, table):
        closing, end = _character_before(units, end, is_utf8)
    flags = (table[_slot_of(0, opening)] | table[_slot_of(0, closing)]) & ALONE
    if 0 < start <= end:  # there are two characters or more
        flags |= table[_slot_of(opening, _character_from(units, start, is_utf8)[0])] & OPENS
        flags |= table[_slot_of(_character_before(units, end, is_utf8)[0], closing)] & CLOSES
    found = flags != 0
    if mask:  # in the units' own type and with no early exit, so that the loop is vectorized
        one, other, later = units.dtype.type(table[mask]), units.dtype.type(table[mask + 1]), units[table[mask + 2] :]
        for at in range(len(later)):
            found |= (units[np.uint64(at)] == one) & (later[np.uint64(at)] == other)
    return found


@inline
def _is_space(code: int, table: np.ndarray) -> bool:
    return code < SLOTS and (table[code] & SPACE) != 0


@inline
def _character_from(units: np.ndarray, start: int, is_utf8: bool) -> tuple[int, int]:
    """The code point, and where it ends. Unlike `utf8.read_character`, this reads nothing past it."""
    code: Any = np.int64(units[start])
    if code < 0x80 or not is_utf8:
        return code, start + 1
    size = 2 + (code >= 0xE0) + (code >= 0xF0)
    code &= 0x7F >> size
    for unit in units[start + 1 : start + size]:
        code = code << 6 | np.int64(unit) & 63
    return code, start + size


@inline
def _character_before(units: np.ndarray, end: int, is_utf8: bool) -> tuple[int, int]:
    """The code point, and where it starts."""
    start = previous_character(units, end) if is_utf8 else end - 1
    return _character_from(units, start, is_utf8)[0], start
