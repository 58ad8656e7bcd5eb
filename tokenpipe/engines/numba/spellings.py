"""The kernel of the filter in `tables.spellings`. It reads Python's strings where they are, and copies nothing."""

from functools import partial

import numpy as np

from tokenpipe.core.ragged import Ragged
from tokenpipe.engines.numba.array_ragged import arrays
from tokenpipe.engines.numba.intrinsics import view
from tokenpipe.engines.numba.jit import fixed_kernel, inline
from tokenpipe.engines.numba.strings import NOT_A_STRING, STR, _open_string
from tokenpipe.engines.numba.text import Strings
from tokenpipe.tables.spellings import ALONE, CLOSES, MASK_IN_BYTES, MASK_IN_STRING, OPENS, slot_of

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
            found = _may_spell(view(address, length, np.uint8), table, mask)
        elif width == 2:
            found = _may_spell(view(address, length, np.uint16), table, mask)
        else:
            found = _may_spell(view(address, length, np.uint32), table, mask)
        if found:
            return row
    return -1


@fixed_kernel
def _find_in_bytes(values: np.ndarray, offsets: np.ndarray, start: int, table: np.ndarray, with_mask: bool) -> int:
    return find_in_bytes(values, offsets, start, table, with_mask)


@inline
def find_in_bytes(values: np.ndarray, offsets: np.ndarray, start: int, table: np.ndarray, with_mask: bool) -> int:
    for row in range(start, len(offsets) - 1):
        if _may_spell(values[offsets[row] : offsets[row + 1]], table, MASK_IN_BYTES if with_mask else 0):
            return row
    return -1


@inline
def _may_spell(units: np.ndarray, table: np.ndarray, mask: int) -> bool:
    first, last = 0, len(units) - 1
    while first <= last and units[first] <= 32:
        first += 1
    while first <= last and units[last] <= 32:
        last -= 1
    if first > last:
        return False
    opening, closing = np.int64(units[first]), np.int64(units[last])
    flags = (table[_slot_of(0, opening)] | table[_slot_of(0, closing)]) & ALONE
    if first < last:
        flags |= table[_slot_of(opening, np.int64(units[first + 1]))] & OPENS
        flags |= table[_slot_of(np.int64(units[last - 1]), closing)] & CLOSES
    found = flags != 0
    if mask:  # in the units' own type and with no early exit, so that the loop is vectorized
        one, other, later = units.dtype.type(table[mask]), units.dtype.type(table[mask + 1]), units[table[mask + 2] :]
        for at in range(len(later)):
            found |= (units[np.uint64(at)] == one) & (later[np.uint64(at)] == other)
    return found
